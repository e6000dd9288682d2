/* One batch, one transaction: its processes, stacks and windows, and the agent's cursor. */
#include "store/marker_rows.h"
#include "store/processes.h"
#include "store/stacks.h"
#include "store/windows.h"

#include <errno.h>

/* Far above anything real, and low enough that sums stay within SQL's integers. */
#define COUNT_MAX (UINT64_C(1) << 32)
#define DURATION_MAX_NS (UINT64_C(1) << 53)

/* What is wrong with the batch, or NULL. */
static const char *find_flaw(const struct stored_agent *from, const struct batch *batch)
{
    const char *flaw = NULL;
    if (from->sequence > INT64_MAX || batch->start_ns > INT64_MAX || batch->end_ns > INT64_MAX)
        flaw = "its number or time is out of range";
    struct index listed = {0};
    for (size_t i = 0; i < batch->processes.count; i++) {
        const struct batch_process *entry = &batch->processes.items[i];
        if (entry->lost_samples > COUNT_MAX || entry->process.rank > RANK_MAX)
            flaw = "a process has a number out of range";
        index_set(&listed, entry->process.id, 1);
    }
    for (size_t i = 0; i < batch->samples.count; i++) {
        const struct sample *sample = &batch->samples.items[i];
        if (sample->thread >= batch->threads.count ||
            !index_get(&listed, batch->threads.items[sample->thread].process_id))
            flaw = "a sample has no thread or process";
        if (!sample->stack_id || sample->count > COUNT_MAX || sample->ns > DURATION_MAX_NS)
            flaw = "a sample has a number out of range";
    }
    for (size_t i = 0; i < batch->series.count; i++) {
        const struct series *series = &batch->series.items[i];
        if (!index_get(&listed, series->process_id))
            flaw = "a series has no process";
    }
    index_free(&listed);
    return flaw;
}

static uint64_t process_of(const struct batch *batch, const struct sample *sample)
{
    return batch->threads.items[sample->thread].process_id;
}

static void save_stacks(struct store *store, const struct batch *batch, const struct index *jobs,
                        struct stack_ids *missing)
{
    struct index seen = {0};
    for (size_t i = 0; i < batch->samples.count; i++) {
        const struct sample *sample = &batch->samples.items[i];
        if (!index_get(jobs, process_of(batch, sample)) || index_get(&seen, sample->stack_id))
            continue;
        index_set(&seen, sample->stack_id, 1);
        if (!stacks_save(store, &batch->dictionary, sample->stack_id))
            *ARRAY_PUSH(&missing->ids) = sample->stack_id;
    }
    index_free(&seen);
}

static void save_windows(struct store *store, const char *host, const struct batch *batch,
                         const struct index *jobs)
{
    struct window window = {
        .start_ns = batch->start_ns,
        .end_ns = MAX(batch->start_ns, batch->end_ns), /* The clock may have been set back. */
        .period_ns = batch->period_ns,
        .threads = {batch->threads.items, batch->threads.count, 0},
        .samples = {batch->samples.items, batch->samples.count, 0},
        .series = {batch->series.items, batch->series.count, 0},
    };
    for (size_t i = 0; i < batch->processes.count; i++) {
        const struct batch_process *entry = &batch->processes.items[i];
        if (entry->lost_samples)
            *ARRAY_PUSH(&window.losses) =
                (struct window_loss){entry->process.id, entry->lost_samples};
    }
    struct index saved = {0};
    INDEX_EACH (slot, jobs) {
        if (!index_get(&saved, slot->value))
            window_save(store, &window, host, jobs, (int64_t)slot->value);
        index_set(&saved, slot->value, 1);
    }
    index_free(&saved);
    free(window.losses.items);
}

static void add_counts(struct store *store, const struct batch *batch)
{
    struct index counts = {0};
    for (size_t i = 0; i < batch->samples.count; i++) {
        const struct sample *sample = &batch->samples.items[i];
        uint64_t id = process_of(batch, sample), count = profile_value(PROFILE_CPU, sample);
        if (count)
            index_set(&counts, id, index_get(&counts, id) + count);
    }
    for (size_t i = 0; i < batch->processes.count; i++) {
        const struct batch_process *entry = &batch->processes.items[i];
        EXECUTE(store,
                "UPDATE raw_processes SET samples = samples + ?, lost_samples = lost_samples + ?"
                "  WHERE id = ? AND job IS NOT NULL",
                INT(index_get(&counts, entry->process.id)), INT(entry->lost_samples),
                INT(entry->process.id));
        index_remove(&counts, entry->process.id);
    }
    index_free(&counts);
}

/* Returns false if the cursor is already at or past this batch. */
static bool advance_cursor(struct store *store, const struct stored_agent *from, uint64_t end_ns)
{
    return EXECUTE(store,
                   "INSERT INTO raw_agents VALUES (?1, ?2, ?3, max(?3 - 1, 0), ?4, ?5, ?6)"
                   "  ON CONFLICT DO UPDATE SET"
                   "    dropped_batches = dropped_batches + (?3 - sequence - 1), sequence = ?3,"
                   "    seen_ns = ?4, host = ?5, sampler = iif(?6 = '', sampler, ?6)"
                   "  WHERE sequence < ?3 RETURNING 1",
                   INT(from->id), INT(from->epoch), INT(from->sequence), INT(end_ns),
                   TEXT(from->host), TEXT(from->sampler));
}

int store_ingest(struct store *store, const struct stored_agent *from, const struct batch *batch,
                 struct stack_ids *missing, struct error *err)
{
    const char *flaw = find_flaw(from, batch);
    if (flaw)
        return fail_because(err, -EBADMSG, "a batch from %s is invalid: %s", from->host, flaw);

    enum ingest_result result = INGEST_DUPLICATE;
    struct index jobs = {0};
    database_begin(store, STORE_WRITE);
    if (advance_cursor(store, from, batch->end_ns)) {
        size_t missing_before = missing->ids.count;
        processes_apply(store, from, batch, &jobs);
        save_stacks(store, batch, &jobs, missing);
        result = missing->ids.count > missing_before ? INGEST_NEEDS_STACKS : INGEST_STORED;
    }
    if (result == INGEST_STORED) {
        save_windows(store, from->host, batch, &jobs);
        add_counts(store, batch);
        marker_rows_ingest(store, batch, &jobs);
    } else {
        database_script(store, "ROLLBACK");
    }
    index_free(&jobs);
    int rc = database_end(store, err);
    return rc < 0 ? rc : (int)result;
}
