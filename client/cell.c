#include "cell.h"

#include "rankscope.h"

#include <math.h>
#include <stdlib.h>

#define MAGNITUDE_MAX 0x1p128
#define MAGNITUDE_MIN 0x1p-128
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023

/* Returns its position plus one, or 0. */
static uint32_t take_block(struct rs_region *region)
{
    for (uint32_t used = LOAD(region->header.blocks_used); used < REGION_BLOCKS;)
        if (atomic_compare_exchange_weak(&region->header.blocks_used, &used, used + 1))
            return used + 1;
    return 0;
}

struct cell *rs_cell_new(struct writer *writer, const struct symbol *series)
{
    struct rs_region *region = writer->region;
    uint32_t taken = series ? take_block(region) : 0;
    bool histogram = taken && series->kind == NAME_HISTOGRAM;
    struct cell *cell =
        taken ? calloc(1, sizeof(*cell) + (histogram ? 2 * OCTAVES * sizeof(uint32_t) : 0)) : NULL;
    if (!cell) {
        rs_drop(DROP_VALUES);
        return NULL;
    }
    cell->head = &region->blocks[taken - 1];
    STORE(cell->head->words[WORD_MIN], word_bits(INFINITY));
    STORE(cell->head->words[WORD_MAX], word_bits(-INFINITY));
    rs_symbol_publish(series, region->series);
    STORE(region->tags[taken - 1], TAG(series->id, histogram ? BLOCK_SUMMARY : BLOCK_TOTAL, 0));
    return writer->cells[series->id] = cell;
}

/* Returns the block's position, which is never 0 since the summary comes before it; or 0. */
static uint32_t add_octave(struct writer *writer, const struct symbol *series, size_t octave)
{
    uint32_t taken = take_block(writer->region);
    if (!taken)
        return 0;
    STORE(writer->region->tags[taken - 1],
          TAG(series->id, octave < OCTAVES ? BLOCK_POSITIVE : BLOCK_NEGATIVE, octave % OCTAVES));
    return writer->cells[series->id]->octaves[octave] = taken - 1;
}

/* Which sixteenth of its octave a mantissa lies in, exactly and with no logarithm. */
static size_t bucket_of(uint64_t mantissa)
{
    /* The mantissas of 2^(1/16), 2^(2/16) and so on, rounded down. */
    static const uint64_t bounds[BLOCK_WORDS] = {
        0xb5586cf9890f,  0x172b83c7d517a, 0x2387a6e756238, 0x306fe0a31b715,
        0x3dea64c123422, 0x4bfdad5362a27, 0x5ab07dd485429, 0x6a09e667f3bcc,
        0x7a11473eb0186, 0x8ace5422aa0db, 0x9c49182a3f090, 0xae89f995ad3ad,
        0xc199bdd85529c, 0xd5818dcfba487, 0xea4afa2a490d9, 0x10000000000000,
    };
    /* The bucket in which each 32nd of the octave starts. At most one bound lies within it. */
    static const uint8_t starts[32] = {0,  0,  1,  2,  2,  3,  3,  4,  5,  5,  6,
                                       6,  7,  7,  8,  8,  9,  9,  10, 10, 11, 11,
                                       12, 12, 12, 13, 13, 14, 14, 14, 15, 15};
    size_t bucket = starts[mantissa >> (MANTISSA_BITS - 5)];
    return bucket + (mantissa >= bounds[bucket]);
}

/* The count that a value adds to, or NULL. */
static _Atomic uint64_t *find_count(struct writer *writer, const struct symbol *series,
                                    struct cell *cell, double value)
{
    if (fabs(value) <= MAGNITUDE_MIN)
        return &cell->head->words[WORD_ZEROS];
    /* A bucket includes its upper bound, so what counts is the double just below. */
    uint64_t bits = word_bits(fabs(value)) - 1;
    size_t octave = (bits >> MANTISSA_BITS) - EXPONENT_BIAS + OCTAVE_OF_ONE;
    octave += value < 0 ? OCTAVES : 0;
    uint32_t block = cell->octaves[octave];
    if (!block && !(block = add_octave(writer, series, octave)))
        return NULL;
    uint64_t mantissa = bits & ((UINT64_C(1) << MANTISSA_BITS) - 1);
    return &writer->region->blocks[block].words[bucket_of(mantissa)];
}

void rs_cell_record(struct writer *writer, const struct symbol *series, double value)
{
    struct cell *cell = rs_cell(writer, series);
    if (!cell)
        return;
    _Atomic uint64_t *count =
        fabs(value) <= MAGNITUDE_MAX ? find_count(writer, series, cell, value) : NULL;
    if (!count) {
        rs_drop(DROP_VALUES);
        return;
    }
    _Atomic uint64_t *summary = cell->head->words;
    if (value < word_number(LOAD(summary[WORD_MIN])))
        STORE(summary[WORD_MIN], word_bits(value));
    if (value > word_number(LOAD(summary[WORD_MAX])))
        STORE(summary[WORD_MAX], word_bits(value));
    STORE(summary[WORD_SUM], word_bits(word_number(LOAD(summary[WORD_SUM])) + value));
    STORE(*count, LOAD(*count) + 1);
}

struct rs_counter *rs_counter(const char *name, const char *const *labels)
{
    return name && *name ? (void *)rs_symbol_labelled(NAME_COUNTER, name, labels) : NULL;
}

struct rs_histogram *rs_histogram(const char *name, const char *const *labels)
{
    return name && *name ? (void *)rs_symbol_labelled(NAME_HISTOGRAM, name, labels) : NULL;
}

void rs_counter_add(struct rs_counter *counter, double amount)
{
    struct writer *writer = rs_writer();
    if (!(amount >= 0 && amount <= MAGNITUDE_MAX))
        rs_drop(DROP_VALUES);
    else if (writer)
        rs_cell_add(writer, (const struct symbol *)counter, amount);
}

void rs_histogram_record(struct rs_histogram *histogram, double value)
{
    struct writer *writer = rs_writer();
    if (writer)
        rs_cell_record(writer, (const struct symbol *)histogram, value);
}
