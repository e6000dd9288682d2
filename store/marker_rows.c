#include "store/marker_rows.h"

#include "base/clock.h"
#include "metrics/replay.h"
#include "wire/marker_codec.h"
#include "wire/metadata.h"

#include <inttypes.h>
#include <string.h>

#define DROPPED_MAX 1e12 /* In one window, so that sums stay within 64 bits. */

/* The rows of an import are replaced as it grows, so they get ids below 0, outside the feed. */
static void save_row(struct store *store, int64_t owner, enum row_content content,
                     const struct marker_list *row, int64_t start_ns, int64_t end_ns)
{
    struct buffer data = {0};
    if (row)
        markers_encode(row, &data);
    EXECUTE(
        store,
        "INSERT INTO raw_markers VALUES (CASE WHEN ?1 < 0 AND"
        "  (SELECT import FROM raw_sessions WHERE id = -?1)"
        "  THEN (SELECT min(ifnull(min(id), 0), 0) - 1 FROM raw_markers) END, ?1, ?, ?, ?, ?, ?)",
        INT(owner), INT(content), INT(start_ns), INT(end_ns), INT(clock_wall_ns()),
        BLOB(buffer_text(&data), data.size));
    buffer_free(&data);
}

static enum row_content content_of(const struct marker *marker)
{
    return marker->type == MARKER_PHASE                ? ROW_PHASES
           : marker_worth_of(marker) == WORTH_CRITICAL ? ROW_CRITICAL
                                                       : ROW_POINTS;
}

static void save_rows(struct store *store, int64_t owner, enum row_content content,
                      const struct marker_list *list)
{
    struct marker_list row = {0}; /* It borrows the texts. */
    for (size_t i = 0; i < list->markers.count;) {
        int64_t start_ns = INT64_MAX, end_ns = 0;
        for (row.markers.count = 0; i < list->markers.count && row.markers.count < ROW_MARKERS_MAX;
             i++) {
            struct marker marker = list->markers.items[i];
            if (content_of(&marker) != content)
                continue;
            marker.party.session_id = NULL;
            *ARRAY_PUSH(&row.markers) = marker;
            start_ns = MIN(start_ns, marker.start_ns);
            end_ns = MAX(end_ns, marker.end_ns);
        }
        if (row.markers.count)
            save_row(store, owner, content, &row, start_ns, end_ns);
    }
    free(row.markers.items);
}

void marker_rows_save(struct store *store, int64_t owner, struct marker_list *list)
{
    for (enum row_content content = ROW_CRITICAL; content <= ROW_PHASES; content++)
        save_rows(store, owner, content, list);
    marker_list_clear(list);
}

void open_phases_load(struct store *store, uint64_t process_id, struct timeline *timeline)
{
    sqlite3_stmt *row =
        SELECT(store, "SELECT data FROM raw_open_phases WHERE process = ?", INT(process_id));
    if (!database_next(store, row))
        return;
    struct span data = {.data = sqlite3_column_blob(row, 0)};
    data.size = (size_t)sqlite3_column_bytes(row, 0);
    int rc = timeline_decode(data, timeline);
    for (size_t i = 0; i < timeline->events.count; i++)
        rc |= timeline->events.items[i].boundary != BOUNDARY_ENTER;
    if (rc) {
        timeline_clear(timeline);
        database_fail_damaged(store, "a list of open phases");
    }
    sqlite3_reset(row);
}

static void save_open_phases(struct store *store, uint64_t process_id,
                             const struct timeline_event **enters, size_t count)
{
    if (!count) {
        EXECUTE(store, "DELETE FROM raw_open_phases WHERE process = ?", INT(process_id));
        return;
    }
    struct timeline borrowed = {0};
    struct buffer data = {0};
    for (size_t i = 0; i < count; i++)
        *ARRAY_PUSH(&borrowed.events) = *enters[i];
    if (timeline_encode(&borrowed, &data) == 0)
        EXECUTE(store, "REPLACE INTO raw_open_phases VALUES (?, ?)", INT(process_id),
                BLOB(data.data, data.size));
    free(borrowed.events.items);
    buffer_free(&data);
}

static void add_event(struct timeline *timeline, const struct event *from)
{
    struct timeline_event *event = ARRAY_PUSH(&timeline->events);
    event->timestamp_ns = (int64_t)MIN(from->timestamp_ns, INT64_MAX);
    event->type = xstrdup(from->type ? from->type : "");
    bool enters = strcmp(event->type, EVENT_PHASE_ENTER) == 0 && from->path && *from->path;
    if (enters || strcmp(event->type, EVENT_PHASE_EXIT) == 0) {
        event->boundary = enters ? BOUNDARY_ENTER : BOUNDARY_EXIT;
        event->scope = (struct phase_scope){
            .id = xasprintf("%" PRIu64, from->scope_id),
            .path = xstrdup(enters ? from->path : ""),
            .thread_name = xstrdup(from->thread_name ? from->thread_name : ""),
            .thread_id = from->thread_id,
            .sequence = (int64_t)MIN(from->sequence, INT64_MAX),
        };
    } else {
        event->context = from->context ? xstrdup(from->context) : NULL;
        metadata_take_text(event, from->metadata);
    }
}

static void advance(struct store *store, uint64_t process_id, const struct timeline *timeline,
                    int64_t now_ns)
{
    struct marker_list list = {0};
    struct event_refs open = {0};
    replay_so_far(timeline, &list, &open);
    size_t excess = open.events.count > OPEN_PHASES_MAX ? open.events.count - OPEN_PHASES_MAX : 0;
    for (size_t i = 0; i < excess; i++)
        markers_add_phase(&list, open.events.items[i], now_ns)->synthetic_end = true;
    save_open_phases(store, process_id, excess ? open.events.items + excess : open.events.items,
                     open.events.count - excess);
    marker_rows_save(store, (int64_t)process_id, &list);
    free(open.events.items);
}

static uint64_t dropped_events(const struct series *series)
{
    if (series->kind != SERIES_COUNTER || strcmp(series->name, DROPPED_COUNTER) != 0)
        return 0;
    for (size_t i = 0; i < series->labels.count; i++) {
        const struct label *label = &series->labels.items[i];
        if (strcmp(label->key, "what") == 0 && strcmp(label->value, "events") == 0)
            return series->value > 0 ? (uint64_t)MIN(series->value, DROPPED_MAX) : 0;
    }
    return 0;
}

/* Every batch repeats a process's record, and raw_marked tells what is in the feed already. */
static void note_lifecycle(struct store *store, const struct process *process)
{
    if (process->role != ROLE_RANK && !process_failed(process))
        return;
    int64_t marked =
        EXECUTE(store, "SELECT content FROM raw_marked WHERE process = ?", INT(process->id));
    int64_t due = process->end_ns ? ROW_END : ROW_START;
    if (marked >= due)
        return;
    for (int64_t content = MAX(marked + 1, ROW_START); content <= due; content++) {
        uint64_t at_ns = MIN(content == ROW_END ? process->end_ns : process->start_ns, INT64_MAX);
        save_row(store, (int64_t)process->id, (enum row_content)content, NULL, (int64_t)at_ns,
                 (int64_t)at_ns);
    }
    EXECUTE(store, "REPLACE INTO raw_marked VALUES (?, ?)", INT(process->id), INT(due));
}

static void ingest_events(struct store *store, const struct batch *batch, const struct index *jobs)
{
    struct index timelines = {0};
    for (size_t i = 0; i < batch->events.count; i++) {
        const struct event *event = &batch->events.items[i];
        if (!index_get(jobs, event->process_id))
            continue;
        struct timeline *timeline = index_find(&timelines, event->process_id);
        if (!timeline) {
            timeline = NEW(struct timeline);
            index_put(&timelines, event->process_id, timeline);
            open_phases_load(store, event->process_id, timeline);
        }
        add_event(timeline, event);
    }
    INDEX_EACH (slot, &timelines) {
        advance(store, slot->key, slot->pointer, (int64_t)batch->end_ns);
        timeline_clear(slot->pointer);
    }
    index_free_with_values(&timelines);
}

void marker_rows_ingest(struct store *store, const struct batch *batch, const struct index *jobs)
{
    ingest_events(store, batch, jobs);
    for (size_t i = 0; i < batch->processes.count; i++)
        if (index_get(jobs, batch->processes.items[i].process.id))
            note_lifecycle(store, &batch->processes.items[i].process);
    for (size_t i = 0; i < batch->series.count; i++) {
        const struct series *series = &batch->series.items[i];
        struct marker_list row = {.dropped_events = dropped_events(series)};
        if (row.dropped_events && index_get(jobs, series->process_id))
            save_row(store, (int64_t)series->process_id, ROW_LOSSES, &row, (int64_t)batch->start_ns,
                     (int64_t)batch->end_ns);
    }
}

size_t marker_rows_expire(struct store *store, uint64_t before_ns, size_t rows_max)
{
    EXECUTE(store,
            "DELETE FROM raw_markers WHERE id IN (SELECT id FROM"
            "  (SELECT id, stored_ns FROM raw_markers WHERE id > 0 ORDER BY id LIMIT ?)"
            "  WHERE stored_ns < ?)",
            INT(rows_max), INT(before_ns));
    size_t count = (size_t)sqlite3_changes(store->db);
    EXECUTE(store,
            "DELETE FROM raw_sessions WHERE id = (SELECT id FROM raw_sessions WHERE stored_ns < ?)",
            INT(before_ns));
    return store->failure ? 0 : count + (size_t)sqlite3_changes(store->db);
}
