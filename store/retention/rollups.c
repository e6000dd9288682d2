#include "store/retention/rollups.h"

#include "base/hash.h"
#include "store/ingest/process_cache.h"
#include "store/retention/watermarks.h"

#include <string.h>

#define WINDOWS_WORTH_ROLLING 32
/* A cell is rolled up at this backlog even while it still fills, since every read decodes it. */
#define BACKLOG_WINDOWS_MAX 1536
#define WINDOWS_PER_ROLL 2048
#define ROLLUP_SIZE_MAX 1000000 /* Entries. A cell with more has several rollups. */

static const struct rollup_tier {
    uint64_t span_ns, age_ns;
    bool always; /* Roll up even a cell with few windows. */
} tiers[] = {
    {10 * SECOND, 0, false},
    {60 * SECOND, 120 * SECOND, false},
    {600 * SECOND, 3600 * SECOND, true},
    {3600 * SECOND, 12 * (3600 * SECOND), true},
};

struct encoded_rollup {
    uint64_t start_ns, end_ns;
    struct buffer blob;
};

struct summed_window {
    int64_t id;
    uint64_t end_ns;
};

struct rollup_task {
    struct rollup_cell asked, cell; /* The second encloses the first. */
    uint64_t processes_moved;       /* The writer's count when it made the task. */
    bool failed;
    struct row_ids parts; /* The rollups that the sums replace. */
    ARRAY(struct summed_window) windows;
    ARRAY(struct encoded_rollup) sums;
};

static const struct rollup_tier *tier_at(uint64_t time_ns, uint64_t now_ns)
{
    const struct rollup_tier *tier = &tiers[LENGTH(tiers) - 1];
    while (tier > tiers &&
           time_ns - time_ns % tier->span_ns + tier->span_ns + tier->age_ns > now_ns)
        tier--;
    return tier;
}

/* From the columns job, content and a time. */
static struct rollup_cell cell_of(sqlite3_stmt *row, uint64_t now_ns)
{
    uint64_t time_ns = column_uint(row, 2), span_ns = tier_at(time_ns, now_ns)->span_ns;
    return (struct rollup_cell){column_int(row, 0), (enum window_content)column_int(row, 1),
                                time_ns - time_ns % span_ns, span_ns};
}

static uint64_t cell_key(struct rollup_cell cell)
{
    return hash_pair(hash_pair((uint64_t)cell.job, cell.content), cell.start_ns + cell.span_ns / 2);
}

void rollups_find_due(struct store *store, uint64_t now_ns, struct index *counts,
                      struct rollup_cells *due)
{
    struct index new_counts = {0}, chosen = {0};
    struct rollup_cells unrolled = {0};
    sqlite3_stmt *row = SELECT(store, "SELECT job, content, end_ns FROM raw_backlog");
    while (database_next(store, row)) {
        struct rollup_cell cell = cell_of(row, now_ns);
        uint64_t key = cell_key(cell), count = index_get(&new_counts, key);
        if (!count)
            *ARRAY_PUSH(&unrolled) = cell;
        index_set(&new_counts, key, count + 1);
    }
    for (size_t i = 0; i < unrolled.count; i++) {
        struct rollup_cell cell = unrolled.items[i];
        uint64_t key = cell_key(cell), count = index_get(&new_counts, key);
        bool worthwhile = count >= WINDOWS_WORTH_ROLLING || tier_at(cell.start_ns, now_ns)->always;
        if (count >= BACKLOG_WINDOWS_MAX || (worthwhile && count == index_get(counts, key))) {
            *ARRAY_PUSH(due) = cell;
            index_set(&chosen, key, 1);
        }
    }
    row = SELECT(store, "SELECT job, content, cell_ns, span_ns FROM raw_rollups");
    while (database_next(store, row)) {
        struct rollup_cell cell = cell_of(row, now_ns);
        if (cell.span_ns > column_uint(row, 3) && !index_get(&chosen, cell_key(cell))) {
            *ARRAY_PUSH(due) = cell;
            index_set(&chosen, cell_key(cell), 1);
        }
    }
    index_free(counts);
    *counts = new_counts;
    index_free(&chosen);
    free(unrolled.items);
}

void rollups_load(struct store *store, int64_t id, struct summary *summary)
{
    sqlite3_stmt *row = SELECT(store, "SELECT data FROM raw_rollups WHERE id = ?", INT(id));
    struct span blob = database_next(store, row) ? column_span(row, 0) : (struct span){0};
    if (!blob.data || summary_merge(summary, blob.data, blob.size) < 0)
        database_fail_damaged(store, "a rollup cannot be decoded");
    sqlite3_reset(row);
}

/* Leaves the summary empty. */
static void encode_sum(struct rollup_task *task, struct summary *summary)
{
    if (summary->end_ns) {
        struct encoded_rollup *sum = ARRAY_PUSH(&task->sums);
        sum->start_ns = summary->start_ns;
        sum->end_ns = summary->end_ns;
        summary_encode(summary, &sum->blob);
    }
    summary_clear(summary);
}

/* Maps each of the window's processes that is still in the job to its rank plus one. */
static void find_ranks(struct store *store, int64_t job, const struct window *window,
                       struct index *ranks)
{
    CLEANUP(index_free) struct index processes = {0};
    window_list_processes(window, 1, &processes);
    INDEX_EACH (slot, &processes) {
        struct cached_process process = process_cache_find(store, slot->key);
        if (process.job == job && process.rank >= 0 && process.rank <= RANK_MAX)
            index_set(ranks, slot->key, (uint64_t)process.rank + 1);
    }
}

static struct sql_parameter cell_last_ns(struct rollup_cell cell)
{
    return INT(MIN(cell.start_ns + cell.span_ns - 1, (uint64_t)INT64_MAX));
}

/* After the clock was set back, a cell can lie within one that has already grown. */
static struct rollup_cell enclosing_cell(struct store *store, struct rollup_cell cell)
{
    sqlite3_stmt *row = SELECT(store,
                               "SELECT cell_ns, span_ns FROM raw_rollups"
                               "  WHERE job = ? AND content = ? AND cell_ns <= ?"
                               "  ORDER BY cell_ns DESC LIMIT 1",
                               INT(cell.job), INT(cell.content), INT(cell.start_ns));
    if (database_next(store, row) && column_uint(row, 1) > cell.span_ns &&
        column_uint(row, 0) + column_uint(row, 1) > cell.start_ns) {
        cell.start_ns = column_uint(row, 0);
        cell.span_ns = column_uint(row, 1);
    }
    sqlite3_reset(row);
    return cell;
}

static void find_parts(struct store *store, struct rollup_cell cell, struct row_ids *parts)
{
    SELECT_IDS(store, parts,
               "SELECT id FROM raw_rollups"
               "  WHERE job = ? AND content = ? AND cell_ns BETWEEN ? AND ?",
               INT(cell.job), INT(cell.content), INT(cell.start_ns), cell_last_ns(cell));
}

static void sum_cell(struct store *store, struct rollup_task *task)
{
    struct rollup_cell cell = task->cell = enclosing_cell(store, task->asked);
    struct summary summary = {0};
    find_parts(store, cell, &task->parts);
    for (size_t i = 0; i < task->parts.count && database_may_continue(store); i++) {
        rollups_load(store, task->parts.items[i], &summary);
        if (summary_size(&summary) > ROLLUP_SIZE_MAX)
            encode_sum(task, &summary);
    }
    sqlite3_stmt *row = SELECT(store,
                               "SELECT id, end_ns FROM raw_backlog WHERE job = ? AND content = ?"
                               "  AND end_ns BETWEEN ? AND ? ORDER BY first_rank LIMIT ?",
                               INT(cell.job), INT(cell.content), INT(cell.start_ns),
                               cell_last_ns(cell), INT(WINDOWS_PER_ROLL));
    CLEANUP(window_clear) struct window window = {0};
    while (database_may_continue(store) && database_next(store, row) &&
           window_view(store, column_int(row, 0), &window)) {
        if (window.end_ns != column_uint(row, 1))
            database_fail_damaged(store, "a window's time was altered");
        *ARRAY_PUSH(&task->windows) = (struct summed_window){column_int(row, 0), window.end_ns};
        CLEANUP(index_free) struct index ranks = {0};
        find_ranks(store, cell.job, &window, &ranks);
        summary_add_window(&summary, &window, &ranks);
        if (summary_size(&summary) > ROLLUP_SIZE_MAX)
            encode_sum(task, &summary);
    }
    sqlite3_reset(row);
    encode_sum(task, &summary);
}

static bool store_sums(struct store *store, const struct rollup_task *task)
{
    struct rollup_cell cell = task->cell;
    ARRAY_EACH (id, &task->parts)
        EXECUTE(store, "DELETE FROM raw_rollups WHERE id = ?", INT(*id));
    ARRAY_EACH (window, &task->windows)
        EXECUTE(store,
                "DELETE FROM raw_backlog WHERE job = ? AND content = ? AND end_ns = ? AND id = ?",
                INT(cell.job), INT(cell.content), INT(window->end_ns), INT(window->id));
    ARRAY_EACH (sum, &task->sums)
        EXECUTE(store, "INSERT INTO raw_rollups VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", INT(cell.job),
                INT(cell.content), INT(cell.start_ns), INT(cell.span_ns), INT(sum->start_ns),
                INT(sum->end_ns), BLOB(sum->blob.data, sum->blob.size));
    return task->windows.count == WINDOWS_PER_ROLL;
}

struct rollup_task *rollup_task_new(const struct store *store, struct rollup_cell cell)
{
    struct rollup_task *task = NEW(struct rollup_task);
    task->asked = cell;
    task->processes_moved = store->processes_moved;
    return task;
}

void rollup_task_free(struct rollup_task *task)
{
    ARRAY_EACH (sum, &task->sums)
        buffer_free(&sum->blob);
    free(task->sums.items);
    free(task->windows.items);
    free(task->parts.items);
    free(task);
}

bool rollups_roll(struct store *store, struct rollup_cell cell)
{
    struct rollup_task *task = rollup_task_new(store, cell);
    sum_cell(store, task);
    bool more = store_sums(store, task);
    rollup_task_free(task);
    return more;
}

void rollups_sum(struct store *reader, struct rollup_task *task)
{
    if (reader->processes_moved != task->processes_moved)
        process_cache_clear(reader);
    reader->processes_moved = task->processes_moved;
    database_begin(reader, STORE_READ);
    sum_cell(reader, task);
    task->failed = database_end(reader, NULL) < 0;
}

static bool is_current(struct store *store, const struct rollup_task *task)
{
    struct rollup_cell cell = task->cell;
    struct row_ids parts = {0};
    find_parts(store, cell, &parts);
    bool current = !task->failed && task->processes_moved == store->processes_moved &&
                   enclosing_cell(store, cell).span_ns == cell.span_ns &&
                   parts.count == task->parts.count &&
                   (!parts.count ||
                    !memcmp(parts.items, task->parts.items, parts.count * sizeof(*parts.items)));
    free(parts.items);
    ARRAY_EACH (window, &task->windows)
        current = current &&
                  window_is_in_backlog(store, cell.job, cell.content, window->end_ns, window->id);
    return current;
}

bool rollups_finish(struct store *store, const struct rollup_task *task)
{
    return is_current(store, task) ? store_sums(store, task) : rollups_roll(store, task->asked);
}

bool rollups_roll_before(struct store *store, uint64_t until_ns, uint64_t now_ns)
{
    sqlite3_stmt *row = SELECT(
        store, "SELECT job, content, end_ns FROM raw_backlog WHERE end_ns < ?", INT(until_ns));
    if (!database_next(store, row))
        return false;
    struct rollup_cell cell = cell_of(row, now_ns);
    sqlite3_reset(row);
    rollups_roll(store, cell);
    return true;
}

void rollups_undo(struct store *store, int64_t job, uint64_t since_ns)
{
    if (!EXECUTE(store, "SELECT 1 FROM raw_rollups WHERE job = ? AND end_ns >= ?", INT(job),
                 INT(since_ns)))
        return;
    /* Whole cells and whole merged windows, and never a rollup that has outlived its windows. */
    struct watermarks watermarks = watermarks_read(store);
    uint64_t grain_ns = since_ns < watermarks.merged_ns ? MERGED_SPAN_NS : tiers[0].span_ns;
    uint64_t longest_ns = (uint64_t)EXECUTE(
        store, "SELECT max(span_ns) FROM raw_rollups WHERE job = ? AND cell_ns > ? - span_ns",
        INT(job), INT(since_ns));
    grain_ns = MAX(grain_ns, longest_ns);
    uint64_t from_ns = since_ns - since_ns % grain_ns;
    if (from_ns < watermarks.detail_ns)
        from_ns = watermarks.detail_ns + (grain_ns - watermarks.detail_ns % grain_ns) % grain_ns;
    EXECUTE(store, "DELETE FROM raw_rollups WHERE job = ? AND cell_ns >= ?", INT(job),
            INT(from_ns));
    EXECUTE(
        store,
        "INSERT OR IGNORE INTO raw_backlog SELECT job, content, end_ns, id, start_ns, first_rank"
        "  FROM raw_windows WHERE job = ? AND end_ns >= ? AND content IN (?, ?)",
        INT(job), INT(from_ns), INT(WINDOW_SAMPLES), INT(WINDOW_SERIES));
    store->rollups_undone++;
}
