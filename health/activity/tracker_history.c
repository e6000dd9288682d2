/* The health that spans several updates: smoothed shares and rates, and each recent second. */
#include "health/activity/tracker_state.h"

#include <math.h>
#include <string.h>

#define SMOOTHING_S 3.0
#define USUAL_SLEEP_S 120.0
#define USUAL_SECONDS_MIN 8
#define USUAL_SECONDS_MAX 900
#define SLEEP_SHARE_MIN 0.07 /* A rank that sleeps less is no straggler because of it. */
#define MORE_SLEEP_FACTOR 1.25
#define MORE_SLEEP_SHARE 0.03
#define MORE_WAIT_SECONDS 6
#define MORE_WAIT_POINTS 5.0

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

static bool steps_were_redefined(const struct tracker *tracker, const struct counters *now)
{
    return now->step_collectives != tracker->counters.step_collectives;
}

/* The rate holds between steps that take seconds, and is 0 once the next is long overdue. */
static double update_step_rate(struct tracker *tracker, const struct counters *now)
{
    if (steps_were_redefined(tracker, now)) {
        tracker->stepped_ns = 0;
        return tracker->step_rate = 0;
    }
    uint64_t steps = increase(now->step, tracker->counters.step);
    double seconds = part_of(now->at_ns, tracker->stepped_ns, SECOND);
    if (steps && tracker->stepped_ns) {
        double weight = tracker->step_rate > 0 ? fmin(seconds / SMOOTHING_S, 1) : 1;
        tracker->step_rate += weight * ((double)steps / seconds - tracker->step_rate);
    }
    if (steps)
        tracker->stepped_ns = now->at_ns;
    return steps || seconds * fmin(tracker->step_rate, 1) < SMOOTHING_S ? tracker->step_rate : 0;
}

void tracker_smooth(struct tracker *tracker, const struct counters *now,
                    const struct time_split *split)
{
    const struct counters *before = &tracker->counters;
    struct rank_health *health = &tracker->health;
    double seconds = (double)tracker->span_ns / SECOND;
    tracker->age_s += seconds;
    double weight = fmin(seconds / fmin(tracker->age_s, SMOOTHING_S), 1);
    double shares[SHARES] = {[SHARE_CPU_WAIT] = split->delay};
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        shares[share_of(activity)] += split->activities[activity];
    for (enum share share = 0; share < SHARES; share++)
        health->shares[share] =
            percent(tracker->shares[share] += weight * (shares[share] - tracker->shares[share]));
    tracker->slept_alone += weight * (split->slept_alone - tracker->slept_alone);
    tracker->usual_slept_alone += fmin(seconds / fmin(tracker->age_s, USUAL_SLEEP_S), 1) *
                                  (split->slept_alone - tracker->usual_slept_alone);

    uint64_t periods = now->periods > before->periods ? now->periods - before->periods : 1;
    double throttled = part_of(now->throttled_periods, before->throttled_periods, periods);
    tracker->throttled += weight * (throttled - tracker->throttled);
    tracker->read_rate += weight * ((double)tracker->read_bytes / seconds - tracker->read_rate);
    tracker->write_rate +=
        weight * ((double)tracker->written_bytes / seconds - tracker->write_rate);
    health->throttled = percent(tracker->throttled);
    health->read_rate = (uint64_t)tracker->read_rate;
    health->write_rate = (uint64_t)tracker->write_rate;
    health->step_rate = update_step_rate(tracker, now);
}

static void push_second(struct tracker *tracker, struct history_second second)
{
    struct rank_health *health = &tracker->health;
    const struct history_second *oldest = &tracker->history[HEALTH_SECONDS - 1];
    if (oldest->in_loop) {
        tracker->usual_seconds = fmin(tracker->usual_seconds + 1, USUAL_SECONDS_MAX);
        tracker->usual_wait += (oldest->wait - tracker->usual_wait) / tracker->usual_seconds;
    }
    health->usual_wait = tracker->usual_seconds >= USUAL_SECONDS_MIN
                             ? percent(tracker->usual_wait / 100)
                             : HEALTH_WAIT_UNKNOWN;
    memmove(tracker->history + 1, tracker->history, (HEALTH_SECONDS - 1) * sizeof(second));
    tracker->history[0] = second;
    health->progressed = (health->progressed << 1 | second.progressed) & (BIT(HEALTH_SECONDS) - 1);
    health->seconds = (uint8_t)MIN(health->seconds + 1, HEALTH_SECONDS);
    unsigned messages = 0, pauses = 0, starved = 0, device = 0;
    uint8_t gap = health->pause_gap = 0;
    for (size_t i = 0; i < health->seconds; i++) {
        gap = tracker->history[i].paused ? 0 : gap + 1;
        health->pause_gap = MAX(health->pause_gap, gap);
        health->waits[i] = tracker->history[i].wait;
        messages += tracker->history[i].messages;
        pauses += tracker->history[i].pauses;
        starved += tracker->history[i].starved;
        device += tracker->history[i].device;
    }
    health->messages = percent(messages / 100.0 / health->seconds);
    health->starved = percent(starved / 100.0 / health->seconds);
    health->device = percent(device / 100.0 / health->seconds);
    health->pauses = percent(pauses / 100.0 / health->seconds);
}

void tracker_extend_history(struct tracker *tracker, const struct time_split *split)
{
    bool progressed = tracker->progress_ns > tracker->counters.at_ns;
    enum activity activity = tracker->health.activity;
    bool held_up =
        activity == ACTIVITY_RENDEZVOUS || (!progressed && activity_waits_on_peers(activity));

    double starved = split->delay - split->waited;
    for (enum activity peers = ACTIVITY_DEVICE; activity_waits_on_peers(peers); peers++)
        starved += split->activities[peers];
    struct history_second second = {
        .wait = (uint8_t)(percent(split->waited) | (held_up ? HEALTH_HELD_UP : 0)),
        .messages = percent(split->spans[ACTIVITY_MESSAGE]),
        .pauses = percent(split->spans[ACTIVITY_PAUSE]),
        .starved = percent(starved),
        .device = percent(split->spans[ACTIVITY_DEVICE]),
        .progressed = progressed,
        .paused = split->spans[ACTIVITY_PAUSE] > 0 && tracker->has_met_peers && !tracker->imported,
        .in_loop = progressed && !held_up && tracker->has_met_peers,
    };
    uint64_t count = MIN((tracker->span_ns + SECOND / 2) / SECOND, HEALTH_SECONDS);
    for (uint64_t i = 0; i < MAX(count, 1); i++)
        push_second(tracker, second);
}

static bool sleeps_more(const struct tracker *tracker)
{
    return tracker_wants_sp_polls(tracker) &&
           tracker->slept_alone > MORE_SLEEP_FACTOR * tracker->usual_slept_alone + MORE_SLEEP_SHARE;
}

/* In points of its time. Seconds without progress add nothing, since a dump explains a hang. */
static double rise_in_wait(const struct tracker *tracker)
{
    if (tracker->usual_seconds < USUAL_SECONDS_MIN)
        return 0;
    double sum = 0;
    for (int i = 0; i < MORE_WAIT_SECONDS; i++)
        sum += tracker->history[i].in_loop ? tracker->history[i].wait - tracker->usual_wait : 0;
    return sum / MORE_WAIT_SECONDS;
}

/* A rank that mostly sleeps anyway hardly changes its shares, so only its peers show the change. */
bool trackers_want_scans(struct tracker *const *ranks, size_t count)
{
    double mean_rise = 0;
    bool any_sleeps = false;
    for (size_t i = 0; i < count; i++) {
        bool sleeps = ranks[i]->slept_alone >= SLEEP_SHARE_MIN;
        if (sleeps && sleeps_more(ranks[i]))
            return true;
        any_sleeps |= sleeps;
        mean_rise += rise_in_wait(ranks[i]) / (double)count;
    }
    return any_sleeps && mean_rise >= MORE_WAIT_POINTS;
}

void tracker_follow_pace(struct tracker *tracker, const struct counters *now,
                         const struct time_split *split)
{
    static const enum step_part parts[ACTIVITIES] = {[ACTIVITY_COMPUTE] = PART_COMPUTE,
                                                     [ACTIVITY_SLEEP] = PART_IDLE,
                                                     [ACTIVITY_LOCK] = PART_IDLE,
                                                     [ACTIVITY_NETWORK] = PART_IO,
                                                     [ACTIVITY_IO] = PART_IO,
                                                     [ACTIVITY_GIL] = PART_IDLE,
                                                     [ACTIVITY_WORKER] = PART_LOADER,
                                                     [ACTIVITY_PAUSE] = PART_PAUSE,
                                                     [ACTIVITY_DEVICE] = PART_DEVICE,
                                                     [ACTIVITY_MESSAGE] = PART_PEERS,
                                                     [ACTIVITY_COLLECTIVE] = PART_PEERS,
                                                     [ACTIVITY_RENDEZVOUS] = PART_PEERS,
                                                     [ACTIVITY_STOPPED] = PART_IDLE};
    const struct counters *before = &tracker->counters;
    struct rank_health *health = &tracker->health;
    bool starting = tracker->import_lead_ns > 0 || health->activity == ACTIVITY_RENDEZVOUS;
    struct rhythm_interval interval = {tracker->span_ns,
                                       increase(now->step, before->step),
                                       increase(now->sleeps, before->sleeps),
                                       {[PART_CPU_WAIT] = split->delay},
                                       starting,
                                       steps_were_redefined(tracker, now)};
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        interval.parts[parts[activity]] += split->activities[activity];
    rhythm_update(tracker->rhythm, &interval, &health->pace);

    /* `idle_ms` is still that of the last update. */
    if (tracker->work_ns > before->at_ns) {
        if (tracker->pause_counts)
            health->pace.longest_pause_ms = MAX(health->pace.longest_pause_ms, health->idle_ms);
        tracker->pause_counts = true;
    }
    tracker->pause_counts &=
        health->activity != ACTIVITY_RENDEZVOUS && health->activity != ACTIVITY_STOPPED;
}
