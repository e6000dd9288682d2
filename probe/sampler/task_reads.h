/* What a thread's own stack does not show: the tasks that its event loop awaits, and its endpoint.
 */
#pragma once

#include "metrics/dump/dump.h"
#include "probe/python/endpoint.h"
#include "probe/python/tasks.h"
#include "probe/stack/assembler.h"

#define SAMPLED_TASKS_MAX 128  /* With more tasks, a sample shows only the idle loop. */
#define DUMPED_TASKS_MAX 10000 /* In one process. */

struct task_thread {
    uint64_t ident, tid;
    bool idles;                /* It sleeps in its event loop. */
    struct python_stack stack; /* Its own. */

    struct task_path path;       /* If it idles. */
    struct python_stack awaited; /* The frames of that path. */
    struct endpoint_call call;
};

/* A blocking read. */
struct task_reads {
    struct blocking_read job;
    pid_t reader;
    struct interpreter interpreter;
    struct task_registry registry;
    size_t limit;
    bool for_dump;
    ARRAY(struct task_thread) threads;
    struct python_tasks tasks;
};

/* For a thread that sleeps in its event loop, the number of frames below its Python; else 0. */
size_t assembly_idle_loop_depth(const struct assembly *assembly);

struct task_reads *task_reads_new(const struct target *target, bool for_dump);
void task_reads_free(struct task_reads *reads);
void task_reads_add_thread(struct task_reads *reads, const struct thread_state *thread,
                           const struct capture *capture, bool idles);

/* Returns false if the read blocked, and `reads` is then no longer the caller's. */
bool task_reads_run(struct task_reads *reads, struct target *target);

/* Appends the stack's frames to those of `to`. */
void task_frames_name(struct target *target, const struct python_stack *stack,
                      struct dump_thread *to);

/* Gives the dump its tasks, and its threads their endpoints. */
void task_reads_add_to_dump(const struct task_reads *reads, struct target *target,
                            struct process_dump *dump);
