/* Jobs, ranks, agents and the coordinator's own costs and losses, in Prometheus's text format. */
#pragma once

#include "base/clock.h"
#include "metrics/export_tally.h"
#include "metrics/status.h"

#define GAUGES_LINGER_NS (600 * SECOND) /* How long a job that has ended stays, for alerts. */

/* Whether a job runs, may still run on a host that is out of reach, or has only just ended. */
bool gauges_cover(const struct job_status *job, uint64_t now_ns);

void gauges_write_status(const struct status *status, uint64_t now_ns, struct buffer *out);
void gauges_write_exports(const struct export_tally tallies[EXPORT_SIGNALS], struct buffer *out);
