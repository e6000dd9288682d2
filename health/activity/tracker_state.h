/* What the tracker's files share. */
#pragma once

#include "base/clock.h"
#include "base/index.h"
#include "base/memory.h"
#include "health/activity/rhythm.h"
#include "health/activity/tracker.h"

struct tracked_thread {
    struct observation last;
    struct stack_class sampled;     /* What its last stack alone shows. With no frames. */
    struct stack_class stack_class; /* That, after tracker_resolve_gpu. */
    bool in_own_code;
    uint64_t arrived_ns; /* At this site. */
    uint64_t ran_ns;
    uint64_t peer_ns; /* All its time in waits on peers. */

    bool serves;               /* It has been seen in an actor's dispatcher. */
    uint64_t call, in_call_ns; /* The last call that it was seen to handle, and when. */

    uint64_t began_ns; /* Of its wait, if that was recognised late. Else its last sample's time. */
    uint32_t driver_call;
    uint64_t driver_since_ns;
    bool is_autograd;
    int32_t autograd_tid; /* The autograd thread that runs Python for it now, or 0. */
};

/* Where the training thread's time went between two updates, as fractions. */
struct time_split {
    double activities[ACTIVITIES], delay;
    double spans[ACTIVITIES]; /* With the wait for a CPU counted under what it then ran. */
    double computed;          /* On a CPU, outside any wait. */
    double waited;            /* The spans of waits on peers. */
    double slept_alone;       /* Asleep on anything but peers. */
};

struct history_second {
    uint8_t wait, messages, pauses, starved, device;
    bool progressed;
    bool paused;  /* It collected garbage or compiled, and start-up was over. */
    bool in_loop; /* It made progress, and start-up was over. */
};

struct tracker {
    int32_t pid, training_tid;
    struct index threads;
    struct counters counters; /* At the last update. */
    struct rank_health health;
    uint64_t progress_ns, work_ns, wake_ns;

    /* Since the last update. */
    uint64_t running_ns[ACTIVITIES], asleep_ns[ACTIVITIES], helper_cpu_ns;
    uint64_t span_ns, read_bytes, written_bytes; /* Between the last two updates. */

    uint64_t sp_polls[ACTIVITIES], sp_poll_count;
    double slept_alone, usual_slept_alone; /* Over the last few seconds, and the last minutes. */
    struct index sleep_sites;              /* From a sleeping stack pointer to its activity. */
    uint64_t slept_ns[2]; /* When it last slept: [0] on anything but peers, [1] on peers. */
    uint64_t stepped_ns;

    enum activity last_sleep;
    uint32_t last_sleep_site;
    bool blocked;           /* In a call that only returns once what it waits for has happened. */
    bool offloads;          /* As in struct stack_class, in any sample so far. */
    bool messages_in_calls; /* It is an actor, and its endpoints wait for messages too. */
    bool has_met_peers, has_own_code, uses_gpu;

    double shares[SHARES], read_rate, write_rate, step_rate, throttled, age_s;
    struct history_second history[HEALTH_SECONDS];
    double usual_wait, usual_seconds;
    struct rhythm *rhythm;
    int64_t import_lead_ns; /* Since the last update: its time in imports, less its other time. */
    bool imported;          /* Since then. */
    bool pause_counts;      /* The current pause is neither the rendezvous nor a stop. */

    struct exit_info last_seen,
        last_stall; /* In `last_stall`, `leaving_ns` is when the thread was last seen stalled. */
};

static inline struct tracked_thread *find_thread(const struct tracker *tracker, int32_t tid)
{
    return index_find(&tracker->threads, (uint32_t)tid);
}

/* Scans find every sleeping thread, so one that they miss for long has exited. */
static inline bool was_seen_recently(const struct tracker *tracker,
                                     const struct tracked_thread *thread)
{
    return thread->last.at_ns + 3 * SECOND / 2 >= tracker->counters.at_ns;
}

static inline uint64_t increase(uint64_t after, uint64_t before)
{
    return after - MIN(before, after);
}

static inline double part_of(uint64_t after, uint64_t before, uint64_t whole)
{
    return (double)increase(after, before) / (double)whole;
}

/* Corrects a sample's class by how long a driver call has lasted, and by the autograd threads. */
struct stack_class tracker_resolve_gpu(struct tracker *tracker, struct tracked_thread *thread,
                                       const struct observation *observation,
                                       const struct stack_class *stack_class);

/* Takes in a sample of an actor's thread. Each new call is progress. */
void tracker_see_actor(struct tracker *tracker, struct tracked_thread *thread,
                       const struct observation *observation,
                       const struct stack_class *stack_class);

/* The thread by which a process of actors is judged. Other processes keep `usual_tid`. */
int32_t tracker_choose_actor_thread(const struct tracker *tracker, int32_t usual_tid);
void tracker_report_actor(struct tracker *tracker);

/* The steps of an update, in order. The counters of the last one are still in the tracker. */
struct time_split tracker_split_time(const struct tracker *tracker, const struct counters *now);
enum activity tracker_main_activity(const struct time_split *split, char os_state);
void tracker_note_progress(struct tracker *tracker, const struct counters *now,
                           const struct time_split *split, struct tracker *const *workers,
                           size_t worker_count);
void tracker_backdate_wait(struct tracker *tracker); /* What passed for work was its start. */
void tracker_smooth(struct tracker *tracker, const struct counters *now,
                    const struct time_split *split);
void tracker_extend_history(struct tracker *tracker, const struct time_split *split);
void tracker_follow_pace(struct tracker *tracker, const struct counters *now,
                         const struct time_split *split);
