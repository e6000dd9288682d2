#include "metrics/totals.h"

#include "base/hash.h"

static uint64_t identity_of(const struct series *series, int32_t rank)
{
    uint64_t hash = hash_text(hash_pair(series->kind, (uint32_t)rank), series->name);
    for (size_t i = 0; i < series->labels.count; i++)
        hash =
            hash_text(hash_text(hash, series->labels.items[i].key), series->labels.items[i].value);
    return hash;
}

void totals_add(struct totals *totals, const struct series *series, int32_t rank)
{
    uint64_t identity = identity_of(series, rank);
    if (!index_get(&totals->positions, identity)) {
        struct total *total = ARRAY_PUSH(&totals->series);
        *total = (struct total){{.kind = series->kind, .name = xstrdup(series->name)}, rank};
        for (size_t i = 0; i < series->labels.count; i++) {
            const struct label *label = &series->labels.items[i];
            *ARRAY_PUSH(&total->series.labels) =
                (struct label){xstrdup(label->key), xstrdup(label->value)};
        }
        index_set(&totals->positions, identity, totals->series.count);
    }
    struct series *sum = &totals->series.items[index_get(&totals->positions, identity) - 1].series;
    sum->value += series->value;
    histogram_merge(&sum->histogram, &series->histogram);
}

bool totals_has(const struct totals *totals, const struct series *series, int32_t rank)
{
    return index_get(&totals->positions, identity_of(series, rank));
}

const char *series_label(const struct series *series, const char *key)
{
    for (size_t i = 0; i < series->labels.count; i++)
        if (strcmp(series->labels.items[i].key, key) == 0)
            return series->labels.items[i].value;
    return NULL;
}

int series_compare_labels(const struct series *a, const struct series *b)
{
    for (size_t i = 0; i < MIN(a->labels.count, b->labels.count); i++) {
        int order = strcmp(a->labels.items[i].key, b->labels.items[i].key);
        if (order || (order = strcmp(a->labels.items[i].value, b->labels.items[i].value)))
            return order;
    }
    return COMPARE(a->labels.count, b->labels.count);
}

static int compare_totals(const void *left, const void *right)
{
    const struct total *a = left, *b = right;
    int order = strcmp(a->series.name, b->series.name);
    if (!order)
        order = series_compare_labels(&a->series, &b->series);
    return order ? order : COMPARE(a->rank, b->rank);
}

void totals_sort(struct totals *totals)
{
    if (totals->series.count)
        qsort(totals->series.items, totals->series.count, sizeof(struct total), compare_totals);
    for (size_t i = 0; i < totals->series.count; i++) {
        const struct total *total = &totals->series.items[i];
        index_set(&totals->positions, identity_of(&total->series, total->rank), i + 1);
    }
}

void totals_clear(struct totals *totals)
{
    for (size_t i = 0; i < totals->series.count; i++)
        series_clear(&totals->series.items[i].series);
    free(totals->series.items);
    rankset_free(&totals->ranks);
    rankset_free(&totals->missing);
    index_free(&totals->positions);
    *totals = (struct totals){0};
}
