/* How often to scan: as often as a share of one CPU allows. It starts zeroed. */
#pragma once

#include "base/clock.h"

/* Scans come twice a second while that takes one part in this of a CPU, and else at least once. */
#define PACE_SHARE_LEAST 400

struct pace {
    uint64_t cost_ns; /* Of a typical scan. */
    uint64_t turns;
};

/*
 * Takes the cost of the last scan, and returns the time until the next, so that scans use one part
 * in `share` of a CPU. The times vary around their mean, so as not to fall in step with the job.
 */
uint64_t pace_next(struct pace *pace, uint64_t cost_ns, uint64_t share, uint64_t shortest_ns);
