/* What one host saw in one closed window. A batch is complete in itself, and never changes. */
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "metrics/collectives/log.h"
#include "metrics/devices/devices.h"
#include "metrics/markers/event.h"
#include "metrics/process.h"
#include "metrics/profile/dictionary.h"
#include "metrics/series/series.h"
#include "metrics/status/rank_error.h"

#define THREAD_NAME_SIZE 48 /* The kernel's 15 bytes, even if each becomes a replacement mark. */
#define PHASE_NAME_SIZE 128

/* These numbers are stored. */
enum origin {
    ORIGIN_CPU = 0,
    ORIGIN_OFF_CPU = 1, /* Asleep, stopped, or waiting for a CPU. */
    ORIGINS,
};

/* The step and the phases that a process last reported through the client. */
struct position {
    bool has_step;
    uint64_t step;
    uint64_t step_collectives;   /* In a step that is derived from them, or 0. It is not sent. */
    uint64_t phase_changes;      /* Of all its threads. It is not sent. */
    char phase[PHASE_NAME_SIZE]; /* Its open phases, joined by " / "; or empty. */
};

/* Every process that has a sample, series or event in the batch, or whose record changed. */
struct batch_process {
    struct process process;
    uint64_t lost_samples; /* In this window: due, but not captured or not readable. */
    struct position position;
    struct collective_log *last_collectives; /* Of a rank that has ended: a reference, or NULL. */
    struct rank_error error; /* Of a rank that has just ended, or that is newly held up by it. */
};

struct batch_thread {
    uint64_t process_id;
    int32_t tid;
    char name[THREAD_NAME_SIZE];
    char phase[PHASE_NAME_SIZE]; /* Its open phases, joined by " / "; or empty. */
};

struct sample {
    uint32_t thread; /* A position in `threads`. */
    enum origin origin;
    uint64_t stack_id;
    uint64_t count; /* Captures. */
    uint64_t ns;    /* The time that they stand for. */
};

/* On the host's monotonic clock, which all its agents share and which is never set. */
struct batch_uptime {
    uint64_t agent_ns; /* When the agent started. */
    uint64_t start_ns, end_ns;
};

struct batch {
    uint64_t start_ns, end_ns;  /* On the host's wall clock. */
    uint64_t period_ns;         /* Between two on-CPU samples. */
    struct batch_uptime uptime; /* Set by the sender. All 0 from an agent that is too old. */
    ARRAY(struct batch_process) processes;
    ARRAY(struct batch_thread) threads;
    ARRAY(struct sample) samples;
    ARRAY(struct series) series;
    ARRAY(struct event) events;
    struct dictionary dictionary; /* Every stack; after decoding, only those asked for. */
    struct host_devices devices;  /* Only on a change, and once a minute. */

    /* Only after batch_view. */
    struct pool pool;                            /* Holds what series and events point to. */
    struct buffer packed_samples, packed_series; /* As received, which is how they are stored. */
    size_t first_packed_series;                  /* Those before it are a daemon's own. */
};

/* Frees a batch made with NEW. */
void batch_free(struct batch *batch);

/* About how much memory it holds after batch_view. */
size_t batch_memory_bytes(const struct batch *batch);
