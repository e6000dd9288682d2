#include "base/rankset.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

/* The position of the first range that ends at or after `rank`. */
static size_t seek(const struct rankset *set, int32_t rank)
{
    size_t low = 0, high = set->ranges.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->ranges.items[middle].last < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void rankset_add_range(struct rankset *set, int32_t first, int32_t last)
{
    /* Ranks mostly come in rising order. */
    struct rank_range *top = set->ranges.count ? &set->ranges.items[set->ranges.count - 1] : NULL;
    if (top && first >= top->first && first <= top->last + 1) {
        top->last = MAX(top->last, last);
        return;
    }
    if (!top || first > top->last) {
        *ARRAY_PUSH(&set->ranges) = (struct rank_range){first, last};
        return;
    }
    size_t from = seek(set, first - 1), to = from, count = set->ranges.count;
    for (; to < count && set->ranges.items[to].first <= last + 1; to++) {
        first = MIN(first, set->ranges.items[to].first);
        last = MAX(last, set->ranges.items[to].last);
    }
    if (to == from)
        (void)ARRAY_PUSH(&set->ranges);
    struct rank_range *ranges = set->ranges.items;
    if (to != from + 1)
        memmove(ranges + from + 1, ranges + to, (count - to) * sizeof(*ranges));
    ranges[from] = (struct rank_range){first, last};
    set->ranges.count = from + 1 + count - to;
}

void rankset_add(struct rankset *set, int32_t rank)
{
    rankset_add_range(set, rank, rank);
}

void rankset_add_all(struct rankset *set, const struct rankset *other)
{
    if (!set->ranges.items && other->ranges.count)
        ARRAY_RESERVE(&set->ranges, other->ranges.count);
    ARRAY_EACH (range, &other->ranges)
        rankset_add_range(set, range->first, range->last);
}

void rankset_add_within(struct rankset *set, struct rank_range range, const struct rankset *filter)
{
    if (range.first > range.last)
        return;
    if (!filter) {
        rankset_add_range(set, range.first, range.last);
        return;
    }
    const struct rank_range *ranges = filter->ranges.items;
    for (size_t i = seek(filter, range.first);
         i < filter->ranges.count && ranges[i].first <= range.last; i++)
        rankset_add_range(set, MAX(range.first, ranges[i].first), MIN(range.last, ranges[i].last));
}

bool rankset_has(const struct rankset *set, int32_t rank)
{
    size_t at = seek(set, rank);
    return at < set->ranges.count && set->ranges.items[at].first <= rank;
}

size_t rankset_count(const struct rankset *set)
{
    size_t count = 0;
    ARRAY_EACH (range, &set->ranges)
        count += (size_t)(range->last - range->first) + 1;
    return count;
}

bool rankset_equal(const struct rankset *a, const struct rankset *b)
{
    size_t size = a->ranges.count * sizeof(struct rank_range);
    return a->ranges.count == b->ranges.count &&
           (!size || memcmp(a->ranges.items, b->ranges.items, size) == 0);
}

/* Reads a rank and the spaces around it. Returns -1 if there is none. */
static int32_t take_rank(const char **at)
{
    *at += strspn(*at, " ");
    if (!strncmp(*at, CONTROLLER_WORD, strlen(CONTROLLER_WORD))) {
        *at += strlen(CONTROLLER_WORD);
        return CONTROLLER_RANK;
    }
    if (!isdigit((unsigned char)**at))
        return -1;
    char *end;
    unsigned long rank = strtoul(*at, &end, 10);
    *at = end + strspn(end, " ");
    return rank > RANK_MAX ? -1 : (int32_t)rank;
}

int rankset_parse(struct rankset *set, const char *text, struct error *err)
{
    for (const char *at = text;; at++) {
        int32_t first = take_rank(&at), last = first;
        if (*at == '-') {
            at++;
            last = take_rank(&at);
        }
        if (first < 0 || last < first || (*at && *at != ',')) {
            fail_because(err, -EINVAL, "'%s' is not a set of ranks", text);
            error_advise(err, "Write ranks from 0 to %d and rising ranges, as in 0-3,7.", RANK_MAX);
            return -EINVAL;
        }
        rankset_add_range(set, first, last);
        if (!*at)
            return 0;
    }
}

void rankset_format(const struct rankset *set, struct buffer *out)
{
    for (size_t i = 0; i < set->ranges.count; i++) {
        const struct rank_range *range = &set->ranges.items[i];
        buffer_puts(out, i ? "," : "");
        if (range->first == CONTROLLER_RANK)
            buffer_puts(out, CONTROLLER_WORD);
        else
            buffer_printf(out, "%d", range->first);
        if (range->last > range->first)
            buffer_printf(out, "-%d", range->last);
    }
}

void rankset_free(struct rankset *set)
{
    free(set->ranges.items);
    *set = (struct rankset){0};
}
