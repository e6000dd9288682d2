#include "health/tracker.h"

#include "base/clock.h"
#include "base/index.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* Bytes a second that count as real I/O. Less is a retry loop's log, or a thread that monitors. */
#define LEAD_IO_MIN (4 * KIB)
#define RANK_IO_MIN (256 * KIB)
/* Shares of a second on a CPU that count as computation. Less is a loop that polls. */
#define LEAD_WORK_MIN 0.05
#define HELPER_WORK_MIN 0.1
#define STARVED_MIN 0.9

#define SMOOTHING_S 3.0
#define USUAL_SECONDS_MIN 8
#define USUAL_SECONDS_MAX 900
#define THREAD_UNSEEN_NS (30 * SECOND)
#define MIXED_NS (60 * SECOND) /* Within which it has slept both on peers and on other things. */
#define BEDS_MAX 256
#define GLANCES_MIN 3
#define HOLD_MIN_MS 1500
#define HOLD_IN_EXIT_MIN_MS 3000
#define HOLD_BEFORE_EXIT_NS (2 * SECOND)

struct thread {
    struct sighting last;
    struct spot spot; /* Its frames are gone. */
    bool in_own_code;
    uint64_t arrived_ns; /* At this site. */
    uint64_t ran_ns;
    uint64_t peer_ns; /* All its time in waits on peers. */
};

/* Where a span of the lead's time went, in parts of it. */
struct split {
    double activities[ACTIVITIES], delay;
    double spans[ACTIVITIES]; /* With the wait for a CPU counted under what it then ran. */
    double computed;          /* On a CPU, outside any wait. */
    double waited;            /* The spans of waits on peers. */
};

struct second {
    uint8_t wait, messages, pauses, starved;
    bool progressed;
    bool in_loop; /* It made progress, and start-up was over. */
};

struct tracker {
    int32_t pid, lead;
    struct index threads;
    struct counters counters; /* At the last update. */
    struct vitals vitals;
    uint64_t progress_ns, work_ns, wake_ns;

    /* Since the last update. */
    uint64_t running_ns[ACTIVITIES], asleep_ns[ACTIVITIES], helper_cpu_ns;
    uint64_t span_ns, read_bytes, written_bytes; /* These three, before it. */

    uint64_t glances[ACTIVITIES], glance_count;
    struct index beds;    /* From the stack pointer of the sleeping lead to its activity. */
    uint64_t slept_ns[2]; /* When it last did on other things, and on peers. */
    uint64_t stepped_ns;

    enum activity last_sleep;
    uint32_t last_sleep_site;
    bool blocked; /* In a call that only returns once what it waits for has happened. */
    bool has_met_peers, has_own_code;

    double shares[SHARES], read_rate, write_rate, step_rate, throttled, age_s;
    struct second history[VITALS_SECONDS];
    double usual_wait, usual_seconds;

    struct ending last_seen, hold; /* The latter's `leaving_ns` is when it was last seen held. */
};

struct tracker *tracker_new(int32_t pid, uint64_t now_ns)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->pid = tracker->lead = pid;
    tracker->progress_ns = tracker->work_ns = tracker->wake_ns = now_ns;
    tracker->last_sleep = ACTIVITY_SLEEP;
    return tracker;
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    index_free_with_values(&tracker->threads);
    index_free(&tracker->beds);
    free(tracker);
}

static struct thread *find_thread(const struct tracker *tracker, int32_t tid)
{
    return index_find(&tracker->threads, (uint32_t)tid);
}

bool tracker_remembers(const struct tracker *tracker, const struct sighting *sighting)
{
    const struct thread *thread = find_thread(tracker, sighting->tid);
    return thread && thread->last.stack_id == sighting->stack_id &&
           thread->last.asleep == sighting->asleep;
}

static enum activity activity_of(const struct sighting *sighting, const struct spot *spot)
{
    if (sighting->stopped)
        return ACTIVITY_STOPPED;
    return sighting->uninterruptible && spot->activity < ACTIVITY_IO ? ACTIVITY_IO : spot->activity;
}

static void follow_exit(struct tracker *tracker, const struct thread *lead,
                        const struct sighting *sighting, const struct spot *spot, bool in_own_code)
{
    struct ending *seen = &tracker->last_seen;
    /* Without BPF, all that shows of an interpreter's shutdown is that its frames are gone. */
    bool leaving = spot->leaving || (lead->spot.python && !spot->python && !spot->truncated);
    if (leaving && !seen->leaving_ns)
        seen->leaving_ns = sighting->wall_ns;
    tracker->has_own_code |= in_own_code;
    if (!leaving && (in_own_code || (spot->python && !tracker->has_own_code)))
        *seen = (struct ending){.stack_id = sighting->stack_id,
                                .activity = activity_of(sighting, spot)};
}

static void see_lead(struct tracker *tracker, const struct thread *lead,
                     const struct sighting *sighting, const struct spot *spot)
{
    enum activity activity = activity_of(sighting, spot);
    (sighting->asleep ? tracker->asleep_ns : tracker->running_ns)[activity] += sighting->ns;
    bool moved =
        lead->last.at_ns && (spot->inside != lead->spot.inside || spot->site != lead->spot.site);
    if (moved && (spot->inside || lead->spot.inside))
        tracker->progress_ns = MAX(tracker->progress_ns, sighting->at_ns);
    /* A loop that polls always sleeps in the same place. */
    bool sleeps_elsewhere =
        sighting->asleep && tracker->last_sleep_site && spot->site != tracker->last_sleep_site;
    if (spot->numeric || sleeps_elsewhere)
        tracker->work_ns = MAX(tracker->work_ns, sighting->at_ns);
    tracker->has_met_peers |= spot->inside && spot->inside != ACTIVITY_RENDEZVOUS;
    if (sighting->asleep) {
        if (tracker->beds.count >= BEDS_MAX)
            index_free(&tracker->beds);
        if (sighting->stack_pointer && !sighting->stopped)
            index_set(&tracker->beds, sighting->stack_pointer, activity);
        tracker->slept_ns[activity_waits_on_peers(activity)] = sighting->at_ns;
        tracker->last_sleep = activity;
        tracker->last_sleep_site = spot->site;
        tracker->blocked = !spot->polls && activity != ACTIVITY_RENDEZVOUS &&
                           (activity_waits_on_peers(activity) || activity == ACTIVITY_IO ||
                            activity == ACTIVITY_NETWORK);
    } else if (moved) {
        tracker->blocked = false;
    }
}

void tracker_see(struct tracker *tracker, const struct sighting *sighting, const struct spot *spot)
{
    struct thread *thread = find_thread(tracker, sighting->tid);
    if (!thread && tracker->threads.count >= TRACKER_THREADS_MAX)
        return;
    if (!thread)
        index_put(&tracker->threads, (uint32_t)sighting->tid, thread = NEW(struct thread));
    bool in_own_code = spot ? spot->own != NULL : thread->in_own_code;
    spot = spot ? spot : &thread->spot;
    /* A stack that could not be unwound as far as its wait must not pass for leaving it. */
    if (spot->truncated && !sighting->asleep && !spot->inside && thread->spot.inside &&
        (!spot->python || spot->site == thread->spot.site))
        return;

    if (sighting->tid == tracker->lead) {
        see_lead(tracker, thread, sighting, spot);
        follow_exit(tracker, thread, sighting, spot, in_own_code);
    } else if (!sighting->asleep && (spot->python || spot->numeric || in_own_code) &&
               !spot->inside) {
        tracker->helper_cpu_ns += sighting->ns;
    }
    if (spot->python && spot->inside && spot->inside != ACTIVITY_RENDEZVOUS && in_own_code)
        thread->peer_ns += sighting->ns;
    if (!thread->last.at_ns || spot->site != thread->spot.site)
        thread->arrived_ns = sighting->at_ns;
    if (!thread->last.at_ns || !sighting->asleep || sighting->switches != thread->last.switches)
        thread->ran_ns = sighting->at_ns;
    thread->last = *sighting;
    thread->spot = *spot;
    thread->spot.wait = thread->spot.own = thread->spot.code = NULL;
    thread->in_own_code = in_own_code;
}

int32_t tracker_wants_glances(const struct tracker *tracker)
{
    uint64_t older_ns = MIN(tracker->slept_ns[false], tracker->slept_ns[true]);
    bool mixed = older_ns && older_ns + MIXED_NS > tracker->counters.at_ns;
    return mixed && tracker->has_met_peers && tracker->vitals.still_ms < HOLD_MIN_MS ? tracker->lead
                                                                                     : 0;
}

void tracker_glance(struct tracker *tracker, uint64_t stack_pointer)
{
    uint64_t activity = index_get(&tracker->beds, stack_pointer);
    tracker->glances[activity] += activity != 0;
    tracker->glance_count += activity != 0;
}

static void forget_threads(struct tracker *tracker)
{
    ARRAY(uint64_t) gone = {0};
    INDEX_EACH (slot, &tracker->threads) {
        const struct thread *thread = slot->pointer;
        if (thread->last.at_ns + THREAD_UNSEEN_NS < tracker->counters.at_ns)
            *ARRAY_PUSH(&gone) = slot->key;
    }
    for (size_t i = 0; i < gone.count; i++) {
        free(index_find(&tracker->threads, gone.items[i]));
        index_remove(&tracker->threads, gone.items[i]);
    }
    free(gone.items);
}

/* Whether a scan, which finds every sleeper, has lately found this one. */
static bool is_present(const struct tracker *tracker, const struct thread *thread)
{
    return thread->last.at_ns + 3 * SECOND / 2 >= tracker->counters.at_ns;
}

int32_t tracker_lead(struct tracker *tracker)
{
    forget_threads(tracker);
    const struct thread *first = find_thread(tracker, tracker->pid), *best = first;
    bool first_drives = first && is_present(tracker, first) &&
                        (first->spot.inside || first->spot.activity == ACTIVITY_COMPUTE);
    if (!first_drives || tracker->lead != tracker->pid)
        INDEX_EACH (slot, &tracker->threads) {
            const struct thread *thread = slot->pointer;
            if (is_present(tracker, thread) && thread->peer_ns > (best ? best->peer_ns : 0))
                best = thread;
        }
    tracker->lead = best ? best->last.tid : tracker->pid;
    return tracker->lead;
}

static uint64_t rise(uint64_t after, uint64_t before)
{
    return after - MIN(before, after);
}

static double part_of(uint64_t after, uint64_t before, uint64_t whole)
{
    return (double)rise(after, before) / (double)whole;
}

/* Shares `time` out as the sightings were, or with none gives it to `fallback`. */
static void share_out(double time, const uint64_t seen_ns[ACTIVITIES], enum activity fallback,
                      double to[ACTIVITIES])
{
    uint64_t total_ns = 0;
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        total_ns += seen_ns[activity];
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        to[activity] =
            time * (total_ns ? (double)seen_ns[activity] / (double)total_ns : activity == fallback);
}

/* A lead that polls an asynchronous collective shows only its sleep. The library's thread tells. */
static bool has_collective_pending(const struct tracker *tracker)
{
    INDEX_EACH (slot, &tracker->threads) {
        const struct thread *thread = slot->pointer;
        if (thread->spot.activity == ACTIVITY_COLLECTIVE && !thread->spot.python &&
            is_present(tracker, thread) && thread->ran_ns <= tracker->counters.at_ns)
            return true;
    }
    return false;
}

static struct split split_time(const struct tracker *tracker, const struct counters *now)
{
    const struct counters *before = &tracker->counters;
    double cpu = fmin(part_of(now->cpu_ns, before->cpu_ns, tracker->span_ns), 1);
    struct split split = {
        .delay = fmin(part_of(now->delay_ns, before->delay_ns, tracker->span_ns), 1 - cpu)};
    /* The kernel counts a wait for a CPU only once it is over. */
    if (before->os_state == 'R' && now->sleeps == before->sleeps)
        split.delay = 1 - cpu;
    double running[ACTIVITIES], asleep[ACTIVITIES];
    const struct thread *lead = find_thread(tracker, tracker->lead);
    share_out(cpu, tracker->running_ns, lead && !lead->last.asleep ? lead->spot.activity : 0,
              running);
    share_out(1 - cpu - split.delay,
              tracker->glance_count >= GLANCES_MIN ? tracker->glances : tracker->asleep_ns,
              tracker->last_sleep, asleep);
    if (asleep[ACTIVITY_SLEEP] + asleep[ACTIVITY_LOCK] > 0.5 && has_collective_pending(tracker)) {
        asleep[ACTIVITY_COLLECTIVE] += asleep[ACTIVITY_SLEEP] + asleep[ACTIVITY_LOCK];
        asleep[ACTIVITY_SLEEP] = asleep[ACTIVITY_LOCK] = 0;
    }
    split.computed = running[ACTIVITY_COMPUTE] + running[ACTIVITY_PAUSE];
    for (enum activity activity = 0; activity < ACTIVITIES; activity++) {
        split.activities[activity] = running[activity] + asleep[activity];
        split.spans[activity] =
            asleep[activity] + (cpu > 0 ? running[activity] * (1 + split.delay / cpu) : 0);
        split.waited += activity_waits_on_peers(activity) ? split.spans[activity] : 0;
    }
    return split;
}

static enum activity main_activity(const struct split *split, char os_state)
{
    if (os_state == 'T' || os_state == 't')
        return ACTIVITY_STOPPED;
    enum activity most = ACTIVITY_COMPUTE;
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        if (split->spans[activity] > split->spans[most])
            most = activity;
    return most;
}

static void note_progress(struct tracker *tracker, const struct counters *now,
                          const struct split *split, struct tracker *const *workers,
                          size_t worker_count)
{
    const struct counters *before = &tracker->counters;
    enum activity activity = tracker->vitals.activity;
    double seconds = (double)tracker->span_ns / SECOND;
    bool helpers_work = part_of(tracker->helper_cpu_ns, 0, tracker->span_ns) >= HELPER_WORK_MIN;
    bool helpers_wake = false;
    for (size_t i = 0; i < worker_count; i++) {
        helpers_work |= workers[i]->work_ns > before->at_ns;
        helpers_wake |= workers[i]->progress_ns > before->at_ns;
    }
    bool woke = now->sleeps != before->sleeps || now->cpu_ns != before->cpu_ns;
    bool on_peers = activity_waits_on_peers(activity);
    bool helped = !on_peers && activity != ACTIVITY_GIL && activity != ACTIVITY_STOPPED;
    bool did_io = !on_peers && part_of(now->io_bytes, before->io_bytes, LEAD_IO_MIN) >= seconds;
    did_io |=
        helped && part_of(tracker->read_bytes + tracker->written_bytes, 0, RANK_IO_MIN) >= seconds;
    if (now->step != before->step || now->phase_changes != before->phase_changes || did_io ||
        (woke && tracker->blocked && tracker->progress_ns <= before->at_ns))
        tracker->progress_ns = now->at_ns;

    bool works = split->computed >= LEAD_WORK_MIN || split->delay >= STARVED_MIN;
    if ((works && !on_peers) || (helped && helpers_work) ||
        (activity == ACTIVITY_WORKER && helpers_wake))
        tracker->work_ns = now->at_ns;
    tracker->work_ns = MAX(tracker->work_ns, tracker->progress_ns);
    /* These waits wake on a timer, so that says nothing. */
    if (woke && helped && activity != ACTIVITY_WORKER)
        tracker->wake_ns = now->at_ns;
    tracker->wake_ns = MAX(tracker->wake_ns, tracker->work_ns);
}

static uint8_t percent(double part)
{
    return (uint8_t)lround(100 * fmin(fmax(part, 0), 1));
}

static enum share share_of(enum activity activity)
{
    if (activity_waits_on_peers(activity))
        return SHARE_PEERS;
    if (activity == ACTIVITY_COMPUTE || activity == ACTIVITY_PAUSE)
        return SHARE_COMPUTE;
    bool io =
        activity == ACTIVITY_IO || activity == ACTIVITY_NETWORK || activity == ACTIVITY_WORKER;
    return io ? SHARE_IO : SHARE_IDLE;
}

/* The rate holds between steps that take seconds, and is 0 once the next is long overdue. */
static double pace_steps(struct tracker *tracker, const struct counters *now)
{
    uint64_t steps = rise(now->step, tracker->counters.step);
    double seconds = part_of(now->at_ns, tracker->stepped_ns, SECOND);
    if (steps && tracker->stepped_ns) {
        double weight = tracker->step_rate > 0 ? fmin(seconds / SMOOTHING_S, 1) : 1;
        tracker->step_rate += weight * ((double)steps / seconds - tracker->step_rate);
    }
    if (steps)
        tracker->stepped_ns = now->at_ns;
    return steps || seconds * fmin(tracker->step_rate, 1) < SMOOTHING_S ? tracker->step_rate : 0;
}

static void smooth(struct tracker *tracker, const struct counters *now, const struct split *split)
{
    const struct counters *before = &tracker->counters;
    struct vitals *vitals = &tracker->vitals;
    double seconds = (double)tracker->span_ns / SECOND;
    tracker->age_s += seconds;
    double weight = fmin(seconds / fmin(tracker->age_s, SMOOTHING_S), 1);
    double shares[SHARES] = {[SHARE_CPU_WAIT] = split->delay};
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        shares[share_of(activity)] += split->activities[activity];
    for (enum share share = 0; share < SHARES; share++)
        vitals->shares[share] =
            percent(tracker->shares[share] += weight * (shares[share] - tracker->shares[share]));

    uint64_t periods = now->periods > before->periods ? now->periods - before->periods : 1;
    double throttled = part_of(now->throttled_periods, before->throttled_periods, periods);
    tracker->throttled += weight * (throttled - tracker->throttled);
    tracker->read_rate += weight * ((double)tracker->read_bytes / seconds - tracker->read_rate);
    tracker->write_rate +=
        weight * ((double)tracker->written_bytes / seconds - tracker->write_rate);
    vitals->throttled = percent(tracker->throttled);
    vitals->read_rate = (uint64_t)tracker->read_rate;
    vitals->write_rate = (uint64_t)tracker->write_rate;
    vitals->step_rate = pace_steps(tracker, now);
}

static void remember(struct tracker *tracker, struct second second)
{
    struct vitals *vitals = &tracker->vitals;
    const struct second *oldest = &tracker->history[VITALS_SECONDS - 1];
    if (oldest->in_loop) {
        tracker->usual_seconds = fmin(tracker->usual_seconds + 1, USUAL_SECONDS_MAX);
        tracker->usual_wait += (oldest->wait - tracker->usual_wait) / tracker->usual_seconds;
    }
    vitals->usual_wait = tracker->usual_seconds >= USUAL_SECONDS_MIN
                             ? percent(tracker->usual_wait / 100)
                             : VITALS_WAIT_UNKNOWN;
    memmove(tracker->history + 1, tracker->history, (VITALS_SECONDS - 1) * sizeof(second));
    tracker->history[0] = second;
    vitals->progressed = (vitals->progressed << 1 | second.progressed) & (BIT(VITALS_SECONDS) - 1);
    vitals->seconds = (uint8_t)MIN(vitals->seconds + 1, VITALS_SECONDS);
    unsigned messages = 0, pauses = 0, starved = 0;
    for (size_t i = 0; i < vitals->seconds; i++) {
        vitals->waits[i] = tracker->history[i].wait;
        messages += tracker->history[i].messages;
        pauses += tracker->history[i].pauses;
        starved += tracker->history[i].starved;
    }
    vitals->messages = percent(messages / 100.0 / vitals->seconds);
    vitals->starved = percent(starved / 100.0 / vitals->seconds);
    vitals->pauses = percent(pauses / 100.0 / vitals->seconds);
}

static void extend_history(struct tracker *tracker, const struct split *split)
{
    bool progressed = tracker->progress_ns > tracker->counters.at_ns;
    enum activity activity = tracker->vitals.activity;
    bool held_up =
        activity == ACTIVITY_RENDEZVOUS || (!progressed && activity_waits_on_peers(activity));

    double starved = split->delay - split->waited;
    for (enum activity peers = ACTIVITY_DEVICE; activity_waits_on_peers(peers); peers++)
        starved += split->activities[peers];
    struct second second = {
        .wait = (uint8_t)(percent(split->waited) | (held_up ? VITALS_HELD_UP : 0)),
        .messages = percent(split->spans[ACTIVITY_MESSAGE]),
        .pauses = percent(split->spans[ACTIVITY_PAUSE]),
        .starved = percent(starved),
        .progressed = progressed,
        .in_loop = progressed && !held_up && tracker->has_met_peers,
    };
    uint64_t count = MIN((tracker->span_ns + SECOND / 2) / SECOND, VITALS_SECONDS);
    for (uint64_t i = 0; i < MAX(count, 1); i++)
        remember(tracker, second);
}

struct focus {
    int32_t pid;
    const struct thread *thread;
    int weight;
};

/* An idle worker waits in its library's loop, outside the job's own code. */
static void focus_offer(struct focus *focus, const struct tracker *owner,
                        const struct thread *thread, bool sibling)
{
    if (!thread || !is_present(owner, thread))
        return;
    int weight = thread->last.stopped   ? 4
                 : !thread->in_own_code ? 0
                 : thread->spot.python  ? 3 - sibling
                                        : !sibling;
    if (weight > focus->weight ||
        (weight && weight == focus->weight && thread->arrived_ns > focus->thread->arrived_ns))
        *focus = (struct focus){owner->pid, thread, weight};
}

static void choose_focus(struct tracker *tracker, struct tracker *const *workers,
                         size_t worker_count)
{
    struct focus focus = {.pid = tracker->pid};
    if (tracker->vitals.activity == ACTIVITY_WORKER) {
        for (size_t i = 0; i < worker_count; i++)
            focus_offer(&focus, workers[i], find_thread(workers[i], workers[i]->lead), false);
        INDEX_EACH (slot, &tracker->threads)
            if (slot->key != (uint32_t)tracker->lead)
                focus_offer(&focus, tracker, slot->pointer, true);
    }
    tracker->vitals.lead = tracker->lead;
    tracker->vitals.pid = focus.pid;
    tracker->vitals.tid = focus.thread ? focus.thread->last.tid : tracker->lead;
}

static uint32_t milliseconds_since(uint64_t then_ns, uint64_t now_ns)
{
    return (uint32_t)MIN((now_ns - MIN(then_ns, now_ns)) / MILLISECOND, UINT32_MAX);
}

static void report_stall(struct tracker *tracker, uint64_t now_ns)
{
    struct vitals *vitals = &tracker->vitals;
    vitals->stalled_ms = milliseconds_since(tracker->progress_ns, now_ns);
    vitals->idle_ms = milliseconds_since(tracker->work_ns, now_ns);
    vitals->leaving_ns = tracker->last_seen.leaving_ns;
    vitals->still_ms = milliseconds_since(tracker->wake_ns, now_ns);
    const struct thread *lead = find_thread(tracker, tracker->lead);
    if (!lead)
        return;
    /* A lead that polls is now and then seen beside its sleep. */
    vitals->site = vitals->activity == tracker->last_sleep && tracker->last_sleep_site
                       ? tracker->last_sleep_site
                       : lead->spot.site;
    if (vitals->idle_ms >= (tracker->last_seen.leaving_ns ? HOLD_IN_EXIT_MIN_MS : HOLD_MIN_MS))
        tracker->hold = (struct ending){.leaving_ns = lead->last.wall_ns,
                                        .stack_id = lead->last.stack_id,
                                        .activity = vitals->activity,
                                        .idle_ms = vitals->idle_ms};
}

void tracker_update(struct tracker *tracker, const struct counters *now,
                    struct tracker *const *workers, size_t worker_count)
{
    const struct counters *before = &tracker->counters;
    if (before->tid == now->tid && now->at_ns > before->at_ns) {
        tracker->span_ns = now->at_ns - before->at_ns;
        tracker->read_bytes = MAX(rise(now->read_bytes, before->read_bytes),
                                  rise(now->paged_bytes, before->paged_bytes));
        tracker->written_bytes = rise(now->written_bytes, before->written_bytes);
        for (size_t i = 0; i < worker_count; i++) {
            tracker->read_bytes += workers[i]->read_bytes;
            tracker->written_bytes += workers[i]->written_bytes;
        }
        struct split split = split_time(tracker, now);
        tracker->vitals.known = true;
        tracker->vitals.activity = main_activity(&split, now->os_state);
        note_progress(tracker, now, &split, workers, worker_count);
        smooth(tracker, now, &split);
        extend_history(tracker, &split);
        choose_focus(tracker, workers, worker_count);
        report_stall(tracker, now->at_ns);
    } else if (before->tid) { /* Another thread has the lead, and its past is its own. */
        const struct thread *lead = find_thread(tracker, now->tid);
        tracker->progress_ns = tracker->work_ns = tracker->wake_ns =
            lead ? lead->arrived_ns : now->at_ns;
        tracker->last_seen.leaving_ns = 0;
    }
    tracker->counters = *now;
    tracker->helper_cpu_ns = tracker->glance_count = 0;
    memset(tracker->glances, 0, sizeof(tracker->glances));
    memset(tracker->running_ns, 0, sizeof(tracker->running_ns));
    memset(tracker->asleep_ns, 0, sizeof(tracker->asleep_ns));
}

const struct vitals *tracker_vitals(const struct tracker *tracker)
{
    return &tracker->vitals;
}

void tracker_ending(const struct tracker *tracker, uint64_t end_ns, struct ending *ending)
{
    uint64_t leaving_ns = tracker->last_seen.leaving_ns;
    bool held = tracker->hold.idle_ms && tracker->hold.leaving_ns + HOLD_BEFORE_EXIT_NS >=
                                             (leaving_ns ? leaving_ns : end_ns);
    const struct ending *from = held ? &tracker->hold : &tracker->last_seen;
    ending->leaving_ns = leaving_ns;
    ending->stack_id = from->stack_id;
    ending->activity = from->activity;
    ending->idle_ms = from->idle_ms;
}
