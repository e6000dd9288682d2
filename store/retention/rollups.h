/*
 * A rollup is a job's samples or series over one cell of time, added up over its hosts.
 *
 * A window belongs to the cell in which it ends. The window is either in the backlog, which lists
 * the windows not yet rolled up, or in a rollup of its cell, never both. Cells grow with age, and
 * each size divides the next, so cells never overlap.
 */
#pragma once

#include "base/clock.h"
#include "store/read/summary.h"

/* One job's windows of one content that end within [start_ns, start_ns + span_ns). */
struct rollup_cell {
    int64_t job;
    enum window_content content;
    uint64_t start_ns, span_ns;
};

struct rollup_cells {
    ARRAY(struct rollup_cell);
};

/*
 * Appends the cells that are worth rolling up now. `counts` carries each cell's number of windows
 * from one call to the next, since a small cell is left alone while it still fills up.
 */
void rollups_find_due(struct store *store, uint64_t now_ns, struct index *counts,
                      struct rollup_cells *due);

/* Merges a cell's rollups and a bounded part of its backlog. Returns whether more may be left. */
bool rollups_roll(struct store *store, struct rollup_cell cell);

/* The same work in three parts, of which a reading handle on another thread does the largest. */
struct rollup_task;

struct rollup_task *rollup_task_new(const struct store *store, struct rollup_cell cell);
void rollups_sum(struct store *reader, struct rollup_task *task);

/* If what the task summed has changed since, or it failed, this does the work again itself. */
bool rollups_finish(struct store *store, const struct rollup_task *task);
void rollup_task_free(struct rollup_task *task);

/* Rolls up one cell with a backlog that ends before `until_ns`. Returns false if there is none. */
bool rollups_roll_before(struct store *store, uint64_t until_ns, uint64_t now_ns);

/* Puts the job's windows since a time back in the backlog, after a process changed rank or job. */
void rollups_undo(struct store *store, int64_t job, uint64_t since_ns);

/* Adds a stored rollup to `summary`. */
void rollups_load(struct store *store, int64_t id, struct summary *summary);
