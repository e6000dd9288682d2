/* Where the training thread's time went since the last update, and whether that was progress. */
#include "health/activity/tracker_state.h"

#include <math.h>

/* Bytes a second that count as real I/O. Less is a retry loop's log, or a thread that monitors. */
#define THREAD_IO_MIN (4 * KIB)
#define RANK_IO_MIN (256 * KIB)
/* Shares of a second on a CPU that count as computation. Less is a loop that polls. */
#define THREAD_WORK_MIN 0.05
#define HELPER_WORK_MIN 0.1
#define STARVED_MIN 0.9
#define SP_POLLS_MIN 3

/* Divides `time` in proportion to the samples. With no samples, it all goes to `fallback`. */
static void apportion(double time, const uint64_t seen_ns[ACTIVITIES], enum activity fallback,
                      double to[ACTIVITIES])
{
    uint64_t total_ns = 0;
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        total_ns += seen_ns[activity];
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        to[activity] =
            time * (total_ns ? (double)seen_ns[activity] / (double)total_ns : activity == fallback);
}

/* A thread that polls an asynchronous collective only sleeps, but the library's thread shows it. */
static bool has_collective_pending(const struct tracker *tracker)
{
    INDEX_EACH (slot, &tracker->threads) {
        const struct tracked_thread *thread = slot->pointer;
        if (thread->stack_class.activity == ACTIVITY_COLLECTIVE && !thread->stack_class.python &&
            was_seen_recently(tracker, thread) && thread->ran_ns <= tracker->counters.at_ns)
            return true;
    }
    return false;
}

struct time_split tracker_split_time(const struct tracker *tracker, const struct counters *now)
{
    const struct counters *before = &tracker->counters;
    double cpu = fmin(part_of(now->cpu_ns, before->cpu_ns, tracker->span_ns), 1);
    struct time_split split = {
        .delay = fmin(part_of(now->delay_ns, before->delay_ns, tracker->span_ns), 1 - cpu)};
    /* The kernel counts a wait for a CPU only once it is over. */
    if (before->os_state == 'R' && now->sleeps == before->sleeps)
        split.delay = 1 - cpu;
    double running[ACTIVITIES], asleep[ACTIVITIES];
    const struct tracked_thread *thread = find_thread(tracker, tracker->training_tid);
    apportion(cpu, tracker->running_ns,
              thread && !thread->last.asleep ? thread->stack_class.activity : 0, running);
    apportion(1 - cpu - split.delay,
              tracker->sp_poll_count >= SP_POLLS_MIN ? tracker->sp_polls : tracker->asleep_ns,
              tracker->last_sleep, asleep);
    if (asleep[ACTIVITY_SLEEP] + asleep[ACTIVITY_LOCK] > 0.5 && has_collective_pending(tracker)) {
        asleep[ACTIVITY_COLLECTIVE] += asleep[ACTIVITY_SLEEP] + asleep[ACTIVITY_LOCK];
        asleep[ACTIVITY_SLEEP] = asleep[ACTIVITY_LOCK] = 0;
    }
    /* XLA's device on a CPU is a pool of threads, and the rank computes while those do. */
    if (tracker->offloads && !tracker->uses_gpu) {
        double computed =
            fmin(asleep[ACTIVITY_DEVICE], part_of(tracker->helper_cpu_ns, 0, tracker->span_ns));
        asleep[ACTIVITY_COMPUTE] += computed;
        asleep[ACTIVITY_COLLECTIVE] += asleep[ACTIVITY_DEVICE] - computed;
        asleep[ACTIVITY_DEVICE] = 0;
    }
    split.computed = asleep[ACTIVITY_COMPUTE] + running[ACTIVITY_COMPUTE] + running[ACTIVITY_PAUSE];
    for (enum activity activity = 0; activity < ACTIVITIES; activity++) {
        split.activities[activity] = running[activity] + asleep[activity];
        split.spans[activity] =
            asleep[activity] + (cpu > 0 ? running[activity] * (1 + split.delay / cpu) : 0);
        split.waited += activity_waits_on_peers(activity) ? split.spans[activity] : 0;
        split.slept_alone += activity_waits_on_peers(activity) ? 0 : asleep[activity];
    }
    return split;
}

static bool is_stopped(char os_state)
{
    return os_state == 'T' || os_state == 't';
}

enum activity tracker_main_activity(const struct time_split *split, char os_state)
{
    if (is_stopped(os_state))
        return ACTIVITY_STOPPED;
    enum activity most = ACTIVITY_COMPUTE;
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        if (split->spans[activity] > split->spans[most])
            most = activity;
    return most;
}

void tracker_note_progress(struct tracker *tracker, const struct counters *now,
                           const struct time_split *split, struct tracker *const *workers,
                           size_t worker_count)
{
    const struct counters *before = &tracker->counters;
    enum activity activity = tracker->health.activity;
    double seconds = (double)tracker->span_ns / SECOND;
    bool helpers_work = part_of(tracker->helper_cpu_ns, 0, tracker->span_ns) >= HELPER_WORK_MIN;
    bool helpers_wake = false;
    for (size_t i = 0; i < worker_count; i++) {
        helpers_work |= workers[i]->work_ns > before->at_ns;
        helpers_wake |= workers[i]->progress_ns > before->at_ns;
    }
    /* Stopping or continuing a thread wakes it too. */
    bool woke = (now->sleeps != before->sleeps || now->cpu_ns != before->cpu_ns) &&
                !is_stopped(now->os_state) && !is_stopped(before->os_state);
    bool on_peers = activity_waits_on_peers(activity);
    bool helped = !on_peers && activity != ACTIVITY_GIL && activity != ACTIVITY_STOPPED;
    bool did_io = !on_peers && part_of(now->io_bytes, before->io_bytes, THREAD_IO_MIN) >= seconds;
    did_io |=
        helped && part_of(tracker->read_bytes + tracker->written_bytes, 0, RANK_IO_MIN) >= seconds;
    if (now->step != before->step || now->phase_changes != before->phase_changes || did_io ||
        (woke && tracker->blocked && tracker->progress_ns <= before->at_ns))
        tracker->progress_ns = now->at_ns;

    bool works = split->computed >= THREAD_WORK_MIN || split->delay >= STARVED_MIN;
    if ((works && !on_peers) || (helped && helpers_work) ||
        (activity == ACTIVITY_WORKER && helpers_wake))
        tracker->work_ns = now->at_ns;
    tracker->work_ns = MAX(tracker->work_ns, tracker->progress_ns);
    /* The excluded waits wake on a timer, so their waking means nothing. */
    if (woke && helped && activity != ACTIVITY_WORKER)
        tracker->wake_ns = now->at_ns;
    tracker->wake_ns = MAX(tracker->wake_ns, tracker->work_ns);
}
