/* Markers in the order of storing, for those who pass them on. */
#include "base/clock.h"
#include "base/text.h"
#include "store/marker_owner.h"
#include "store/marker_rows.h"
#include "store/markers.h"

#include <string.h>

#define FEED_ROWS_MAX 100000 /* In one call, even if none of them is wanted. */

/* NULL for an import, and for a process that turned out to be part of no job. */
static struct marker_owner *find_owner(struct store *store, int64_t id, struct feed_entry *entry)
{
    sqlite3_stmt *row =
        id < 0 ? SELECT(store,
                        "SELECT id, job, session_id FROM raw_sessions"
                        "  WHERE id = -? AND import IS NULL",
                        INT(id))
               : SELECT(store,
                        "SELECT " OWNER_COLUMNS ", p.container, p.attempt"
                        "  FROM raw_processes p JOIN raw_jobs j ON j.id = p.job WHERE p.id = ?",
                        INT(id));
    if (!database_next(store, row))
        return NULL;
    struct marker_owner *owner = (id < 0 ? marker_owner_of_session : marker_owner_of_process)(row);
    TEXT_COPY(entry->job, owner->job);
    if (id >= 0) {
        TEXT_COPY(entry->host, owner->host);
        TEXT_COPY(entry->container, column_text(row, OWNER_COLUMN_COUNT));
        entry->attempt = column_int32(row, OWNER_COLUMN_COUNT + 1);
        entry->pid = owner->pid;
    }
    return owner;
}

static void load(struct store *store, int64_t owner_id, int64_t content, struct feed_entry *entry)
{
    struct marker_owner *owner = find_owner(store, owner_id, entry);
    if (!owner)
        return;
    if (content == ROW_START) {
        marker_owner_add_start(owner, &entry->list);
    } else if (content == ROW_END) {
        marker_owner_add_open_phases(store, owner, &entry->list);
        marker_owner_add_failure(owner, &entry->list);
        marker_owner_add_stop(owner, &entry->list);
    } else {
        marker_owner_load_row(store, owner, entry->cursor, &entry->list);
    }
    marker_owner_free(owner);
}

int store_read_feed(struct store *store, const struct marker_request *request,
                    struct marker_feed *feed, struct error *err)
{
    size_t count = 0, limit = request->limit ? request->limit : MARKERS_DEFAULT;
    uint64_t until_ns = request->selection.until_ns;
    int64_t cursor = feed->cursor;
    database_begin(store, STORE_READ);
    sqlite3_stmt *row = SELECT(
        store,
        "SELECT id, owner, content, stored_ns FROM raw_markers WHERE id > ? ORDER BY id LIMIT ?",
        INT(cursor), INT(FEED_ROWS_MAX));
    /* A row from the future, which a clock that was set back leaves, holds up nothing. */
    uint64_t now_ns = clock_wall_ns();
    while (count < limit && database_next(store, row)) {
        if (until_ns && column_uint(row, 3) > until_ns && column_uint(row, 3) <= now_ns + SECOND)
            break;
        struct feed_entry entry = {.cursor = cursor = column_int(row, 0)};
        if (column_int(row, 2) != ROW_PHASES || !(request->hidden & BIT(MARKER_PHASE)))
            load(store, column_int(row, 1), column_int(row, 2), &entry);
        markers_select(&entry.list, &(struct marker_request){.hidden = request->hidden});
        count += entry.list.markers.count;
        if (entry.list.markers.count)
            *ARRAY_PUSH(&feed->entries) = entry;
        else
            marker_list_clear(&entry.list);
    }
    int rc = database_end(store, err);
    if (rc < 0)
        marker_feed_clear(feed);
    else
        feed->cursor = cursor;
    return rc;
}

void marker_feed_clear(struct marker_feed *feed)
{
    for (size_t i = 0; i < feed->entries.count; i++)
        marker_list_clear(&feed->entries.items[i].list);
    free(feed->entries.items);
    *feed = (struct marker_feed){.cursor = feed->cursor};
}
