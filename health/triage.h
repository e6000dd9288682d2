/* The order in which someone on call wants to see a job's ranks. */
#pragma once

#include "metrics/status.h"

/* Returns the job's ranks, worst first, and those that are alike by number. Free the array. */
const struct rank_status **triage(const struct job_status *job);
