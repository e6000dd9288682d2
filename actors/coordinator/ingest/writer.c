#include "actors/coordinator/ingest/writer.h"

#include "actors/coordinator/ingest/delivery.h"
#include "actors/coordinator/ingest/rollup_actor.h"
#include "actors/coordinator/messages.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "base/uuid.h"
#include "mesh/runtime/sync_call.h"
#include "metrics/dump/job_dump.h"
#include "store/dumps/dumps.h"
#include "store/health/evidence.h"
#include "store/markers/markers.h"
#include "wire/messages/codecs.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define REPORT_CHECK_MS 1000
#define MAINTENANCE_INTERVAL_MS 500
#define STALLED_NS (2 * SECOND)
#define URGENT_STEPS_MAX 256
#define GROUP_WAIT_MS_EACH 5 /* For each batch but one in the last group. */
#define GROUP_WAIT_MS_MAX 250
#define GROUP_BYTES_MAX (4 * MIB)
#define HELD_BATCHES 256
#define HELD_BYTES_MAX (512 * KIB) /* Of each, decoded. */

/* A decoded batch that is about to come again, with its stacks. */
struct held_batch {
    uint64_t digest;
    struct batch *batch;
};

/* A batch in the open group, whose agent waits for the commit. */
struct pending_ack {
    uint64_t peer, number;
    char host[HOST_NAME_SIZE];
};

struct writer {
    struct actor *actor, *hub;
    struct store *store;
    struct decoders *decoders;
    struct rollup_actor *rollups;
    atomic_bool failing;
    _Atomic uint64_t turned_ns; /* When its loop last came round. */

    struct held_batch held[HELD_BATCHES];
    size_t next_held;

    /* Batches are decoded while they gather, and are then stored in one go, with one commit. */
    ARRAY(struct delivery *) gathered;
    bool grouping, group_wrote;
    ARRAY(struct pending_ack) pending;
    size_t group_bytes, group_bytes_max;
    uint64_t group_wait_ms;
    uv_timer_t commit;

    struct maintenance *maintenance;
    uv_timer_t maintenance_due;
    bool maintenance_failing, logged_disk_limit;

    struct self_metrics *self_metrics;
    struct stored_agent self;
    uv_timer_t report;       /* No tick, which would itself be something to report. */
    struct index mesh_ranks; /* From the hash of a host's name to its rank in MESH_JOB, plus one. */
    uint64_t next_mesh_rank;
};

int writer_offer(struct actor *writer, uint64_t peer, const struct stored_agent *from,
                 const struct packet *batch, const char *wait_frames)
{
    struct delivery *delivery = delivery_new(peer, from, batch, wait_frames);
    return actor_post(writer, (struct message){.type = WRITER_INGEST,
                                               .payload = delivery,
                                               .destroy = free,
                                               .bytes = delivery_size(delivery)});
}

/*
 * Agents do not know of each other, so the ranks of MESH_JOB are assigned here, one for each host.
 */
static void assign_mesh_rank(struct writer *writer, const char *host, struct process *daemon)
{
    uint64_t key = hash_text(0, host);
    if (!index_get(&writer->mesh_ranks, key))
        index_set(&writer->mesh_ranks, key, ++writer->next_mesh_rank);
    daemon->rank = (int32_t)MIN(index_get(&writer->mesh_ranks, key) - 1, RANK_MAX);
}

static uint64_t digest_of(const struct delivery *delivery)
{
    return hash_bytes(delivery->from.id, delivery->body.data, delivery->body.size);
}

static struct batch *take_held(struct writer *writer, const struct delivery *delivery)
{
    uint64_t digest = digest_of(delivery);
    for (struct held_batch *held = writer->held; held < writer->held + HELD_BATCHES; held++) {
        struct batch *batch = held->batch;
        if (batch && held->digest == digest) {
            held->batch = NULL;
            return batch;
        }
    }
    return NULL;
}

static void hold(struct writer *writer, const struct delivery *delivery)
{
    struct held_batch *held = &writer->held[writer->next_held++ % HELD_BATCHES];
    batch_free(held->batch);
    *held = (struct held_batch){digest_of(delivery), delivery->batch};
}

static int store_delivery(struct writer *writer, struct delivery *delivery,
                          struct stack_ids *missing, struct error *err)
{
    decoders_finish(writer->decoders, delivery);
    struct batch *batch = delivery->batch;
    ARRAY_EACH (process, &batch->processes)
        if (process->process.id == delivery->from.id)
            assign_mesh_rank(writer, delivery->from.host, &process->process);
    int rc = delivery->is_malformed
                 ? fail_because(err, -EBADMSG, "it is malformed or past the protocol's limits")
                 : store_ingest(writer->store, &delivery->from, batch, missing, err);
    if (rc == INGEST_STORED && delivery->rules.size)
        rc = store_add_wait_frames(writer->store, delivery->from.id, delivery->rules.data,
                                   delivery->rules.size, err);
    if (rc == INGEST_NEEDS_STACKS && batch_memory_bytes(batch) <= HELD_BYTES_MAX)
        hold(writer, delivery);
    else
        batch_free(batch);
    return rc;
}

/* The actor is not paused for a failed commit: agents wait anyway, and dumps wait on this actor. */
static void note_store_result(struct writer *writer, int rc, const struct error *why)
{
    if (writer->failing ? rc != INGEST_STORED : rc >= 0)
        return;
    writer->failing = rc < 0;
    if (writer->failing)
        log_error(why);
    else
        log_line("the store is taking samples again");
    self_metrics_collector_event(writer->self_metrics, "store",
                                 writer->failing ? why->message : NULL);
}

static void send_reply(struct writer *writer, const struct pending_ack *ack, int rc,
                       const struct error *cause, struct span body)
{
    struct buffer frame = {0};
    if (rc < 0) {
        struct error why;
        fail_because(&why, rc, "the coordinator %s batch %" PRIu64 " of %s: %s",
                     rc == -EBADMSG ? "dropped" : "cannot store", ack->number, ack->host,
                     cause->message);
        error_advise(&why, "%s", cause->remedy);
        packet_encode_failure(rc == -EBADMSG ? PACKET_REJECT : PACKET_RETRY, ack->number, rc, &why,
                              &frame);
        if (rc != -EBADMSG)
            note_store_result(writer, rc, &why);
    } else {
        packet_encode(&(struct packet){.type = rc == INGEST_NEEDS_STACKS ? PACKET_NEED : PACKET_ACK,
                                       .number = ack->number,
                                       .body = body},
                      &frame);
    }
    post_frame(writer->hub, HUB_SEND, ack->peer, &frame);
}

static void note_maintenance(struct writer *writer, int rc, const struct error *why)
{
    if (rc < 0 && !writer->maintenance_failing && !writer->failing) {
        log_error(why);
        self_metrics_collector_event(writer->self_metrics, "retention", why->message);
        writer->maintenance_failing = true;
    } else if (rc == MAINTENANCE_BUSY && writer->maintenance_failing) {
        self_metrics_collector_event(writer->self_metrics, "retention", NULL);
        writer->maintenance_failing = false;
    }
    if (!writer->logged_disk_limit && maintenance_evicted_before_ns(writer->maintenance)) {
        writer->logged_disk_limit = true;
        log_line("the store has reached --max-disk, so its oldest data now goes before "
                 "--retention is up; `rankscope query 'SELECT * FROM retention'` shows what is "
                 "left");
    }
}

/* Returns a maintenance_result or -errno. No batch is stored while the store is at its limit. */
static int run_maintenance(struct writer *writer)
{
    int rc = MAINTENANCE_URGENT;
    for (int step = 0; rc == MAINTENANCE_URGENT && step < URGENT_STEPS_MAX; step++) {
        struct error why = {0};
        rc = maintenance_step(writer->maintenance, clock_wall_ns(), &why);
        note_maintenance(writer, rc, &why);
    }
    return rc;
}

static void end_group(struct writer *writer)
{
    if (!writer->grouping)
        return;
    writer->grouping = false;
    struct error cause = {0};
    int rc = store_group_end(writer->store, &cause);
    if (rc == 0 && writer->group_wrote)
        note_store_result(writer, INGEST_STORED, NULL);
    for (size_t i = 0; i < writer->pending.count; i++)
        send_reply(writer, &writer->pending.items[i], rc, &cause, (struct span){"", 0});
    writer->pending.count = 0;
    writer->group_wrote = false;
    if (maintenance_is_urgent(writer->maintenance))
        run_maintenance(writer);
}

static void ingest(struct writer *writer, struct delivery *delivery)
{
    if (!writer->grouping)
        store_group_begin(writer->store);
    writer->grouping = true;
    struct pending_ack ack = {.peer = delivery->peer, .number = delivery->from.sequence};
    TEXT_COPY(ack.host, delivery->from.host);
    struct stack_ids missing = {0};
    struct error cause = {0};
    int rc = store_delivery(writer, delivery, &missing, &cause);
    if (rc == INGEST_NEEDS_STACKS || rc == -EBADMSG) {
        CLEANUP(buffer_free) struct buffer body = {0};
        codec_encode(&id_list_codec, &(struct id_list){{missing.ids.items, missing.ids.count, 0}},
                     &body);
        send_reply(writer, &ack, rc, &cause, span_of(&body));
    } else {
        /* A duplicate waits too, since its first copy may be in this group. */
        *ARRAY_PUSH(&writer->pending) = ack;
        writer->group_wrote |= rc == INGEST_STORED;
        if (rc < 0)
            end_group(writer);
    }
    free(missing.ids.items);
}

static void commit(struct writer *writer)
{
    size_t count = writer->gathered.count;
    uv_timer_stop(&writer->commit);
    for (size_t i = 0; i < count; i++) {
        ingest(writer, writer->gathered.items[i]);
        free(writer->gathered.items[i]);
    }
    end_group(writer);
    /* A single agent never waits, and many agents share their commits. */
    if (count)
        writer->group_wait_ms = MIN((count - 1) * GROUP_WAIT_MS_EACH, GROUP_WAIT_MS_MAX);
    writer->gathered.count = writer->group_bytes = 0;
}

static void on_commit_due(uv_timer_t *timer)
{
    commit(timer->data);
}

static void on_maintenance_due(uv_timer_t *timer)
{
    struct writer *writer = timer->data;
    int rc = run_maintenance(writer);
    writer->turned_ns = clock_monotonic_ns();
    uv_update_time(timer->loop);
    uv_timer_start(timer, on_maintenance_due, rc > MAINTENANCE_IDLE ? 1 : MAINTENANCE_INTERVAL_MS,
                   0);
}

static void gather(struct writer *writer, struct message *message)
{
    if (!writer->gathered.count)
        uv_timer_start(&writer->commit, on_commit_due, writer->group_wait_ms, 0);
    struct delivery *delivery = *ARRAY_PUSH(&writer->gathered) = message->payload;
    message->payload = NULL;
    if (delivery->definitions.size)
        delivery->batch = take_held(writer, delivery);
    decoders_begin(writer->decoders, delivery);
    writer->group_bytes += message->bytes;
    if (writer->group_bytes >= writer->group_bytes_max)
        commit(writer);
}

int writer_store_dump(struct store *store, const char *request_id, const struct job_dump *dump,
                      struct error *err)
{
    CLEANUP_FREE struct dump_entry *entries = xcalloc(dump->processes.count, sizeof(*entries));
    for (size_t i = 0; i < dump->processes.count; i++) {
        const struct host_process *process = &dump->processes.items[i];
        entries[i] = (struct dump_entry){
            .dump_id = process->dump_id, .host = process->host, .process = &process->dump};
    }
    return store_add_dumps(store, request_id, entries, dump->processes.count, err);
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct writer *writer = state;
    if (message->type == WRITER_INGEST) {
        gather(writer, message);
        return 0;
    }
    if (message->type == WRITER_ROLLUP_SUMMED) {
        struct error why = {0};
        note_maintenance(
            writer, maintenance_finish_rollup(writer->maintenance, message->payload, &why), &why);
        uv_timer_start(&writer->maintenance_due, on_maintenance_due, 1, 0);
        return 0;
    }
    commit(writer);
    if (message->type == WRITER_SAVE_BOOKMARK) {
        struct error why; /* The next one makes up for it. */
        if (store_save_bookmark(writer->store, message->payload, &why) < 0 && !writer->failing)
            log_error(&why);
        return 0;
    }
    struct sync_call *sync_call = message->payload;
    if (message->type == WRITER_ADD_DUMP) {
        char request_id[UUID_SIZE];
        uuid_make(request_id);
        sync_call->rc =
            writer_store_dump(writer->store, request_id, sync_call->request, &sync_call->error);
    } else if (message->type == WRITER_WRITE_TASK) {
        const struct write_task *write_task = sync_call->request;
        sync_call->rc = write_task->run(writer->store, write_task->argument, &sync_call->error);
    } else {
        const struct span *import = sync_call->request;
        sync_call->rc = (message->type == WRITER_IMPORT ? store_import : store_import_events)(
            writer->store, import->data, import->size, &sync_call->error);
    }
    if (maintenance_is_urgent(writer->maintenance))
        run_maintenance(writer);
    return 0;
}

/* A report that cannot be stored is lost, so they wait while the store is known to be failing. */
static void report(struct writer *writer, bool last)
{
    if (writer->failing || (!last && !self_metrics_is_due(writer->self_metrics)))
        return;
    commit(writer);
    struct batch *batch = self_metrics_seal(writer->self_metrics, last);
    assign_mesh_rank(writer, writer->self.host, &batch->processes.items[0].process);
    writer->self.sequence++;
    struct error why;
    if (store_ingest(writer->store, &writer->self, batch, &(struct stack_ids){0}, &why) < 0)
        log_line("lost some of the coordinator's own metrics: %s", why.message);
    batch_free(batch);
}

static void on_report_check(uv_timer_t *timer)
{
    report(timer->data, false);
}

static int start(void *state, struct actor *self, struct error *err)
{
    struct writer *writer = state;
    struct store_listing listing = {0};
    int rc = store_list(writer->store, MESH_JOB, 1, &listing, err);
    if (rc < 0 && rc != -ENOENT)
        return rc;
    for (size_t i = 0; listing.jobs.count && i < listing.jobs.items[0].ranks.count; i++) {
        const struct stored_rank *daemon = &listing.jobs.items[0].ranks.items[i];
        writer->next_mesh_rank = (uint64_t)daemon->process.rank + 1;
        index_set(&writer->mesh_ranks, hash_text(0, daemon->host), writer->next_mesh_rank);
    }
    store_listing_clear(&listing);
    uv_timer_init(actor_loop(self), &writer->report);
    uv_timer_init(actor_loop(self), &writer->commit);
    uv_timer_init(actor_loop(self), &writer->maintenance_due);
    writer->report.data = writer->commit.data = writer->maintenance_due.data = writer;
    uv_timer_start(&writer->maintenance_due, on_maintenance_due, MAINTENANCE_INTERVAL_MS, 0);
    return uv_timer_start(&writer->report, on_report_check, REPORT_CHECK_MS, REPORT_CHECK_MS);
}

static void stop(void *state)
{
    struct writer *writer = state;
    if (!writer->report.data)
        return;
    commit(writer);
    uv_close((uv_handle_t *)&writer->report, NULL);
    report(writer, true);
}

struct writer *writer_new(struct store *store, struct store_limits limits)
{
    static const struct actor_ops ops = {"store", 64 * MIB, start, handle, NULL, stop};
    struct writer *writer = NEW(struct writer);
    writer->store = store;
    writer->turned_ns = clock_monotonic_ns();
    writer->maintenance = maintenance_new(store, limits);
    writer->group_bytes_max =
        limits.disk_bytes ? MIN(limits.disk_bytes / 128, GROUP_BYTES_MAX) : GROUP_BYTES_MAX;
    writer->self = (struct stored_agent){.id = COORDINATOR_AGENT_ID, .epoch = clock_wall_ns()};
    gethostname(writer->self.host, sizeof(writer->self.host) - 1);
    writer->self_metrics =
        self_metrics_new(hash_to_id(hash_text(writer->self.epoch, writer->self.host)));
    writer->actor = actor_new(&ops, writer);
    actor_report_to(writer->actor, writer->self_metrics, coordinator_message_name);
    return writer;
}

struct self_metrics *writer_self_metrics(struct writer *writer)
{
    return writer->self_metrics;
}

bool writer_is_stalled(const struct writer *writer)
{
    return writer->failing || clock_monotonic_ns() > writer->turned_ns + STALLED_NS;
}

struct actor *writer_actor(struct writer *writer)
{
    return writer->actor;
}

int writer_start(struct writer *writer, struct actor *hub, struct error *err)
{
    writer->hub = hub;
    int rc = decoders_start((size_t)get_nprocs(), &writer->decoders, err);
    if (rc == 0)
        rc = rollup_actor_start(writer->store, writer->actor, &writer->rollups, err);
    maintenance_delegate_rollups(writer->maintenance, rollup_actor_sum, writer->rollups);
    return rc < 0 ? rc : actor_start(writer->actor, err);
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    actor_stop(writer->actor);
    decoders_free(writer->decoders);
    rollup_actor_free(writer->rollups);
    actor_free(writer->actor);
    for (size_t i = 0; i < HELD_BATCHES; i++)
        batch_free(writer->held[i].batch);
    maintenance_free(writer->maintenance);
    free(writer->gathered.items);
    free(writer->pending.items);
    self_metrics_free(writer->self_metrics);
    index_free(&writer->mesh_ranks);
    free(writer);
}
