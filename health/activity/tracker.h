/*
 * Computes one process's health from samples of its threads and from its counters.
 *
 * The health is that of the training thread: the main thread, unless another has spent longer
 * waiting on peers. The kernel's counters give exactly how long that thread ran, slept and waited
 * for a CPU, and the samples show on what.
 */
#pragma once

#include "health/activity/waits.h"

#define TRACKER_THREADS_MAX 8192 /* In one process. Others are not followed. */

#define AUTOGRAD_THREAD_PREFIX "pt_autograd_"

/* One sample of one thread. */
struct observation {
    int32_t tid;
    bool asleep;
    bool uninterruptible, stopped;
    uint64_t stack_id;
    uint64_t switches; /* Differs whenever the thread has run. */
    uint64_t ns;       /* The time that it stands for. */
    uint64_t stack_pointer;
    uint64_t at_ns, wall_ns;
    uint64_t call;     /* Of a sleeping actor: the id of the call that it handles, or 0. */
    uint64_t began_ns; /* If it is known to have had this stack since before `at_ns`; or 0. */
    bool autograd;     /* It has the name of one of PyTorch's autograd threads. */
};

/* Totals, at one moment. */
struct counters {
    uint64_t at_ns;
    int32_t tid; /* The training thread. The next five fields are its own. */
    char os_state;
    uint64_t cpu_ns, delay_ns, sleeps, io_bytes;

    uint64_t read_bytes, written_bytes; /* Of the whole process. */
    uint64_t paged_bytes; /* Read from storage, which is all that shows of a mapped file. */
    uint64_t periods, throttled_periods; /* Of its cgroup. */
    uint64_t step, phase_changes;
    uint64_t step_collectives; /* When it changes, `step` begins to count something else. */
};

struct tracker;

struct tracker *tracker_new(int32_t pid, uint64_t now_ns);
void tracker_free(struct tracker *tracker);

/* Whether the thread is unchanged since its last sample, so that tracker_see needs no class. */
bool tracker_remembers(const struct tracker *tracker, const struct observation *observation);
void tracker_see(struct tracker *tracker, const struct observation *observation,
                 const struct stack_class *stack_class);

/*
 * Scans are too rare to split the training thread's sleep between peers and other waits. While it
 * sleeps on both, this returns its id, and otherwise 0. Polling its stack pointer is enough to tell
 * the waits apart.
 */
int32_t tracker_wants_sp_polls(const struct tracker *tracker);
void tracker_sp_poll(struct tracker *tracker, uint64_t stack_pointer);

/*
 * Whether one of a host's ranks may have a new sleep, which only scans can place at its line.
 * Either it has begun to sleep more, and not on its peers, or the ranks have begun to wait more for
 * theirs.
 */
bool trackers_want_scans(struct tracker *const *ranks, size_t count);

/* Chooses the thread whose counters the next update needs. */
int32_t tracker_choose_training_thread(struct tracker *tracker);

/* About once a second. A rank's workers are updated first, and then passed here. */
void tracker_update(struct tracker *tracker, const struct counters *now,
                    struct tracker *const *workers, size_t worker_count);

const struct rank_health *tracker_health(const struct tracker *tracker);

/* Fills in all but `oom_killed`, for a process that ended at `end_ns` on the wall clock. */
void tracker_exit_info(const struct tracker *tracker, uint64_t end_ns, struct exit_info *exit_info);
