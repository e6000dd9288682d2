#include "probe/sampler/health_monitor.h"

#include "base/hash.h"
#include "base/text.h"
#include "probe/process/blocked_syscall.h"
#include "probe/process/counters.h"
#include "probe/python/polled_path.h"
#include "probe/sampler/rendezvous.h"
#include "probe/sampler/stack_classes.h"

#define UPDATE_GAP_MIN_NS (500 * MILLISECOND)
#define QUOTA_LOOKUP_NS (10 * SECOND)
#define BLOCKED_SYSCALL_LOOKUP_NS (10 * SECOND)
#define RENDEZVOUS_LOOKUP_NS (3 * SECOND)
#define SP_POLL_NS (60 * MILLISECOND) /* On average, so as not to fall in step with the job. */
#define BLOCKED_MIN_MS 900
#define POLLING_MIN_MS 2000
#define KEEP_ENDED_NS (15 * SECOND) /* Until its last record has been sealed. */

struct tracked_rank {
    struct tracker *tracker;
    uint64_t alive_ns;
    struct counters counters;
    struct cgroup cgroup; /* Of the CPU controller. */
    char *quota;          /* From counters_find_quota. */
    uint64_t quota_due_ns;
    char blocked_on[sizeof(((struct rank_health *)0)->blocked_on)];
    uint64_t blocked_syscall_due_ns, blocked_syscall_key;
    char polled[sizeof(((struct rank_health *)0)->blocked_on)]; /* It replaces `blocked_on`. */
    uint32_t polled_site;
    uint64_t polled_due_ns;
    uint32_t mesh;
    struct framework_state rendezvous; /* While it waits there. */
    uint64_t rendezvous_due_ns;
    ARRAY(struct tracker *) workers; /* During an update. */
};

struct sp_poll {
    struct tracker *tracker;
    int32_t pid, tid;
};

struct monitor {
    struct waits *waits;
    struct stack_classes classes;
    bool forbid_locals, wants_scans;
    struct index tracked_ranks; /* By process id. */
    uint64_t updated_ns, wall_offset_ns;
    ARRAY(struct sp_poll) sp_polls; /* Until the next update. */
    uint64_t sp_poll_due_ns;
    struct buffer scratch;
};

struct monitor *monitor_new(const char *added, bool forbid_locals)
{
    struct monitor *monitor = NEW(struct monitor);
    monitor->waits = monitor->classes.waits = waits_new();
    monitor->forbid_locals = forbid_locals;
    if (added)
        waits_extend(monitor->waits, "", added, strlen(added), NULL);
    monitor->wall_offset_ns = clock_wall_ns() - clock_monotonic_ns();
    return monitor;
}

static void tracked_rank_free(struct tracked_rank *tracked)
{
    tracker_free(tracked->tracker);
    cgroup_clear(&tracked->cgroup);
    free(tracked->quota);
    free(tracked->workers.items);
    free(tracked);
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    INDEX_EACH (slot, &monitor->tracked_ranks)
        tracked_rank_free(slot->pointer);
    index_free(&monitor->tracked_ranks);
    stack_classes_clear(&monitor->classes);
    waits_free(monitor->waits);
    buffer_free(&monitor->scratch);
    free(monitor->sp_polls.items);
    free(monitor);
}

struct waits *monitor_waits(struct monitor *monitor)
{
    return monitor->waits;
}

static struct tracked_rank *find_or_add(struct monitor *monitor, const struct process *process,
                                        uint64_t now_ns)
{
    struct tracked_rank *tracked = index_find(&monitor->tracked_ranks, process->id);
    if (!tracked) {
        index_put(&monitor->tracked_ranks, process->id, tracked = NEW(struct tracked_rank));
        tracked->tracker = tracker_new(process->pid, now_ns);
        tracked->alive_ns = now_ns;
    }
    return tracked;
}

void monitor_see(struct monitor *monitor, const struct process *process,
                 const struct dictionary *dictionary, const struct assembly *assembly,
                 struct observation observation)
{
    struct tracker *tracker = find_or_add(monitor, process, observation.at_ns)->tracker;
    observation.wall_ns = observation.at_ns + monitor->wall_offset_ns;
    if (tracker_remembers(tracker, &observation)) {
        tracker_see(tracker, &observation, NULL);
        return;
    }
    tracker_see(tracker, &observation,
                stack_classes_get(&monitor->classes, dictionary, assembly, observation.stack_id,
                                  observation.asleep));
}

bool monitor_shows_wait(struct monitor *monitor, const struct dictionary *dictionary,
                        uint64_t stack_id)
{
    const struct stack_class *found =
        stack_classes_get(&monitor->classes, dictionary, NULL, stack_id, false);
    return found->driver_call || activity_waits_on_peers(found->activity);
}

static void find_blocked_syscall(struct tracked_rank *tracked,
                                 struct blocking_reader *blocking_reader, uint64_t now_ns)
{
    const struct rank_health *health = tracker_health(tracked->tracker);
    uint64_t key = (uint64_t)health->site << 32 | (uint32_t)health->tid;
    if (health->stalled_ms < BLOCKED_MIN_MS || health->activity == ACTIVITY_COMPUTE ||
        health->activity > ACTIVITY_WORKER) {
        *tracked->blocked_on = '\0';
    } else if (!*tracked->blocked_on || key != tracked->blocked_syscall_key ||
               now_ns >= tracked->blocked_syscall_due_ns) {
        blocked_syscall_describe(blocking_reader, health->pid, health->tid, tracked->blocked_on,
                                 sizeof(tracked->blocked_on));
        tracked->blocked_syscall_key = key;
        tracked->blocked_syscall_due_ns = now_ns + BLOCKED_SYSCALL_LOOKUP_NS;
    }
}

static void find_polled_path(struct tracked_rank *tracked, const struct watched *watched,
                             uint64_t now_ns)
{
    static const char prefix[] = "a loop that polls ";
    const struct rank_health *health = tracker_health(tracked->tracker);
    bool polls = health->activity == ACTIVITY_SLEEP && health->idle_ms >= POLLING_MIN_MS;
    if (!polls || health->site != tracked->polled_site) {
        *tracked->polled = '\0';
        tracked->polled_due_ns = 0;
    }
    if (!polls || now_ns < tracked->polled_due_ns || !watched->target || !watched->scanner)
        return;
    const struct scanned_thread *thread =
        index_find(&watched->scanner->threads, (uint64_t)health->training_tid);
    CLEANUP(buffer_free) struct buffer path = {0};
    if (thread && thread->python_state)
        polled_path_read(watched->target, thread->python_state, &path);
    if (path.size) {
        CLEANUP(buffer_free) struct buffer text = {0};
        buffer_puts(&text, prefix);
        blocked_syscall_append_path(path.data, &text);
        TEXT_COPY(tracked->polled, text.data);
    }
    tracked->polled_site = health->site;
    /* The thread may have been awake, so the first attempts follow each other closely. */
    tracked->polled_due_ns =
        now_ns + MIN(health->idle_ms * MILLISECOND / 4, BLOCKED_SYSCALL_LOOKUP_NS);
}

static void find_rendezvous(struct tracked_rank *tracked, const struct target *target,
                            uint64_t now_ns)
{
    const struct rank_health *health = tracker_health(tracked->tracker);
    /* The members of each later process group meet in the same way. */
    bool has_joined =
        health->activity == ACTIVITY_COLLECTIVE && health->stalled_ms >= BLOCKED_MIN_MS;
    if (health->activity != ACTIVITY_RENDEZVOUS && !has_joined) {
        tracked->rendezvous = (struct framework_state){0};
        tracked->rendezvous_due_ns = 0;
    } else if (now_ns >= tracked->rendezvous_due_ns) {
        tracked->rendezvous = rendezvous_read(target, has_joined);
        tracked->rendezvous_due_ns = now_ns + RENDEZVOUS_LOOKUP_NS;
    }
}

static void update_tracker(struct monitor *monitor, struct tracked_rank *tracked,
                           const struct watched *watched)
{
    struct counters counters = {.at_ns = clock_monotonic_ns(),
                                .tid = tracker_choose_training_thread(tracked->tracker)};
    int32_t pid = watched->process.pid;
    /* Its I/O is as at the last update if it has been idle since before that. */
    const struct scanner *scanner = watched->scanner;
    bool is_idle =
        scanner && scanner->idle_scans && scanner->idle_since_ns < tracked->counters.at_ns;
    if (counters_read(pid, &tracked->counters, is_idle, &counters, &monitor->scratch) < 0)
        return;
    tracked->counters = counters;
    if (watched->process.role == ROLE_RANK && counters.at_ns >= tracked->quota_due_ns) {
        free(tracked->quota);
        cgroup_refresh(&tracked->cgroup, "", pid, "cpu");
        tracked->quota = counters_find_quota(&tracked->cgroup, &monitor->scratch);
        tracked->quota_due_ns = counters.at_ns + QUOTA_LOOKUP_NS;
    }
    counters_read_quota(tracked->quota, &counters, &monitor->scratch);
    struct position position = watched_position(watched);
    counters.step = position.step;
    counters.step_collectives = position.step_collectives;
    counters.phase_changes = position.phase_changes;
    tracker_update(tracked->tracker, &counters, tracked->workers.items, tracked->workers.count);
}

void monitor_update(struct monitor *monitor, struct watchlist *list)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns - monitor->updated_ns < UPDATE_GAP_MIN_NS)
        return;
    monitor->updated_ns = now_ns;
    monitor->sp_polls.count = 0;
    monitor->wall_offset_ns = clock_wall_ns() - now_ns;
    struct index ranks = {0}; /* By rank slot. */
    ARRAY(struct tracker *) trackers = {0};
    INDEX_EACH (slot, &list->living) {
        const struct process *process = &((struct watched *)slot->pointer)->process;
        if (!role_is_sampled(process->role))
            continue;
        struct tracked_rank *tracked = find_or_add(monitor, process, now_ns);
        tracked->alive_ns = now_ns;
        tracked->workers.count = 0;
        if (process->role == ROLE_RANK)
            index_put(&ranks, process->rank_slot, tracked);
    }
    INDEX_EACH (slot, &list->living) {
        const struct watched *watched = slot->pointer;
        struct tracked_rank *rank = index_find(&ranks, watched->process.rank_slot);
        if (watched->process.role != ROLE_WORKER || !rank)
            continue;
        struct tracked_rank *worker = find_or_add(monitor, &watched->process, now_ns);
        update_tracker(monitor, worker, watched);
        *ARRAY_PUSH(&rank->workers) = worker->tracker;
    }
    INDEX_EACH (slot, &list->living) {
        const struct watched *watched = slot->pointer;
        if (watched->process.role != ROLE_RANK)
            continue;
        struct tracked_rank *rank = find_or_add(monitor, &watched->process, now_ns);
        update_tracker(monitor, rank, watched);
        find_blocked_syscall(rank, list->blocking_reader, now_ns);
        if (!monitor->forbid_locals)
            find_polled_path(rank, watched, now_ns);
        find_rendezvous(rank, watched->target, now_ns);
        rank->mesh = watched->process.mesh;
        *ARRAY_PUSH(&trackers) = rank->tracker;
        int32_t tid = tracker_wants_sp_polls(rank->tracker);
        if (tid)
            *ARRAY_PUSH(&monitor->sp_polls) =
                (struct sp_poll){rank->tracker, watched->process.pid, tid};
    }
    monitor->wants_scans = trackers_want_scans(trackers.items, trackers.count);
    free(trackers.items);
    index_free(&ranks);
    INDEX_EACH_REMOVABLE (slot, &monitor->tracked_ranks) {
        struct tracked_rank *tracked = slot->pointer;
        if (tracked->alive_ns + KEEP_ENDED_NS <= now_ns) {
            index_remove(&monitor->tracked_ranks, slot->key);
            tracked_rank_free(tracked);
        }
    }
}

uint64_t monitor_sp_poll(struct monitor *monitor, uint64_t now_ns)
{
    if (!monitor->sp_polls.count)
        return UINT64_MAX;
    if (now_ns + MILLISECOND >= monitor->sp_poll_due_ns) {
        ARRAY_EACH (sp_poll, &monitor->sp_polls)
            tracker_sp_poll(sp_poll->tracker,
                            procfs_syscall(sp_poll->pid, sp_poll->tid, &monitor->scratch).sp);
        monitor->sp_poll_due_ns = now_ns + SP_POLL_NS / 2 + hash_pair(now_ns, 0) % SP_POLL_NS;
    }
    return monitor->sp_poll_due_ns - now_ns;
}

bool monitor_wants_scans(const struct monitor *monitor)
{
    return monitor->wants_scans;
}

struct rank_health monitor_health(const struct monitor *monitor, uint64_t process_id)
{
    const struct tracked_rank *tracked = index_find(&monitor->tracked_ranks, process_id);
    struct rank_health health = {0};
    if (tracked) {
        health = *tracker_health(tracked->tracker);
        memcpy(health.blocked_on, *tracked->polled ? tracked->polled : tracked->blocked_on,
               sizeof(health.blocked_on));
        health.mesh = tracked->mesh;
        TEXT_COPY(health.rendezvous, tracked->rendezvous.dialed);
        health.rendezvous_size = tracked->rendezvous.world_size;
        health.group_count = tracked->rendezvous.group_count;
        health.creates_group = tracked->rendezvous.creates_group;
    }
    return health;
}

void monitor_add_exit_info(const struct monitor *monitor, struct batch *batch)
{
    for (size_t i = 0; i < batch->processes.count; i++) {
        struct process *process = &batch->processes.items[i].process;
        const struct tracked_rank *tracked = index_find(&monitor->tracked_ranks, process->id);
        if (tracked && process->end_ns && process->role == ROLE_RANK)
            tracker_exit_info(tracked->tracker, process->end_ns, &process->exit_info);
    }
}
