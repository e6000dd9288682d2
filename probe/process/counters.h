/* A process's scheduler, I/O and throttling counters. None of these files takes its memory lock. */
#pragma once

#include "health/activity/tracker.h"
#include "probe/process/cgroup.h"

/*
 * Fills in those of thread `counters->tid` and of the process. Those of a thread that has not run
 * since are taken from `last`, and with `is_idle` so are the process's. Returns 0 or -errno.
 */
int counters_read(int32_t pid, const struct counters *last, bool is_idle, struct counters *counters,
                  struct buffer *text);

/* The cpu.stat of the nearest cgroup, this one or above, that limits CPU time; or NULL. Free it. */
char *counters_find_quota(const struct cgroup *cgroup, struct buffer *text);
void counters_read_quota(const char *path, struct counters *counters, struct buffer *text);
