/*
 * Captures a process's threads from outside, without stopping any. A capture of a thread that
 * stands still is kept only if the thread has not run in the meantime, and is otherwise retried.
 * A scanner is a blocking read, so if it blocks, its owner loses it and all its state.
 */
#pragma once

#include "probe/process/target.h"
#include "probe/python/running.h"
#include "probe/sampler/thread_source.h"

#define SCAN_ROUNDS_MAX 8
#define SCAN_BYTES_MAX (32 * MIB) /* Of stacks copied in one scan. The rest wait for the next. */

enum scan_result {
    SCAN_SKIPPED,   /* It is running, and was not asked for. */
    SCAN_UNCHANGED, /* It is where it was at its capture, for which `stack_id` stands. */
    SCAN_STILL,     /* Captured while it stood still. */
    SCAN_RUNNING,   /* Captured in motion: Python frames only, unless it has registers. */
    SCAN_LOST,
};

/* What each scan touches comes first, in few cache lines. */
struct scanned_thread {
    enum scan_result result;
    uint64_t python_state; /* 0 if it runs no Python. */

    /* For the owner. A thread with no stack id is captured even if it has not run. */
    uint64_t stack_id;
    uint64_t call; /* As in struct observation, when that stack was captured. */
    uint64_t counted_cpu_ns, counted_delay_ns;
    bool counting_delay;
    uint32_t sleep_row;     /* Of the open window, which its last scan added to; or 0. */
    uint64_t spin_stack_id; /* The wait that it spins in. It is reset when Python moves on. */

    /* For the scanner. */
    bool holds_capture;
    uint64_t captured_switches, scan, busy_cpu_ns, busy_until_ns;
    uint64_t sleep_site; /* Of a thread with no Python: a hash of its captured registers. */
    unsigned returns;    /* To that site, since the capture. */
    uint64_t python_hash, python_since_ns; /* Where it was running, and since when. */
    uint64_t spin_checked_ns;
    pid_t inner_tid;

    struct thread_view view;
    struct capture capture; /* Until scanner_release_captures. */
    struct buffer stack, kernel_names;
    struct python_stack python;
};

enum scan_mode {
    SCAN_BUSY,     /* Only those in `busy` that run with `period_ns` of uncounted CPU time. */
    SCAN_SLEEPERS, /* Threads that are asleep or stopped. */
    SCAN_PROFILE,  /* Sleepers, and running threads with uncounted CPU time. */
    SCAN_OFF_CPU,  /* Sleepers, and threads that wait for a CPU. */
    SCAN_ALL,
};

struct scanner {
    struct blocking_read job;
    uint64_t period_ns; /* Between two samples. The owner sets it for SCAN_BUSY and SCAN_PROFILE. */

    enum scan_mode mode;
    pid_t reader;
    struct interpreter interpreter;

    int error;              /* Of the last scan. */
    uint64_t listed_ns;     /* When the last scan listed the threads. */
    unsigned idle_scans;    /* In a row that found no thread to have run, and so made no listing. */
    uint64_t idle_since_ns; /* With `idle_scans`, no thread has run since then. */
    uint64_t stack_start;   /* By the last listing, or 0. It changes with an exec. */
    struct index threads;   /* Of struct scanned_thread, by tid. */
    ARRAY(struct scanned_thread *) busy; /* Python threads that had CPU time lately. */

    struct thread_source *source;
    struct python_threads python_threads;
    bool python_threads_fresh, has_subinterpreters;
    struct stack_history stack_history;
    uint64_t scans;
    bool all_asleep; /* In the last scan for a profile. */
    uint64_t cpu_ns; /* Of the process before the last listing, or 0. */
    size_t listed_count;
    pid_t first_listed;
    size_t bytes;
};

/* With no loader, or if that fails, it reads /proc. */
struct scanner *scanner_new(struct loader *loader, pid_t pid);
void scanner_free(struct scanner *scanner);

/* Returns the blocking read that scans the target in this mode. */
struct blocking_read *scanner_prepare(struct scanner *scanner, const struct target *target,
                                      enum scan_mode mode);
void scanner_release_captures(struct scanner *scanner);

/* Prefetches the threads' entries, which drop out of the CPU's caches between scans. */
void scanner_prefetch(const struct scanner *scanner);

/* The entry for a thread, which a scan removes if the thread has gone. */
struct scanned_thread *scanner_thread(struct scanner *scanner, pid_t tid);
