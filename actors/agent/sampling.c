#include "actors/agent/sampling.h"

#include "actors/agent/messages.h"
#include "actors/agent/publisher.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "mesh/runtime/self_metrics.h"
#include "metrics/series/received.h"
#include "probe/devices/device_tracker.h"
#include "probe/process/procfs.h"
#include "probe/sampler/health_monitor.h"
#include "probe/sampler/watchlist.h"
#include <unistd.h>

/* Windows are short for a while after ranks change, so that a new job shows up at once. */
#define WINDOW_NS (5 * SECOND)
#define EARLY_WINDOW_NS SECOND
#define EARLY_NS (15 * SECOND)
#define SETTLE_NS (50 * MILLISECOND) /* Ranks start together, and one batch should tell of all. */
#define PROBLEMS_LOGGED_MAX 32

struct sampling {
    struct actor *self, *discovery, *publisher, *uplink;
    struct sampler *sampler;
    struct device_config device_config;
    struct device_tracker *devices;
    uint32_t hz;
    uv_poll_t wake;
    bool polling, woken, slowed;
    uv_sem_t watching;
    bool has_process_list;
    uint64_t seal_due_ns, report_due_ns, early_until_ns;
    struct index logged;
};

static void destroy_batch(void *batch)
{
    batch_free(batch);
}

static void destroy_dump(void *dump)
{
    dump_free(dump);
}

static void seal(struct sampling *sampling, uint64_t now_ns)
{
    sampling->seal_due_ns =
        now_ns + (now_ns < sampling->early_until_ns ? EARLY_WINDOW_NS : WINDOW_NS);
    struct batch *batch = device_tracker_report(sampling->devices, sampler_seal(sampling->sampler));
    if (!batch)
        return;
    size_t bytes = batch->samples.count * sizeof(struct sample) +
                   batch->dictionary.stacks.count * sizeof(struct stack) +
                   batch->series.count * sizeof(struct series) +
                   batch->events.count * sizeof(struct event);
    struct message message = {
        .type = AGENT_BATCH, .payload = batch, .destroy = destroy_batch, .bytes = bytes};
    actor_post(sampling->uplink, message);
}

static void log_once(struct sampling *sampling, const struct error *problem)
{
    uint64_t key = hash_text(0, problem->message);
    if (sampling->logged.count < PROBLEMS_LOGGED_MAX && !index_get(&sampling->logged, key)) {
        index_set(&sampling->logged, key, 1);
        log_error(problem);
    }
}

static void warn_of_launcher(struct sampling *sampling, const struct process *launcher)
{
    struct error problem;
    fail_because(&problem, -1, "pid %d is a launcher, not a rank, so what it records is left out",
                 launcher->pid);
    error_advise(&problem, "Give it a rank in the same world with set_rank.");
    log_once(sampling, &problem);
}

static void report_rate(struct sampling *sampling, struct heartbeat *heartbeat)
{
    const struct cpu_budget *budget = sampler_budget(sampling->sampler);
    bool slowed = budget->stride > 1;
    heartbeat->hz = sampling->hz / budget->stride;
    struct error problem;
    fail_because(&problem, -1, "sampling below %u Hz, to keep within a CPU budget of %.0f%%",
                 sampling->hz, 100 * budget->share);
    error_advise(&problem, "Samples are weighted to match. --cpu-budget allows more.");
    if (slowed) {
        TEXT_COPY(heartbeat->features, problem.message);
        log_once(sampling, &problem);
    }
    if (slowed != sampling->slowed)
        self_metrics_collector_event(actor_self_metrics(sampling->self), "sampler",
                                     slowed ? problem.message : NULL);
    sampling->slowed = slowed;
}

static void send_sampler_report(struct sampling *sampling, uint64_t now_ns)
{
    sampling->report_due_ns = now_ns + SECOND;
    const struct monitor *monitor = sampler_examine(sampling->sampler);
    device_tracker_update(sampling->devices, sampler_watchlist(sampling->sampler));
    struct sampler_report *report = NEW(struct sampler_report);
    TEXT_COPY(report->heartbeat.sampler, sampler_name(sampling->sampler));
    TEXT_COPY(report->heartbeat.features, sampler_features(sampling->sampler));
    report_rate(sampling, &report->heartbeat);
    struct proc_stat own;
    report->heartbeat.own_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
    report->heartbeat.own_rss_bytes = procfs_stat(getpid(), 0, &own) == 0 ? own.rss_bytes : 0;
    report->heartbeat.dropped_messages = actor_dropped(sampling->self) +
                                         actor_dropped(sampling->uplink) +
                                         actor_dropped(sampling->publisher);
    INDEX_EACH (slot, &sampler_watchlist(sampling->sampler)->living) {
        const struct watched *watched = slot->pointer;
        const struct process *process = &watched->process;
        if ((watched->client || watched->received) && process->role == ROLE_LAUNCHER)
            warn_of_launcher(sampling, process);
        if (!role_is_sampled(process->role))
            continue;
        struct sampled_process *entry = ARRAY_PUSH(&report->entries);
        *entry = (struct sampled_process){
            .id = process->id,
            .rank_slot = process->rank_slot,
            .pid = process->pid,
            .is_rank = process->role == ROLE_RANK,
            .samples = watched->samples + watched->departed_samples,
            .lost_samples = watched->lost + watched->departed_lost,
            .endpoint_errors = client_endpoint_errors(watched->client),
        };
        entry->position = watched_position(watched);
        entry->collectives = collective_reader_progress(watched->collectives);
        struct collective_log *log = collective_reader_stopped_log(watched->collectives);
        if (log)
            *ARRAY_PUSH(&report->heartbeat.logs) = collective_log_retain(log);
        entry->health = monitor_health(monitor, process->id);
        entry->health.error = watched->errors ? watched->errors->stuck_kind : ERROR_NONE;
        if (watched->memory)
            entry->health.memory = watched->memory->memory;
        entry->devices =
            device_tracker_rank(sampling->devices, process->id, entry->health.stalled_ms);
        TEXT_COPY(entry->notice, target_notice(watched->target)->message);
        if (*entry->notice)
            log_once(sampling, target_notice(watched->target));
    }
    actor_post(sampling->publisher,
               (struct message){
                   .type = AGENT_SAMPLER_REPORT,
                   .payload = report,
                   .destroy = sampler_report_free,
                   .bytes = report->entries.count * sizeof(struct sampled_process),
                   .replaces = true,
               });
}

static int tick(void *state, struct error *err)
{
    (void)err;
    struct sampling *sampling = state;
    sampling->woken = false;
    uint64_t delay_ns = sampler_poll(sampling->sampler), now_ns = clock_monotonic_ns();
    struct watchlist *list = sampler_watchlist(sampling->sampler);
    if (list->tree_changed)
        actor_send(sampling->discovery, (struct message){.type = AGENT_RESCAN, .replaces = true});
    if (list->ranks_changed) {
        sampling->seal_due_ns = MIN(sampling->seal_due_ns, now_ns + SETTLE_NS);
        sampling->report_due_ns = MIN(sampling->report_due_ns, sampling->seal_due_ns);
        sampling->early_until_ns = now_ns + EARLY_NS;
    }
    list->tree_changed = list->ranks_changed = false;
    if (now_ns >= sampling->report_due_ns)
        send_sampler_report(sampling, now_ns);
    if (now_ns >= sampling->seal_due_ns || sampler_should_seal(sampling->sampler))
        seal(sampling, now_ns);
    uint64_t due_ns = MIN(sampling->seal_due_ns, sampling->report_due_ns);
    bool has_news = list->tree_changed || list->ranks_changed; /* From the report or the seal. */
    actor_tick_in(sampling->self, has_news ? 0 : MIN(delay_ns, due_ns - now_ns));
    return 0;
}

static int handle(void *state, struct message *message, struct error *err)
{
    struct sampling *sampling = state;
    if (message->type == AGENT_PROCESS_LIST) {
        const struct process_list *process_list = message->payload;
        sampler_watch(sampling->sampler, process_list->processes.items,
                      process_list->processes.count);
        if (!sampling->has_process_list)
            uv_sem_post(&sampling->watching);
        sampling->has_process_list = true;
    } else if (message->type == AGENT_CLIENT) {
        const struct client_region *region = message->payload;
        sampler_attach(sampling->sampler, &region->process, attachment_hold(region->attachment));
    } else if (message->type == AGENT_SENT_METRICS) {
        const struct sent_metrics *sent = message->payload;
        struct watched *watched =
            watchlist_find_listed(sampler_watchlist(sampling->sampler), &sent->process);
        received_metrics_add(&watched->received, &sent->points, sent->since_ns, clock_wall_ns());
        return 0;
    } else if (message->type == AGENT_DUMP_REQUEST) {
        struct dump *dump = sampler_dump(sampling->sampler, message->payload);
        actor_post(sampling->uplink, (struct message){
                                         .type = AGENT_DUMP_REPLY,
                                         .tag = message->tag,
                                         .payload = dump,
                                         .destroy = destroy_dump,
                                         .bytes = dump->processes.count * 16 * KIB,
                                     });
    }
    return tick(state, err);
}

static void on_wake(uv_poll_t *handle, int status, int events)
{
    (void)status;
    (void)events;
    struct sampling *sampling = CONTAINER_OF(handle, struct sampling, wake);
    sampler_acknowledge_wake(sampling->sampler);
    if (!sampling->woken)
        actor_tick_in(sampling->self, 0);
    sampling->woken = true;
}

static int start(void *state, struct actor *self, struct error *err)
{
    struct sampling *sampling = state;
    sampling->devices = device_tracker_new(&sampling->device_config);
    int fd = sampler_wake_fd(sampling->sampler);
    if (fd < 0)
        return 0;
    int rc = uv_poll_init(actor_loop(self), &sampling->wake, fd);
    sampling->polling = rc == 0;
    if (rc == 0)
        rc = uv_poll_start(&sampling->wake, UV_READABLE, on_wake);
    return rc < 0 ? fail(err, rc, "cannot poll for samples and exits") : 0;
}

static void stop(void *state)
{
    struct sampling *sampling = state;
    if (sampling->polling)
        uv_close((uv_handle_t *)&sampling->wake, NULL);
    uint64_t now_ns = clock_monotonic_ns();
    seal(sampling, now_ns);
    send_sampler_report(sampling, now_ns);
}

int sampling_new(struct sampling **out, const struct sampler_config *config, struct error *err)
{
    static const struct actor_ops ops = {"sampler", 32 * MIB, start, handle, tick, stop};
    struct sampler *sampler;
    int rc = sampler_open(&sampler, config, err);
    if (rc < 0)
        return rc;
    struct sampling *sampling = *out = NEW(struct sampling);
    sampling->sampler = sampler;
    sampling->hz = config->hz;
    sampling->device_config = config->devices;
    sampling->self = actor_new(&ops, sampling);
    uv_sem_init(&sampling->watching, 0);
    return 0;
}

struct actor *sampling_actor(struct sampling *sampling)
{
    return sampling->self;
}

bool sampling_follows_processes(const struct sampling *sampling)
{
    return sampler_watchlist(sampling->sampler)->loader != NULL;
}

int sampling_start(struct sampling *sampling, struct actor *discovery, struct actor *publisher,
                   struct actor *uplink, struct error *err)
{
    sampling->discovery = discovery;
    sampling->publisher = publisher;
    sampling->uplink = uplink;
    int rc = actor_start(sampling->self, err);
    if (rc == 0)
        uv_sem_wait(&sampling->watching);
    return rc;
}

void sampling_free(struct sampling *sampling)
{
    if (!sampling)
        return;
    actor_free(sampling->self);
    device_tracker_free(sampling->devices);
    sampler_close(sampling->sampler);
    uv_sem_destroy(&sampling->watching);
    index_free(&sampling->logged);
    free(sampling);
}
