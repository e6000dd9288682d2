#include "metrics/profile/sample_sums.h"

#include "base/intern.h"

#define AHEAD ((size_t)8)

static void add(struct amount *sum, struct amount amount)
{
    sum->count += amount.count;
    sum->us += amount.us;
}

struct stack_sum *sample_sums_add_stack(struct sample_sums *sums, uint64_t id, struct amount amount)
{
    size_t at = ARRAY_INTERN(&sums->stacks, &sums->stack_positions, id,
                             (struct stack_sum){.id = id, .lowest_rank = RANK_MAX});
    struct stack_sum *stack = &sums->stacks.items[at];
    add(&stack->amount, amount);
    return stack;
}

void sample_sums_add_rank(struct sample_sums *sums, int32_t rank, struct amount amount)
{
    size_t at = ARRAY_INTERN(&sums->ranks, &sums->rank_positions, (uint64_t)rank,
                             (struct rank_sum){.rank = rank});
    add(&sums->ranks.items[at].amount, amount);
}

/* There must be a free link. */
static uint32_t take_link(struct sample_sums *sums, struct range_link content)
{
    uint32_t taken = sums->free_link;
    sums->free_link = sums->links.items[taken - 1].lower;
    sums->links.items[taken - 1] = content;
    return taken;
}

static void merge_with_lower(struct sample_sums *sums, struct stack_sum *stack,
                             struct range_link *at)
{
    while (at->lower && sums->links.items[at->lower - 1].last + 1 >= at->first) {
        uint32_t merged = at->lower;
        struct range_link *lower = &sums->links.items[merged - 1];
        *at = (struct range_link){MIN(at->first, lower->first), at->last, lower->lower};
        lower->lower = sums->free_link;
        sums->free_link = merged;
        stack->range_count--;
    }
}

static void insert_range(struct sample_sums *sums, struct stack_sum *stack, struct rank_range range)
{
    if (!sums->free_link) {
        (void)ARRAY_PUSH(&sums->links);
        sums->free_link = (uint32_t)sums->links.count;
    }
    struct range_link *at = &stack->highest;
    while (at->first > range.last + 1 && at->lower)
        at = &sums->links.items[at->lower - 1];
    if (at->first > range.last + 1) {
        at->lower = take_link(sums, (struct range_link){range.first, range.last, 0});
        stack->range_count++;
    } else if (at->last + 1 < range.first) {
        *at = (struct range_link){range.first, range.last, take_link(sums, *at)};
        stack->range_count++;
    } else {
        at->last = MAX(at->last, range.last);
        if (range.first < at->first) {
            at->first = range.first;
            merge_with_lower(sums, stack, at);
        }
    }
}

void sample_sums_note_ranks(struct sample_sums *sums, struct stack_sum *stack,
                            struct rank_range range, bool widened)
{
    stack->lowest_rank = MIN(stack->lowest_rank, range.first);
    stack->widened |= widened;
    if (stack->widened) {
        stack->highest.last = MAX(stack->highest.last, range.last);
    } else if (!stack->range_count) {
        stack->highest = (struct range_link){range.first, range.last, 0};
        stack->range_count = 1;
    } else {
        insert_range(sums, stack, range);
        uint64_t ranges = stack->range_count;
        bool by_chance = ranges > SPARSE_RANGES_MAX && stack->amount.count < 2 * ranges &&
                         stack->highest.last - stack->lowest_rank >= SPARSE_SPAN_MIN;
        stack->widened = ranges > STACK_RANGES_MAX || by_chance;
    }
}

size_t sample_sums_ranges(const struct sample_sums *sums, const struct stack_sum *stack,
                          struct rank_range ranges[STACK_RANGES_MAX])
{
    if (stack->widened) {
        ranges[0] = (struct rank_range){stack->lowest_rank, stack->highest.last};
        return 1;
    }
    const struct range_link *at = &stack->highest;
    for (size_t i = stack->range_count; i--; at = i ? &sums->links.items[at->lower - 1] : at)
        ranges[i] = (struct rank_range){at->first, at->last};
    return stack->range_count;
}

static inline __attribute__((always_inline)) void prefetch_entry(const struct sample_sums *sums,
                                                                 uint64_t id)
{
    uint64_t position = index_get(&sums->stack_positions, id);
    if (position) {
        __builtin_prefetch(&sums->stacks.items[position - 1].amount);
        __builtin_prefetch(&sums->stacks.items[position - 1].widened);
    }
}

void sample_sums_prefetch(const struct sample_sums *sums, const uint64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        index_prefetch(&sums->stack_positions, ids[i]);
    for (size_t i = 0; i < count; i++)
        prefetch_entry(sums, ids[i]);
}

void sample_sums_add_rows(const struct sample_sums_row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + 2 * AHEAD < count)
            index_prefetch(&rows[i + 2 * AHEAD].sums->stack_positions, rows[i + 2 * AHEAD].id);
        if (i + AHEAD < count)
            prefetch_entry(rows[i + AHEAD].sums, rows[i + AHEAD].id);
        struct stack_sum *stack = sample_sums_add_stack(rows[i].sums, rows[i].id, rows[i].amount);
        if (rows[i].rank >= 0)
            sample_sums_note_ranks(rows[i].sums, stack,
                                   (struct rank_range){rows[i].rank, rows[i].rank}, false);
    }
}

void sample_sums_to_profile(const struct sample_sums *sums, const struct rankset *excluded,
                            struct profile *profile)
{
    bool in_samples = profile->type == PROFILE_CPU;
    index_reserve(&profile->stack_positions, sums->stacks.count);
    ARRAY_EACH (from, &sums->stacks) {
        uint64_t value = in_samples ? from->amount.count : from->amount.us;
        if (!value)
            continue;
        struct profile_stack *to = profile_stack(profile, from->id);
        to->value = value;
        struct rank_range ranges[STACK_RANGES_MAX];
        size_t count = sample_sums_ranges(sums, from, ranges);
        to->ranks = (struct rankset){{xmemdup(ranges, count * sizeof(*ranges)), count, count}};
        if (excluded->ranges.count)
            ranks_remove(&to->ranks, excluded);
        profile->widened |= from->widened;
        profile->total += value;
    }
    ARRAY_EACH (from, &sums->ranks) {
        uint64_t value = in_samples ? from->amount.count : from->amount.us;
        if (value && !rankset_has(excluded, from->rank))
            profile_rank(profile, from->rank)->value += value;
    }
}

void sample_sums_clear(struct sample_sums *sums)
{
    free(sums->links.items);
    free(sums->stacks.items);
    free(sums->ranks.items);
    index_free(&sums->stack_positions);
    index_free(&sums->rank_positions);
    *sums = (struct sample_sums){0};
}
