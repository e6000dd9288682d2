/*
 * A stretch of one host's telemetry that is lost. It travels in place of the batches that it stands
 * for, with a remnant of them: their processes, whose samples now count as lost.
 */
#pragma once

#include "metrics/batch.h"

/* These numbers are stored. */
enum gap_reason {
    GAP_NONE = 0,
    GAP_OVERFLOW = 1, /* The agent's spool or queue was full. */
    GAP_REJECTED = 2, /* The coordinator could never have stored the batch. */
    GAP_DAMAGED = 3,  /* Its file in the spool could not be read back. */
    GAP_CRASH = 4,    /* The agent died, with its open window. */
    GAP_SKIPPED = 5,  /* The coordinator saw numbers missing, and no record of why. */
    GAP_REASONS,
};

struct gap {
    enum gap_reason reason;
    uint64_t batches;         /* Those up to the number that it travels under. 0 after a crash. */
    uint64_t samples, events; /* On-CPU samples and events, if gap_is_counted. */
};

static inline bool gap_is_counted(const struct gap *gap)
{
    return gap->reason == GAP_OVERFLOW || gap->reason == GAP_REJECTED;
}

/* Counts a batch into the gap, and cuts it down to its remnant. */
void gap_swallow(struct gap *gap, struct batch *batch);

/* Adds a gap and its remnant to those that come just before them. */
void gap_join(struct gap *gap, struct batch *remnant, const struct gap *later,
              const struct batch *later_remnant);
