/*
 * Keeps sampling within a share of one CPU, by taking one sample in `stride`. Time that was
 * not used is saved up for a while, so that a burst such as indexing a library changes nothing.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>

#define BUDGET_SAVINGS_NS (10 * SECOND) /* How long the allowance is saved up for. */

struct cpu_budget {
    double share;
    uint32_t stride, stride_max; /* One sample in `stride` is taken, and stands for that many. */
    double savings_ns;
    uint64_t checked_ns, spent_ns;
};

/* The share that a host gets unless its user names one. */
double cpu_budget_default(uint32_t hz, uint32_t cores);

struct cpu_budget cpu_budget_of(double share, uint32_t stride_max, uint64_t now_ns,
                                uint64_t spent_ns);

/* Takes the CPU time spent so far, and sets the stride. */
void cpu_budget_check(struct cpu_budget *budget, uint64_t now_ns, uint64_t spent_ns);
