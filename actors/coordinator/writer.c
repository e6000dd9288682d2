#include "actors/coordinator/writer.h"

#include "actors/coordinator/messages.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/uuid.h"
#include "mesh/errand.h"
#include "metrics/job_dump.h"
#include "store/dumps.h"
#include "store/markers.h"
#include "wire/agent_codec.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define REPORT_CHECK_MS 1000

struct writer {
    struct actor *actor, *hub;
    struct store *store;
    bool failing;

    struct journal *journal;
    struct stored_agent self;
    uv_timer_t report;       /* No tick, which would itself be something to report. */
    struct index mesh_ranks; /* From the hash of a host's name to its rank in MESH_JOB, plus one. */
    uint64_t next_mesh_rank;
};

struct delivery {
    struct stored_agent from;
    size_t body_size, definitions_size;
    char bytes[];
};

int writer_offer(struct actor *writer, uint64_t peer, const struct stored_agent *from,
                 const struct packet *batch)
{
    size_t size = sizeof(struct delivery) + batch->body.size + batch->extra.size;
    struct delivery *delivery = xcalloc(1, size);
    *delivery = (struct delivery){*from, batch->body.size, batch->extra.size};
    memcpy(delivery->bytes, batch->body.data, batch->body.size);
    memcpy(delivery->bytes + batch->body.size, batch->extra.data, batch->extra.size);
    return actor_post(writer, (struct message){.type = WRITER_INGEST,
                                               .tag = peer,
                                               .payload = delivery,
                                               .destroy = free,
                                               .bytes = size});
}

/* Daemons cannot know of each other, so their job's ranks are given out here: one to a host. */
static void number_daemon(struct writer *writer, const char *host, struct process *daemon)
{
    uint64_t key = hash_text(0, host);
    if (!index_get(&writer->mesh_ranks, key))
        index_set(&writer->mesh_ranks, key, ++writer->next_mesh_rank);
    daemon->rank = (int32_t)MIN(index_get(&writer->mesh_ranks, key) - 1, RANK_MAX);
}

static int store_delivery(struct writer *writer, const struct delivery *delivery,
                          struct stack_ids *missing, struct error *err)
{
    struct span definitions = {delivery->bytes + delivery->body_size, delivery->definitions_size};
    struct batch *batch = NEW(struct batch);
    int rc = batch_decode((struct span){delivery->bytes, delivery->body_size}, batch);
    if (rc == 0 && definitions.size)
        rc = definitions_decode(definitions, &batch->dictionary);
    for (size_t i = 0; i < batch->processes.count; i++)
        if (batch->processes.items[i].process.id == delivery->from.id)
            number_daemon(writer, delivery->from.host, &batch->processes.items[i].process);
    if (rc < 0)
        fail_because(err, rc, "it is malformed or past the protocol's limits");
    else
        rc = store_ingest(writer->store, &delivery->from, batch, missing, err);
    batch_free(batch);
    return rc;
}

/* The actor is not paused for a failed commit: agents wait anyway, and dumps wait on this actor. */
static void note_health(struct writer *writer, int rc, const struct error *why)
{
    if (writer->failing ? rc != INGEST_STORED : rc >= 0)
        return;
    writer->failing = rc < 0;
    if (writer->failing)
        log_error(why);
    else
        log_line("the store is taking samples again");
    journal_health(writer->journal, "store", writer->failing ? why->message : NULL);
}

static void ingest(struct writer *writer, uint64_t peer, const struct delivery *delivery)
{
    uint64_t number = delivery->from.sequence;
    struct stack_ids missing = {0};
    struct buffer frame = {0}, body = {0};
    struct error cause = {0}, why = {0};
    int rc = store_delivery(writer, delivery, &missing, &cause);
    if (rc < 0) {
        fail_because(&why, rc, "the coordinator %s batch %" PRIu64 " of %s: %s",
                     rc == -EBADMSG ? "dropped" : "cannot store", number, delivery->from.host,
                     cause.message);
        error_advise(&why, "%s", cause.remedy);
        packet_encode_failure(rc == -EBADMSG ? PACKET_REJECT : PACKET_RETRY, number, rc, &why,
                              &frame);
    } else {
        bool needs = rc == INGEST_NEEDS_STACKS;
        if (needs)
            id_list_encode(missing.ids.items, missing.ids.count, &body);
        packet_encode(&(struct packet){.type = needs ? PACKET_NEED : PACKET_ACK,
                                       .number = number,
                                       .body = span_of(&body)},
                      &frame);
    }
    if (rc != -EBADMSG)
        note_health(writer, rc, &why);
    post_frame(writer->hub, HUB_SEND, peer, &frame);
    buffer_free(&body);
    free(missing.ids.items);
}

static int add_dump(struct store *store, const struct job_dump *dump, struct error *err)
{
    struct dump_entry *entries = xcalloc(dump->processes.count, sizeof(*entries));
    for (size_t i = 0; i < dump->processes.count; i++) {
        const struct host_process *process = &dump->processes.items[i];
        entries[i] = (struct dump_entry){
            .dump_id = process->dump_id, .host = process->host, .process = &process->dump};
    }
    char request_id[UUID_SIZE];
    uuid_make(request_id);
    int rc = store_add_dumps(store, request_id, entries, dump->processes.count, err);
    free(entries);
    return rc;
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct writer *writer = state;
    if (message->type == WRITER_INGEST) {
        ingest(writer, message->tag, message->payload);
        return 0;
    }
    struct errand *errand = message->payload;
    if (message->type == WRITER_ADD_DUMP) {
        errand->rc = add_dump(writer->store, errand->request, &errand->error);
    } else if (message->type == WRITER_ADD_NOTE) {
        errand->rc = store_add_note(writer->store, errand->request, &errand->error);
    } else {
        const struct span *import = errand->request;
        errand->rc = (message->type == WRITER_IMPORT ? store_import : store_import_events)(
            writer->store, import->data, import->size, &errand->error);
    }
    return 0;
}

/* A report that cannot be stored is lost, so they wait while the store is known to be failing. */
static void report(struct writer *writer, bool last)
{
    if (writer->failing || (!last && !journal_is_due(writer->journal)))
        return;
    struct batch *batch = journal_seal(writer->journal, last);
    number_daemon(writer, writer->self.host, &batch->processes.items[0].process);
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
    writer->report.data = writer;
    return uv_timer_start(&writer->report, on_report_check, REPORT_CHECK_MS, REPORT_CHECK_MS);
}

static void stop(void *state)
{
    struct writer *writer = state;
    if (!writer->report.data)
        return;
    uv_close((uv_handle_t *)&writer->report, NULL);
    report(writer, true);
}

struct writer *writer_new(struct store *store)
{
    static const struct actor_ops ops = {"store", 64 * MIB, start, handle, NULL, stop};
    struct writer *writer = NEW(struct writer);
    writer->store = store;
    writer->self = (struct stored_agent){.id = COORDINATOR_AGENT_ID, .epoch = clock_wall_ns()};
    gethostname(writer->self.host, sizeof(writer->self.host) - 1);
    writer->journal = journal_new(hash_to_id(hash_text(writer->self.epoch, writer->self.host)));
    writer->actor = actor_new(&ops, writer);
    actor_report_to(writer->actor, writer->journal, coordinator_message_name);
    return writer;
}

struct journal *writer_journal(struct writer *writer)
{
    return writer->journal;
}

struct actor *writer_actor(struct writer *writer)
{
    return writer->actor;
}

int writer_start(struct writer *writer, struct actor *hub, struct error *err)
{
    writer->hub = hub;
    return actor_start(writer->actor, err);
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    actor_free(writer->actor);
    journal_free(writer->journal);
    index_free(&writer->mesh_ranks);
    free(writer);
}
