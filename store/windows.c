/* A blob is zstd around the msgpack record [losses, threads, samples, series]. */
#include "store/windows.h"

#include "base/hash.h"
#include "wire/compress.h"
#include "wire/sample_codec.h"
#include "wire/series_codec.h"

/* A list whose length is known only at its end. */
struct list {
    struct buffer items;
    size_t count;
};

static struct buffer *list_add(struct list *list, size_t fields)
{
    list->count++;
    pack_array(&list->items, fields);
    return &list->items;
}

static void list_finish(struct list *list, struct buffer *out)
{
    pack_array(out, list->count);
    buffer_append(out, list->items.data, list->items.size);
    buffer_free(&list->items);
}

/* With no `jobs`, every process does. */
static bool belongs(const struct index *jobs, uint64_t process_id, uint64_t job)
{
    return !jobs || index_get(jobs, process_id) == job;
}

/* Each encoder returns whether any row belongs to the job. */
static bool encode_samples(const struct window *window, const struct index *jobs, uint64_t job,
                           struct buffer *out)
{
    struct list losses = {0}, threads = {0};
    for (size_t i = 0; i < window->losses.count; i++) {
        const struct window_loss *loss = &window->losses.items[i];
        if (!belongs(jobs, loss->process_id, job))
            continue;
        struct buffer *fields = list_add(&losses, 2);
        pack_uint(fields, loss->process_id);
        pack_uint(fields, loss->samples);
    }
    size_t *positions = xcalloc(window->threads.count + 1, sizeof(*positions)); /* Plus one. */
    for (size_t i = 0; i < window->threads.count; i++) {
        const struct batch_thread *thread = &window->threads.items[i];
        if (!belongs(jobs, thread->process_id, job))
            continue;
        pack_batch_thread(&threads.items, thread);
        threads.count++;
        positions[i] = threads.count;
    }
    struct sample *samples = xrealloc(NULL, window->samples.count, sizeof(*samples));
    size_t count = 0;
    for (size_t i = 0; i < window->samples.count; i++) {
        samples[count] = window->samples.items[i];
        samples[count].thread = (uint32_t)positions[samples[count].thread];
        count += samples[count].thread-- != 0;
    }
    pack_array(out, 3);
    list_finish(&losses, out);
    list_finish(&threads, out);
    pack_samples(out, samples, count, window->period_ns);
    free(samples);
    free(positions);
    return losses.count || count;
}

static bool encode_series(const struct window *window, const struct index *jobs, uint64_t job,
                          struct buffer *out)
{
    struct list series = {0};
    for (size_t i = 0; i < window->series.count; i++) {
        if (belongs(jobs, window->series.items[i].process_id, job)) {
            pack_series(&series.items, &window->series.items[i]);
            series.count++;
        }
    }
    pack_array(out, 4);
    for (int i = 0; i < 3; i++)
        pack_nil(out);
    list_finish(&series, out);
    return series.count;
}

static int decode(const struct buffer *bytes, bool pooled, struct window *window)
{
    struct document document;
    struct record top = document_open(&document, bytes->data, bytes->size);
    document.pool = pooled ? &window->pool : NULL;
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        struct window_loss *loss = ARRAY_PUSH(&window->losses);
        loss->process_id = record_uint(&fields);
        loss->samples = record_uint(&fields);
    }
    for (struct record list = record_array(&top); record_more(&list);)
        unpack_batch_thread(&list, ARRAY_PUSH(&window->threads));
    window->samples.items = unpack_samples(&top, window->threads.count, &window->samples.count);
    for (struct record list = record_array(&top); record_more(&list);)
        unpack_series(&list, ARRAY_PUSH(&window->series));
    return document_close(&document);
}

/* The blob that the agent sent, if it has exactly the job's rows. Otherwise NULL. */
static const struct buffer *ready_blob(const struct window *window, enum window_content content,
                                       const struct index *jobs, uint64_t job)
{
    const struct batch *batch = window->source;
    if (!batch)
        return NULL;
    bool exact = true;
    if (content == WINDOW_SERIES) {
        for (size_t i = 0; i < window->series.count; i++)
            exact &= belongs(jobs, window->series.items[i].process_id, job) ==
                     (i >= batch->first_packed_series);
        return exact && batch->packed_series.size ? &batch->packed_series : NULL;
    }
    for (size_t i = 0; i < window->losses.count; i++)
        exact &= belongs(jobs, window->losses.items[i].process_id, job);
    for (size_t i = 0; i < window->threads.count; i++)
        exact &= belongs(jobs, window->threads.items[i].process_id, job);
    return exact && window->samples.count && batch->packed_samples.size ? &batch->packed_samples
                                                                        : NULL;
}

/* Returns whether any row belongs to the job. */
static bool encode(const struct window *window, enum window_content content,
                   const struct index *jobs, int64_t job, struct buffer *blob)
{
    const struct buffer *ready = ready_blob(window, content, jobs, (uint64_t)job);
    if (ready) {
        buffer_append(blob, ready->data, ready->size);
        return true;
    }
    struct buffer plain = {0};
    bool any = (content == WINDOW_SAMPLES ? encode_samples : encode_series)(window, jobs,
                                                                            (uint64_t)job, &plain);
    compress_append(blob, plain.data, plain.size);
    buffer_free(&plain);
    return any;
}

static void account(struct store *store, int64_t bytes, bool fine)
{
    EXECUTE(store,
            "UPDATE raw_horizons SET window_bytes = window_bytes + ?, fine_bytes = fine_bytes + ?",
            INT(bytes), INT(fine ? bytes : 0));
}

/* What else a new row needs. Zeroed, it is for a window as an agent sent it. */
struct lineage {
    bool derived, merged;
    int64_t origin;
    bool rolled_up;
};

static void insert(struct store *store, const struct window *window, enum window_content content,
                   const struct index *jobs, const struct window_label *label,
                   struct lineage lineage)
{
    struct buffer blob = {0};
    if (encode(window, content, jobs, label->job, &blob)) {
        int64_t id =
            lineage.derived ? MIN(EXECUTE(store, "SELECT min(id) FROM raw_windows"), 0) - 1 : 0;
        EXECUTE(store, "INSERT INTO raw_windows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                INT_IF(id, id), INT_IF(lineage.origin, lineage.origin), INT(label->job),
                INT(content), TEXT(label->host), INT(label->first_rank), INT(window->start_ns),
                INT(window->end_ns), INT(window->period_ns), INT(!lineage.merged), INT(blob.size),
                BLOB(blob.data, blob.size));
        if (!lineage.rolled_up)
            EXECUTE(store, "INSERT INTO raw_backlog VALUES (?, ?, ?, last_insert_rowid(), ?, ?)",
                    INT(label->job), INT(content), INT(window->end_ns), INT(window->start_ns),
                    INT(label->first_rank));
        account(store, (int64_t)blob.size, !lineage.merged);
    }
    buffer_free(&blob);
}

void window_save(struct store *store, const struct window *window, const struct index *jobs,
                 const struct window_label *label)
{
    insert(store, window, WINDOW_SAMPLES, jobs, label, (struct lineage){0});
    if (window->series.count)
        insert(store, window, WINDOW_SERIES, jobs, label, (struct lineage){0});
}

void window_save_merged(struct store *store, const struct window *window,
                        enum window_content content, const struct window_label *label)
{
    insert(store, window, content, NULL, label,
           (struct lineage){.derived = true, .merged = true, .rolled_up = true});
}

static void discount(struct store *store, int64_t id)
{
    sqlite3_stmt *row = SELECT(store, "SELECT bytes, fine FROM raw_windows WHERE id = ?", INT(id));
    if (database_next(store, row))
        account(store, -column_int(row, 0), column_int(row, 1));
    sqlite3_reset(row);
}

void window_delete(struct store *store, int64_t id)
{
    discount(store, id);
    EXECUTE(store, "DELETE FROM raw_windows WHERE id = ?", INT(id));
}

static bool load(struct store *store, int64_t id, bool pooled, struct window *window)
{
    window_clear(window);
    sqlite3_stmt *row = SELECT(
        store, "SELECT start_ns, end_ns, period_ns, data FROM raw_windows WHERE id = ?", INT(id));
    struct buffer plain = {0};
    bool loaded = database_next(store, row);
    if (loaded) {
        window->start_ns = column_uint(row, 0);
        window->end_ns = column_uint(row, 1);
        window->period_ns = column_uint(row, 2);
        const void *blob = sqlite3_column_blob(row, 3);
        size_t size = (size_t)sqlite3_column_bytes(row, 3);
        loaded = blob && decompress_append(&plain, blob, size, WINDOW_BYTES_MAX) == 0 &&
                 decode(&plain, pooled, window) == 0;
    }
    sqlite3_reset(row);
    buffer_free(&plain);
    if (!loaded)
        database_fail_damaged(store, "a window cannot be decoded");
    return loaded;
}

bool window_load(struct store *store, int64_t id, struct window *window)
{
    return load(store, id, false, window);
}

bool window_view(struct store *store, int64_t id, struct window *window)
{
    return load(store, id, true, window);
}

void window_clear(struct window *window)
{
    free(window->losses.items);
    free(window->threads.items);
    free(window->samples.items);
    for (size_t i = 0; !window->pool.blocks && i < window->series.count; i++)
        series_clear(&window->series.items[i]);
    pool_free(&window->pool);
    free(window->series.items);
    *window = (struct window){0};
}

static void find_hosts(struct store *store, int64_t job, const struct rankset *ranks,
                       struct index *hosts)
{
    for (size_t i = 0; i < ranks->ranges.count; i++) {
        sqlite3_stmt *row =
            SELECT(store,
                   "SELECT host FROM raw_processes"
                   "  WHERE job = ? AND role IN (0, 1) AND rank BETWEEN ? AND ?",
                   INT(job), INT(ranks->ranges.items[i].first), INT(ranks->ranges.items[i].last));
        while (database_next(store, row))
            index_set(hosts, hash_text(0, column_text(row, 0)), 1);
    }
}

static struct parameter earliest(uint64_t since_ns)
{
    return INT(MIN(since_ns, (uint64_t)INT64_MAX));
}

static struct parameter latest(uint64_t until_ns)
{
    return earliest(until_ns ? until_ns : UINT64_MAX);
}

void windows_span(struct store *store, int64_t job, const struct selection *selection,
                  uint64_t *start_ns, uint64_t *end_ns)
{
    /* The earliest start is among the windows that end first, a few for each host. */
    sqlite3_stmt *row =
        SELECT(store,
               "SELECT (SELECT min(start_ns) FROM (SELECT start_ns FROM raw_windows WHERE job = ?1"
               "    AND end_ns >= ?2 AND start_ns <= ?3 ORDER BY end_ns LIMIT 16384)),"
               "  (SELECT max(end_ns) FROM raw_windows WHERE job = ?1 AND end_ns >= ?2 AND "
               "start_ns <= ?3)",
               INT(job), earliest(selection->since_ns), latest(selection->until_ns));
    bool found = database_next(store, row);
    *start_ns = found ? column_uint(row, 0) : 0;
    *end_ns = found ? column_uint(row, 1) : 0;
}

void windows_collect(struct store *store, sqlite3_stmt *rows, struct window_ids *out)
{
    while (database_next(store, rows))
        *ARRAY_PUSH(&out->ids) = column_int(rows, 0);
}

struct found {
    int64_t id, order;
};

static int compare_found(const void *left, const void *right)
{
    const struct found *a = left, *b = right;
    return a->order != b->order ? COMPARE(a->order, b->order) : COMPARE(a->id, b->id);
}

void windows_find(struct store *store, int64_t job, const struct window_filter *filter,
                  struct window_ids *out)
{
    struct index hosts = {0};
    if (filter->ranks)
        find_hosts(store, job, filter->ranks, &hosts);
    sqlite3_stmt *row =
        SELECT(store,
               "SELECT id, host, first_rank, content, end_ns FROM raw_windows WHERE job = ?1"
               "  AND end_ns BETWEEN ?2 AND ?6 AND start_ns <= ?3 AND (?4 IS NULL OR host = ?4)"
               "  AND ?5 IN (0, content) ORDER BY end_ns",
               INT(job), earliest(filter->since_ns), latest(filter->until_ns), TEXT(filter->host),
               INT(filter->content), earliest(filter->ends_before_ns - 1));
    ARRAY(struct found) found = {0};
    while ((!filter->limit || found.count < filter->limit) && database_next(store, row)) {
        if (filter->ranks && !index_get(&hosts, hash_text(0, column_text(row, 1))))
            continue;
        if (!filter->rolled_up ||
            !window_is_in_backlog(store, job, (enum window_content)column_int(row, 3),
                                  column_uint(row, 4), column_int(row, 0)))
            *ARRAY_PUSH(&found) = (struct found){column_int(row, 0), column_int(row, 2)};
    }
    if (filter->in_rank_order && found.count)
        qsort(found.items, found.count, sizeof(struct found), compare_found);
    for (size_t i = 0; i < found.count; i++)
        *ARRAY_PUSH(&out->ids) = found.items[i].id;
    free(found.items);
    index_free(&hosts);
}

bool window_is_in_backlog(struct store *store, int64_t job, enum window_content content,
                          uint64_t end_ns, int64_t id)
{
    return EXECUTE(
        store, "SELECT 1 FROM raw_backlog WHERE job = ? AND content = ? AND end_ns = ? AND id = ?",
        INT(job), INT(content), INT(end_ns), INT(id));
}

void windows_find_backlog(struct store *store, int64_t job, const struct window_filter *filter,
                          struct window_ids *out)
{
    windows_collect(store,
                    SELECT(store,
                           "SELECT id FROM raw_backlog WHERE job = ? AND content = ?"
                           "  AND end_ns >= ? AND start_ns <= ? ORDER BY first_rank",
                           INT(job), INT(filter->content), earliest(filter->since_ns),
                           latest(filter->until_ns)),
                    out);
}

/* Maps every process of the window to `job`, and tells whether `process_id` is among them. */
static bool map_processes(const struct window *window, int64_t job, uint64_t process_id,
                          struct index *jobs)
{
    for (size_t i = 0; i < window->losses.count; i++)
        index_set(jobs, window->losses.items[i].process_id, (uint64_t)job);
    for (size_t i = 0; i < window->threads.count; i++)
        index_set(jobs, window->threads.items[i].process_id, (uint64_t)job);
    for (size_t i = 0; i < window->series.count; i++)
        index_set(jobs, window->series.items[i].process_id, (uint64_t)job);
    return index_get(jobs, process_id);
}

/* Moves the rows that `jobs` maps to `to_job` out of a window, and drops those that it lacks. */
static void split(struct store *store, int64_t id, const struct window *window,
                  const struct index *jobs, struct window_label from, int64_t to_job)
{
    sqlite3_stmt *row = SELECT(
        store, "SELECT content, first_rank, fine, origin FROM raw_windows WHERE id = ?", INT(id));
    if (!database_next(store, row))
        return;
    enum window_content content = (enum window_content)column_int(row, 0);
    struct window_label to = {to_job, from.host, column_int32(row, 1)};
    struct lineage lineage = {
        .derived = true, .merged = !column_int(row, 2), .origin = id > 0 ? id : column_int(row, 3)};
    sqlite3_reset(row);
    if (to_job)
        insert(store, window, content, jobs, &to, lineage);

    struct buffer blob = {0};
    bool any = encode(window, content, jobs, from.job, &blob);
    discount(store, id);
    EXECUTE(store, "UPDATE raw_windows SET job = ?, bytes = ?, data = ? WHERE id = ?",
            INT(any ? from.job : 0), INT(blob.size), BLOB(blob.data, blob.size), INT(id));
    account(store, (int64_t)blob.size, !lineage.merged);
    if (!any)
        EXECUTE(store,
                "DELETE FROM raw_backlog WHERE job = ? AND content = ? AND end_ns = ? AND id = ?",
                INT(from.job), INT(content), INT(window->end_ns), INT(id));
    buffer_free(&blob);
}

void windows_refile(struct store *store, uint64_t process_id, const char *host, uint64_t since_ns,
                    int64_t from_job, int64_t to_job)
{
    struct window_ids found = {0};
    struct window window = {0};
    windows_find(store, from_job, &(struct window_filter){.host = host, .since_ns = since_ns},
                 &found);
    for (size_t i = 0; i < found.ids.count; i++) {
        if (!window_load(store, found.ids.items[i], &window))
            break;
        struct index jobs = {0};
        if (map_processes(&window, from_job, process_id, &jobs)) {
            index_remove(&jobs, process_id);
            if (to_job)
                index_set(&jobs, process_id, (uint64_t)to_job);
            split(store, found.ids.items[i], &window, &jobs,
                  (struct window_label){.job = from_job, .host = host}, to_job);
        }
        index_free(&jobs);
    }
    window_clear(&window);
    free(found.ids.items);
}
