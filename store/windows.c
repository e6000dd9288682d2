/* A blob is zstd around the msgpack record [losses, threads, samples, series]. */
#include "store/windows.h"

#include "base/hash.h"
#include "wire/compress.h"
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

/* Each encoder returns whether any row belongs to the job. */
static bool encode_samples(const struct window *window, const struct index *jobs, uint64_t job,
                           struct buffer *out)
{
    struct list losses = {0}, threads = {0}, samples = {0};
    for (size_t i = 0; i < window->losses.count; i++) {
        const struct window_loss *loss = &window->losses.items[i];
        if (index_get(jobs, loss->process_id) != job)
            continue;
        struct buffer *fields = list_add(&losses, 2);
        pack_uint(fields, loss->process_id);
        pack_uint(fields, loss->samples);
    }
    size_t *positions = xcalloc(window->threads.count + 1, sizeof(*positions)); /* Plus one. */
    for (size_t i = 0; i < window->threads.count; i++) {
        const struct batch_thread *thread = &window->threads.items[i];
        if (index_get(jobs, thread->process_id) != job)
            continue;
        struct buffer *fields = list_add(&threads, 4);
        pack_uint(fields, thread->process_id);
        pack_int(fields, thread->tid);
        pack_text(fields, thread->name);
        pack_text(fields, thread->phase);
        positions[i] = threads.count;
    }
    for (size_t i = 0; i < window->samples.count; i++) {
        const struct sample *sample = &window->samples.items[i];
        if (!positions[sample->thread])
            continue;
        struct buffer *fields = list_add(&samples, 5);
        pack_uint(fields, positions[sample->thread] - 1);
        pack_uint(fields, sample->origin);
        pack_uint(fields, sample->stack_id);
        pack_uint(fields, sample->count);
        pack_uint(fields, sample->ns);
    }
    free(positions);
    pack_array(out, 3);
    list_finish(&losses, out);
    list_finish(&threads, out);
    list_finish(&samples, out);
    return losses.count || samples.count;
}

static bool encode_series(const struct window *window, const struct index *jobs, uint64_t job,
                          struct buffer *out)
{
    struct list series = {0};
    for (size_t i = 0; i < window->series.count; i++) {
        if (index_get(jobs, window->series.items[i].process_id) == job) {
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

static int decode(const struct buffer *bytes, struct window *window)
{
    struct document document;
    struct record top = document_open(&document, bytes->data, bytes->size);
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        struct window_loss *loss = ARRAY_PUSH(&window->losses);
        loss->process_id = record_uint(&fields);
        loss->samples = record_uint(&fields);
    }
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        struct batch_thread *thread = ARRAY_PUSH(&window->threads);
        thread->process_id = record_uint(&fields);
        thread->tid = record_int32(&fields);
        RECORD_TEXT(&fields, thread->name);
        RECORD_TEXT(&fields, thread->phase);
    }
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        struct sample *sample = ARRAY_PUSH(&window->samples);
        sample->thread = (uint32_t)record_int(&fields, 0, UINT32_MAX);
        sample->origin = (enum origin)record_int(&fields, 0, ORIGINS - 1);
        sample->stack_id = record_uint(&fields);
        sample->count = record_uint(&fields);
        sample->ns = record_uint(&fields);
        record_require(&fields, sample->thread < window->threads.count);
    }
    for (struct record list = record_array(&top); record_more(&list);)
        unpack_series(&list, ARRAY_PUSH(&window->series));
    return document_close(&document);
}

void window_save(struct store *store, const struct window *window, const char *host,
                 const struct index *jobs, int64_t job)
{
    for (enum window_content content = WINDOW_SAMPLES; content <= WINDOW_SERIES; content++) {
        struct buffer plain = {0}, blob = {0};
        if ((content == WINDOW_SAMPLES ? encode_samples : encode_series)(window, jobs,
                                                                         (uint64_t)job, &plain)) {
            compress_append(&blob, plain.data, plain.size);
            EXECUTE(store, "INSERT INTO raw_windows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", INT(job),
                    INT(content), TEXT(host), INT(window->start_ns), INT(window->end_ns),
                    INT(window->period_ns), BLOB(blob.data, blob.size));
        }
        buffer_free(&plain);
        buffer_free(&blob);
    }
}

bool window_load(struct store *store, int64_t id, struct window *window)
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
                 decode(&plain, window) == 0;
    }
    sqlite3_reset(row);
    buffer_free(&plain);
    if (!loaded)
        database_fail_damaged(store, "a window cannot be decoded");
    return loaded;
}

void window_clear(struct window *window)
{
    free(window->losses.items);
    free(window->threads.items);
    free(window->samples.items);
    for (size_t i = 0; i < window->series.count; i++)
        series_clear(&window->series.items[i]);
    free(window->series.items);
    *window = (struct window){0};
}

static void find_hosts(struct store *store, int64_t job, const struct rankset *ranks,
                       struct index *hosts)
{
    sqlite3_stmt *row =
        SELECT(store, "SELECT rank, host FROM raw_processes WHERE job = ?", INT(job));
    while (database_next(store, row))
        if (rankset_has(ranks, column_int32(row, 0)))
            index_set(hosts, hash_text(0, column_text(row, 1)), 1);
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
    sqlite3_stmt *row =
        SELECT(store,
               "SELECT min(start_ns), max(end_ns) FROM raw_windows"
               "  WHERE job = ? AND end_ns >= ? AND start_ns <= ?",
               INT(job), earliest(selection->since_ns), latest(selection->until_ns));
    bool found = database_next(store, row);
    *start_ns = found ? column_uint(row, 0) : 0;
    *end_ns = found ? column_uint(row, 1) : 0;
}

void windows_find(struct store *store, int64_t job, const struct window_filter *filter,
                  struct window_ids *out)
{
    struct index hosts = {0};
    if (filter->ranks)
        find_hosts(store, job, filter->ranks, &hosts);
    sqlite3_stmt *row =
        SELECT(store,
               "SELECT id, host FROM raw_windows WHERE job = ?1 AND end_ns >= ?2 AND start_ns <= ?3"
               "  AND (?4 IS NULL OR host = ?4) AND ?5 IN (0, content) ORDER BY end_ns",
               INT(job), earliest(filter->since_ns), latest(filter->until_ns), TEXT(filter->host),
               INT(filter->content));
    while (database_next(store, row))
        if (!filter->ranks || index_get(&hosts, hash_text(0, column_text(row, 1))))
            *ARRAY_PUSH(&out->ids) = column_int(row, 0);
    index_free(&hosts);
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
            EXECUTE(store, "DELETE FROM raw_windows WHERE id = ?", INT(found.ids.items[i]));
            index_remove(&jobs, process_id);
            window_save(store, &window, host, &jobs, from_job);
            if (to_job) {
                index_set(&jobs, process_id, (uint64_t)to_job);
                window_save(store, &window, host, &jobs, to_job);
            }
        }
        index_free(&jobs);
    }
    window_clear(&window);
    free(found.ids.items);
}
