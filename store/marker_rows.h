/*
 * Markers are worked out as events arrive, and stored in rows of raw_markers. A row leaves it to
 * its owner to say whose they are, since a process may turn out to be another rank, or none.
 * A process's open phases wait in raw_open_phases for the batch that closes them.
 */
#pragma once

#include "metrics/marker.h"
#include "store/database.h"

#define ROW_MARKERS_MAX 4096
#define OPEN_PHASES_MAX 4096 /* Of one process. Past it, the oldest get a synthetic end. */

/* These numbers are stored. */
enum row_content {
    ROW_CRITICAL = 0,
    ROW_POINTS = 1, /* The other points. */
    ROW_PHASES = 2,
    ROW_LOSSES = 3, /* Only a count of dropped events. */
    /* These have no data: they give what raw_processes says a place in the feed. */
    ROW_START = 4,
    ROW_END = 5,
};

/* `owner` is a process's id, or minus a session's. The list is freed. */
void marker_rows_save(struct store *store, int64_t owner, struct marker_list *list);

/*
 * Deletes up to `rows_max` rows and one session that were stored before a time, and returns how
 * many. Deleting a process deletes its markers too.
 */
size_t marker_rows_expire(struct store *store, uint64_t before_ns, size_t rows_max);

/* Stores what a batch's events make. `jobs` has the processes that count. */
void marker_rows_ingest(struct store *store, const struct batch *batch, const struct index *jobs);

/* Appends the enters of a process's open phases. */
void open_phases_load(struct store *store, uint64_t process_id, struct timeline *timeline);
