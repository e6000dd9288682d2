/* Follows the threads, and chooses the training thread. */
#include "health/activity/tracker_state.h"

#include <string.h>

#define THREAD_UNSEEN_NS (30 * SECOND)
#define MIXED_NS (60 * SECOND) /* Within which it has slept both on peers and on other things. */
#define SLEEP_SITES_MAX 256
#define STALL_MIN_MS 1500
#define STALL_IN_EXIT_MIN_MS 3000
#define STALL_BEFORE_EXIT_NS (2 * SECOND)

struct tracker *tracker_new(int32_t pid, uint64_t now_ns)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->pid = tracker->training_tid = pid;
    tracker->progress_ns = tracker->work_ns = tracker->wake_ns = now_ns;
    tracker->last_sleep = ACTIVITY_SLEEP;
    tracker->rhythm = rhythm_new();
    return tracker;
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    index_free_with_values(&tracker->threads);
    index_free(&tracker->sleep_sites);
    rhythm_free(tracker->rhythm);
    free(tracker);
}

bool tracker_remembers(const struct tracker *tracker, const struct observation *observation)
{
    const struct tracked_thread *thread = find_thread(tracker, observation->tid);
    return thread && thread->last.stack_id == observation->stack_id &&
           thread->last.asleep == observation->asleep;
}

static enum activity activity_of(const struct observation *observation,
                                 const struct stack_class *stack_class)
{
    if (observation->stopped)
        return ACTIVITY_STOPPED;
    return observation->uninterruptible && stack_class->activity < ACTIVITY_IO
               ? ACTIVITY_IO
               : stack_class->activity;
}

static void follow_exit(struct tracker *tracker, const struct tracked_thread *thread,
                        const struct observation *observation,
                        const struct stack_class *stack_class, bool in_own_code)
{
    struct exit_info *seen = &tracker->last_seen;
    /* Without BPF, all that shows of an interpreter's shutdown is that its frames are gone. */
    bool leaving = stack_class->leaving ||
                   (thread->stack_class.python && !stack_class->python && !stack_class->truncated);
    if (leaving && !seen->leaving_ns)
        seen->leaving_ns = observation->wall_ns;
    tracker->has_own_code |= in_own_code;
    if (!leaving && (in_own_code || (stack_class->python && !tracker->has_own_code)))
        *seen = (struct exit_info){.stack_id = observation->stack_id,
                                   .activity = activity_of(observation, stack_class),
                                   .seen_ns = observation->wall_ns};
}

static void see_training_thread(struct tracker *tracker, const struct tracked_thread *thread,
                                const struct observation *observation,
                                const struct stack_class *stack_class)
{
    enum activity activity = activity_of(observation, stack_class);
    (observation->asleep ? tracker->asleep_ns : tracker->running_ns)[activity] += observation->ns;
    rhythm_see(tracker->rhythm, stack_class->python_path, observation->ns);
    tracker->imported |= stack_class->importing;
    tracker->import_lead_ns += (stack_class->importing ? 1 : -1) * (int64_t)observation->ns;
    bool moved = thread->last.at_ns && (stack_class->inside != thread->stack_class.inside ||
                                        stack_class->site != thread->stack_class.site);
    if (moved && (stack_class->inside || thread->stack_class.inside))
        tracker->progress_ns = MAX(tracker->progress_ns, thread->began_ns);
    /* A loop that polls always sleeps in the same place. */
    bool sleeps_elsewhere = observation->asleep && tracker->last_sleep_site &&
                            stack_class->site != tracker->last_sleep_site;
    if (stack_class->numeric || sleeps_elsewhere)
        tracker->work_ns = MAX(tracker->work_ns, observation->at_ns);
    tracker->offloads |= stack_class->offloads;
    tracker->has_met_peers |= stack_class->inside && stack_class->inside != ACTIVITY_RENDEZVOUS;
    if (observation->asleep) {
        if (tracker->sleep_sites.count >= SLEEP_SITES_MAX)
            index_free(&tracker->sleep_sites);
        if (observation->stack_pointer && !observation->stopped)
            index_set(&tracker->sleep_sites, observation->stack_pointer, activity);
        tracker->slept_ns[activity_waits_on_peers(activity)] = observation->at_ns;
        tracker->last_sleep = activity;
        tracker->last_sleep_site = stack_class->site;
        tracker->blocked = !stack_class->polls && activity != ACTIVITY_RENDEZVOUS &&
                           (activity_waits_on_peers(activity) || activity == ACTIVITY_IO ||
                            activity == ACTIVITY_NETWORK);
    } else if (moved) {
        tracker->blocked = false;
    }
}

void tracker_see(struct tracker *tracker, const struct observation *observation,
                 const struct stack_class *stack_class)
{
    struct tracked_thread *thread = find_thread(tracker, observation->tid);
    if (!thread && tracker->threads.count >= TRACKER_THREADS_MAX)
        return;
    if (!thread)
        index_put(&tracker->threads, (uint32_t)observation->tid,
                  thread = NEW(struct tracked_thread));
    bool in_own_code = stack_class ? stack_class->own != NULL : thread->in_own_code;
    stack_class = stack_class ? stack_class : &thread->sampled;
    /* A stack that could not be unwound as far as its wait must not pass for leaving it. */
    if (stack_class->truncated && !observation->asleep && !stack_class->inside &&
        thread->stack_class.inside &&
        (!stack_class->python || stack_class->site == thread->stack_class.site))
        return;
    thread->sampled = *stack_class;
    thread->sampled.wait = thread->sampled.own = thread->sampled.code = NULL;
    struct stack_class resolved =
        tracker_resolve_gpu(tracker, thread, observation, &thread->sampled);
    stack_class = &resolved;

    if (observation->tid == tracker->training_tid) {
        see_training_thread(tracker, thread, observation, stack_class);
        follow_exit(tracker, thread, observation, stack_class, in_own_code);
    } else if (!observation->asleep &&
               (stack_class->python || stack_class->numeric || in_own_code) &&
               !stack_class->inside) {
        tracker->helper_cpu_ns += observation->ns;
    }
    if (stack_class->python && stack_class->inside && stack_class->inside != ACTIVITY_RENDEZVOUS &&
        in_own_code && !thread->is_autograd)
        thread->peer_ns += observation->ns;
    if (!thread->last.at_ns || stack_class->site != thread->stack_class.site)
        thread->arrived_ns = observation->at_ns;
    if (!thread->last.at_ns || !observation->asleep ||
        observation->switches != thread->last.switches)
        thread->ran_ns = observation->at_ns;
    tracker_see_actor(tracker, thread, observation, stack_class);
    thread->last = *observation;
    thread->stack_class = *stack_class;
    thread->in_own_code = in_own_code;
}

int32_t tracker_wants_sp_polls(const struct tracker *tracker)
{
    uint64_t older_ns = MIN(tracker->slept_ns[false], tracker->slept_ns[true]);
    bool mixed = older_ns && older_ns + MIXED_NS > tracker->counters.at_ns;
    return mixed && tracker->has_met_peers && tracker->health.still_ms < STALL_MIN_MS
               ? tracker->training_tid
               : 0;
}

void tracker_sp_poll(struct tracker *tracker, uint64_t stack_pointer)
{
    uint64_t activity = index_get(&tracker->sleep_sites, stack_pointer);
    tracker->sp_polls[activity] += activity != 0;
    tracker->sp_poll_count += activity != 0;
}

static void forget_threads(struct tracker *tracker)
{
    ARRAY(uint64_t) gone = {0};
    INDEX_EACH (slot, &tracker->threads) {
        const struct tracked_thread *thread = slot->pointer;
        if (thread->last.at_ns + THREAD_UNSEEN_NS < tracker->counters.at_ns)
            *ARRAY_PUSH(&gone) = slot->key;
    }
    for (size_t i = 0; i < gone.count; i++) {
        free(index_find(&tracker->threads, gone.items[i]));
        index_remove(&tracker->threads, gone.items[i]);
    }
    free(gone.items);
}

int32_t tracker_choose_training_thread(struct tracker *tracker)
{
    forget_threads(tracker);
    const struct tracked_thread *first = find_thread(tracker, tracker->pid), *best = first;
    bool first_drives =
        first && was_seen_recently(tracker, first) &&
        (first->stack_class.inside || first->stack_class.activity == ACTIVITY_COMPUTE);
    if (!first_drives || tracker->training_tid != tracker->pid)
        INDEX_EACH (slot, &tracker->threads) {
            const struct tracked_thread *thread = slot->pointer;
            if (was_seen_recently(tracker, thread) && thread->peer_ns > (best ? best->peer_ns : 0))
                best = thread;
        }
    tracker->training_tid =
        tracker_choose_actor_thread(tracker, best ? best->last.tid : tracker->pid);
    return tracker->training_tid;
}

struct awaited_thread {
    int32_t pid;
    const struct tracked_thread *thread;
    int weight;
};

/* An idle worker waits in its library's loop, outside the job's own code. */
static void offer_awaited(struct awaited_thread *awaited, const struct tracker *owner,
                          const struct tracked_thread *thread, bool sibling)
{
    if (!thread || !was_seen_recently(owner, thread))
        return;
    int weight = thread->last.stopped         ? 4
                 : !thread->in_own_code       ? 0
                 : thread->stack_class.python ? 3 - sibling
                                              : !sibling;
    if (weight > awaited->weight ||
        (weight && weight == awaited->weight && thread->arrived_ns > awaited->thread->arrived_ns))
        *awaited = (struct awaited_thread){owner->pid, thread, weight};
}

static void choose_awaited_thread(struct tracker *tracker, struct tracker *const *workers,
                                  size_t worker_count)
{
    const struct tracked_thread *training = find_thread(tracker, tracker->training_tid);
    struct awaited_thread awaited = {
        tracker->pid, .thread = training ? find_thread(tracker, training->autograd_tid) : NULL};
    if (tracker->health.activity == ACTIVITY_WORKER) {
        for (size_t i = 0; i < worker_count; i++)
            offer_awaited(&awaited, workers[i], find_thread(workers[i], workers[i]->training_tid),
                          false);
        INDEX_EACH (slot, &tracker->threads)
            if (slot->key != (uint32_t)tracker->training_tid)
                offer_awaited(&awaited, tracker, slot->pointer, true);
    }
    tracker->health.training_tid = tracker->training_tid;
    tracker->health.pid = awaited.pid;
    tracker->health.tid = awaited.thread ? awaited.thread->last.tid : tracker->training_tid;
}

static uint32_t milliseconds_since(uint64_t then_ns, uint64_t now_ns)
{
    return (uint32_t)MIN((now_ns - MIN(then_ns, now_ns)) / MILLISECOND, UINT32_MAX);
}

static void report_stall(struct tracker *tracker, uint64_t now_ns)
{
    struct rank_health *health = &tracker->health;
    health->stalled_ms = milliseconds_since(tracker->progress_ns, now_ns);
    health->idle_ms = milliseconds_since(tracker->work_ns, now_ns);
    health->leaving_ns = tracker->last_seen.leaving_ns;
    health->still_ms = milliseconds_since(tracker->wake_ns, now_ns);
    const struct tracked_thread *thread = find_thread(tracker, tracker->training_tid);
    if (!thread)
        return;
    /* A thread that polls is sometimes sampled just outside its sleep. */
    health->site = health->activity == tracker->last_sleep && tracker->last_sleep_site
                       ? tracker->last_sleep_site
                       : thread->stack_class.site;
    if (health->idle_ms >= (tracker->last_seen.leaving_ns ? STALL_IN_EXIT_MIN_MS : STALL_MIN_MS))
        tracker->last_stall = (struct exit_info){.leaving_ns = thread->last.wall_ns,
                                                 .stack_id = thread->last.stack_id,
                                                 .activity = health->activity,
                                                 .idle_ms = health->idle_ms,
                                                 .seen_ns = thread->last.wall_ns};
}

void tracker_update(struct tracker *tracker, const struct counters *now,
                    struct tracker *const *workers, size_t worker_count)
{
    const struct counters *before = &tracker->counters;
    if (before->tid == now->tid && now->at_ns > before->at_ns) {
        tracker->span_ns = now->at_ns - before->at_ns;
        tracker->read_bytes = MAX(increase(now->read_bytes, before->read_bytes),
                                  increase(now->paged_bytes, before->paged_bytes));
        tracker->written_bytes = increase(now->written_bytes, before->written_bytes);
        for (size_t i = 0; i < worker_count; i++) {
            tracker->read_bytes += workers[i]->read_bytes;
            tracker->written_bytes += workers[i]->written_bytes;
        }
        struct time_split split = tracker_split_time(tracker, now);
        tracker->health.known = true;
        tracker->health.activity = tracker_main_activity(&split, now->os_state);
        tracker_note_progress(tracker, now, &split, workers, worker_count);
        tracker_backdate_wait(tracker);
        tracker_smooth(tracker, now, &split);
        tracker_extend_history(tracker, &split);
        tracker_follow_pace(tracker, now, &split);
        choose_awaited_thread(tracker, workers, worker_count);
        report_stall(tracker, now->at_ns);
        tracker_report_actor(tracker);
    } else if (before->tid) { /* The training thread has changed. */
        const struct tracked_thread *thread = find_thread(tracker, now->tid);
        tracker->progress_ns = tracker->work_ns = tracker->wake_ns =
            thread ? thread->arrived_ns : now->at_ns;
        tracker->last_seen.leaving_ns = 0;
    }
    tracker->counters = *now;
    tracker->imported = false;
    tracker->import_lead_ns = 0;
    tracker->helper_cpu_ns = tracker->sp_poll_count = 0;
    memset(tracker->sp_polls, 0, sizeof(tracker->sp_polls));
    memset(tracker->running_ns, 0, sizeof(tracker->running_ns));
    memset(tracker->asleep_ns, 0, sizeof(tracker->asleep_ns));
}

const struct rank_health *tracker_health(const struct tracker *tracker)
{
    return &tracker->health;
}

void tracker_exit_info(const struct tracker *tracker, uint64_t end_ns, struct exit_info *exit_info)
{
    uint64_t leaving_ns = tracker->last_seen.leaving_ns;
    bool stalled =
        tracker->last_stall.idle_ms &&
        tracker->last_stall.leaving_ns + STALL_BEFORE_EXIT_NS >= (leaving_ns ? leaving_ns : end_ns);
    const struct exit_info *from = stalled ? &tracker->last_stall : &tracker->last_seen;
    exit_info->leaving_ns = leaving_ns;
    exit_info->stack_id = from->stack_id;
    exit_info->activity = from->activity;
    exit_info->idle_ms = from->idle_ms;
    exit_info->seen_ns = from->seen_ns;
}
