/*
 * Compares each sample's stack with the one that a whole capture of it gives, with nothing reused
 * from earlier samples. It is for tests, and for doubts about a new kind of job.
 */
#pragma once

#include "probe/sampler/aggregator.h"

#define REUSE_CHECK_VARIABLE "RANKSCOPE_CHECK_REUSE"

struct reuse_check {
    bool is_on;
    uint64_t checked, partial, differing;
};

/* The record must have been sent whole. `stack` is the id that it got with reuse. */
void reuse_check_sample(struct reuse_check *check, const struct aggregator *aggregator,
                        struct target *target, const struct sample_record *record, uint64_t stack);

/* `reused` is how many samples took the stack id of an earlier one. */
void reuse_check_log(const struct reuse_check *check, uint64_t reused);
