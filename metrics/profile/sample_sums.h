/*
 * Samples summed over time, once by stack and once by rank.
 *
 * Among thousands of ranks, the list of ranks that happened to be sampled in a rare stack is noise,
 * and would be larger than the profile. So a stack keeps its exact ranks up to STACK_RANGES_MAX
 * ranges, and is then widened: it keeps only the lowest and the highest rank. Add ranks in rising
 * order to stay exact for as long as possible.
 */
#pragma once

#include "metrics/profile/profile.h"

#define STACK_RANGES_MAX 32

/* A stack is widened sooner if its ranks lie this far apart and have about one sample each. */
#define SPARSE_RANGES_MAX 7
#define SPARSE_SPAN_MIN 1024

struct amount {
    uint64_t count, us; /* Sums wrap around, so adding a negated amount subtracts it. */
};

/* A stack's ranges are a list from the highest down, so a rising rank touches only its head. */
struct range_link {
    int32_t first, last;
    uint32_t lower; /* A position in the sums' `links` plus one, or 0. */
};

struct stack_sum {
    uint64_t id;
    struct amount amount;
    struct range_link highest;
    int32_t lowest_rank;
    uint32_t range_count;
    bool widened; /* If so, only `lowest_rank` and `highest.last` are known. */
};

struct rank_sum {
    int32_t rank;
    struct amount amount;
};

/* It starts zeroed. */
struct sample_sums {
    ARRAY(struct stack_sum) stacks;
    ARRAY(struct rank_sum) ranks;
    ARRAY(struct range_link) links;
    uint32_t free_link;                           /* Heads a list of unused links. */
    struct index stack_positions, rank_positions; /* To a position plus one. */
};

/* Adds to a stack's entry and returns it. The pointer lasts until the next addition. */
struct stack_sum *sample_sums_add_stack(struct sample_sums *sums, uint64_t id,
                                        struct amount amount);
void sample_sums_add_rank(struct sample_sums *sums, int32_t rank, struct amount amount);

/* Prefetches the entries of stacks that are about to be added. */
void sample_sums_prefetch(const struct sample_sums *sums, const uint64_t *ids, size_t count);

struct sample_sums_row {
    struct sample_sums *sums;
    uint64_t id;
    struct amount amount;
    int32_t rank; /* The rank that had the stack, or -1 to record none. */
};

/* Adds many stacks, faster than one by one, since it prefetches their entries. */
void sample_sums_add_rows(const struct sample_sums_row *rows, size_t count);

/* Records that the ranks in `range` had the stack: all of them, or if `widened` only some. */
void sample_sums_note_ranks(struct sample_sums *sums, struct stack_sum *stack,
                            struct rank_range range, bool widened);

/* Fills `ranges` in rising order, and returns their number. A widened stack has one. */
size_t sample_sums_ranges(const struct sample_sums *sums, const struct stack_sum *stack,
                          struct rank_range ranges[STACK_RANGES_MAX]);

/* Adds the sums to a profile that has no stacks yet, in its unit and less the `excluded` ranks. */
void sample_sums_to_profile(const struct sample_sums *sums, const struct rankset *excluded,
                            struct profile *profile);

void sample_sums_clear(struct sample_sums *sums);
