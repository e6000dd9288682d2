/* When to scan a host's threads: as often as a share of one CPU allows. It starts zeroed. */
#pragma once

#include "base/clock.h"

struct scan_schedule {
    uint64_t scan_due_ns;      /* Of all threads. */
    uint64_t busy_scan_due_ns; /* Of the busy threads, under the proc sampler. */

    uint64_t cost_ns; /* Of a typical scan. */
    uint64_t turns, scanned_ns, early_until_ns, urgent_until_ns;
    double busy; /* CPUs that the job has lately used. */
};

/* A short run needs more scans for the same precision, so they are frequent for a while. */
void scan_schedule_restart(struct scan_schedule *schedule, uint64_t now_ns);

/* A rank may have a new sleep, so scans are frequent for as long as a verdict takes. */
void scan_schedule_hurry(struct scan_schedule *schedule, uint64_t now_ns);

/*
 * `sampled_ns` is the CPU time that the job has used since the last scan. `period_ns` lies between
 * two samples, of which one in `stride` is taken.
 */
void scan_schedule_next_scan(struct scan_schedule *schedule, uint64_t now_ns, uint64_t cost_ns,
                             uint64_t sampled_ns, uint64_t period_ns, uint32_t stride);
void scan_schedule_next_busy_scan(struct scan_schedule *schedule, uint64_t now_ns,
                                  uint64_t period_ns, uint32_t stride);
