/* One thread's share of one series. Only that thread writes it, so no instruction is locked. */
#pragma once

#include "symbol.h"
#include "writer.h"

struct cell {
    struct region_block *head; /* The total, or the summary. */
    uint32_t octaves[];        /* A histogram's blocks, positive then negative; 0 if unmade. */
};

/* NULL, with the value counted as dropped, if there is no room. */
struct cell *rs_cell_new(struct writer *writer, const struct symbol *series);

static inline struct cell *rs_cell(struct writer *writer, const struct symbol *series)
{
    struct cell *cell = series ? writer->cells[series->id] : NULL;
    return __builtin_expect(cell != NULL, 1) ? cell : rs_cell_new(writer, series);
}

static inline void rs_cell_add(struct writer *writer, const struct symbol *series, double amount)
{
    struct cell *cell = rs_cell(writer, series);
    if (cell)
        STORE(cell->head->words[WORD_SUM],
              word_bits(word_number(LOAD(cell->head->words[WORD_SUM])) + amount));
}

void rs_cell_record(struct writer *writer, const struct symbol *series, double value);
