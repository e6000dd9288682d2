/* Follows windows, as a breakdown of their samples or as each process's series. */
#include "metrics/profile/plumbing.h"
#include "store/export/follow_internal.h"
#include "store/ingest/stacks.h"
#include "store/ingest/windows.h"
#include "store/read/process_row.h"

#include <errno.h>
#include <string.h>

#define PREFETCH_ROWS 12
#define CACHED_STACKS_MAX 1000000 /* Callers count too. This many take about 130 MB. */

/* One read by a follower, in a transaction of its own. */
struct follow_pass {
    struct store *store;
    struct follower follower; /* A copy, which replaces the caller's if the pass succeeds. */
    enum window_content content;
    int64_t newest;

    struct window window;   /* The current window. */
    struct index sources;   /* The current window's processes that are part of a job, by id. */
    struct index processes; /* The ids of the processes in every window taken so far. */
};

static void follow_pass_begin(struct follow_pass *pass, struct store *store,
                              const struct follower *follower, enum window_content content)
{
    *pass = (struct follow_pass){.store = store, .follower = *follower, .content = content};
    pass->follower.expired = pass->follower.damaged = 0;
    pass->follower.more = false;
    database_begin(store, STORE_READ);
    pass->newest = stream_newest(store, STREAM_WINDOWS);
}

static void move_rows(struct window *from, struct window *to)
{
    ARRAY_EACH (loss, &from->losses)
        *ARRAY_PUSH(&to->losses) = *loss;
    ARRAY_EACH (sample, &from->samples) {
        sample->thread += (uint32_t)to->threads.count;
        *ARRAY_PUSH(&to->samples) = *sample;
    }
    ARRAY_EACH (thread, &from->threads)
        *ARRAY_PUSH(&to->threads) = *thread;
    ARRAY_EACH (series, &from->series)
        *ARRAY_PUSH(&to->series) = *series;
    from->series.count = 0;
    pool_adopt(&to->pool, &from->pool);
}

/* The window as it arrived, with the parts that have since gone to other jobs. */
static bool load_with_moved_rows(struct store *store, int64_t id, struct window *window)
{
    struct row_ids parts = {0};
    CLEANUP(window_clear) struct window part = {0};
    SELECT_IDS(store, &parts, "SELECT id FROM raw_windows WHERE origin = ?", INT(id));
    bool loaded = window_view(store, id, window);
    for (size_t i = 0; loaded && i < parts.count; i++)
        if ((loaded = window_view(store, parts.items[i], &part)))
            move_rows(&part, window);
    free(parts.items);
    return loaded;
}

/* A damaged window is counted and does not fail the pass. */
static bool load_window(struct follow_pass *pass, int64_t id)
{
    bool loaded = load_with_moved_rows(pass->store, id, &pass->window);
    if (!loaded && pass->store->failure == -EUCLEAN) {
        pass->store->failure = 0;
        pass->follower.damaged++;
    }
    return loaded;
}

/* Loads a window and its sources. */
static bool load(struct follow_pass *pass, int64_t id)
{
    index_free_with_values(&pass->sources);
    if (!load_window(pass, id))
        return false;
    CLEANUP(index_free) struct index processes = {0};
    window_list_processes(&pass->window, 1, &processes);
    INDEX_EACH (slot, &processes) {
        struct source source;
        if (!process_row_load(pass->store, slot->key, &source))
            continue;
        source.start_ns = pass->window.start_ns;
        source.end_ns = pass->window.end_ns;
        index_put(&pass->sources, slot->key, xmemdup(&source, sizeof(source)));
    }
    return true;
}

static bool is_young_rank(const struct source *source, uint64_t age_ns)
{
    const struct process *process = &source->process;
    return process->role == ROLE_RANK && !process->end_ns &&
           source->end_ns < process->start_ns + age_ns && strcmp(source->job, MESH_JOB) != 0;
}

static bool must_wait(struct follow_pass *pass, int64_t number)
{
    struct follower *follower = &pass->follower;
    bool is_held = false, is_repeat = false;
    INDEX_EACH (slot, &pass->sources) {
        const struct source *source = slot->pointer;
        bool is_launcher_job = job_is_named_after_launcher(source->job);
        uint64_t wait_ns = is_launcher_job ? LAUNCHER_SETTLE_NS : SETTLE_NS;
        is_repeat |= index_get(&pass->processes, slot->key) != 0;
        is_held |= follower->holds_new_ranks && is_young_rank(source, wait_ns) &&
                   hold_applies(is_launcher_job ? &follower->launcher_hold : &follower->rank_hold,
                                wait_ns, number, pass->newest);
    }
    follower->more = is_repeat && !is_held;
    return is_repeat || is_held;
}

/* The next stored window's number, or 0 at the end. Counts the numbers before it as expired. */
static int64_t find_next(struct follow_pass *pass, bool *is_wanted)
{
    struct follower *follower = &pass->follower;
    sqlite3_stmt *row =
        SELECT(pass->store, "SELECT id, content FROM raw_windows WHERE id > ? ORDER BY id LIMIT 1",
               INT(follower->position));
    int64_t number = database_next(pass->store, row) ? column_int(row, 0) : 0;
    *is_wanted = number && column_int(row, 1) == pass->content;
    int64_t before = number ? number - 1 : MAX(pass->newest, follower->position);
    follower->expired += (uint64_t)(before - follower->position);
    follower->position = before;
    return number;
}

/* Loads the next window, unless that must wait for a later pass or the pass `is_full`. */
static bool follow_pass_next(struct follow_pass *pass, bool is_full)
{
    bool is_wanted;
    for (int64_t number; (number = find_next(pass, &is_wanted));) {
        if (is_wanted && is_full) {
            pass->follower.more = true;
            return false;
        }
        is_wanted = is_wanted && load(pass, number);
        if (is_wanted && must_wait(pass, number))
            return false;
        pass->follower.position = number;
        if (is_wanted) {
            INDEX_EACH (slot, &pass->sources)
                index_set(&pass->processes, slot->key, 1);
            return true;
        }
    }
    return false;
}

static int follow_pass_end(struct follow_pass *pass, struct follower *follower, struct error *err)
{
    window_clear(&pass->window);
    index_free_with_values(&pass->sources);
    index_free(&pass->processes);
    pass->follower.backlog = (uint64_t)MAX(pass->newest - pass->follower.position, 0);
    int rc = database_end(pass->store, err);
    if (rc == 0)
        *follower = pass->follower;
    return rc;
}

void follow_windows(struct store *store, struct follower *follower, window_taker *take,
                    void *context)
{
    struct follow_pass pass = {store, *follower, .newest = stream_newest(store, STREAM_WINDOWS)};
    pass.follower.expired = pass.follower.damaged = 0;
    bool has_room = true, is_wanted;
    for (int64_t number; has_room && (number = find_next(&pass, &is_wanted));) {
        if (load_window(&pass, number))
            has_room = take(context, number, &pass.window);
        pass.follower.position = number;
    }
    pass.follower.more = pass.follower.position < pass.newest;
    window_clear(&pass.window);
    *follower = pass.follower;
}

void stack_cache_clear(struct stack_cache *cache)
{
    dictionary_free(&cache->stored);
    dictionary_free(&cache->dictionary);
    index_free(&cache->folded_ids);
}

static uint64_t load_folded(struct follow_pass *pass, struct stack_cache *cache, uint64_t id)
{
    struct frame *frames[STACK_DEPTH_MAX];
    size_t depth = 0;
    if (stacks_load(pass->store, &cache->stored, id))
        depth = dictionary_expand(&cache->stored, id, frames);
    if (depth)
        return dictionary_add(&cache->dictionary, frames, plumbing_fold(frames, depth));
    pass->follower.damaged++;
    return stacks_add_missing(&cache->dictionary);
}

static uint64_t folded_id(struct follow_pass *pass, struct stack_cache *cache, uint64_t id)
{
    uint64_t folded = index_get(&cache->folded_ids, id);
    if (!folded)
        index_set(&cache->folded_ids, id, folded = load_folded(pass, cache, id));
    return folded;
}

/* Where the samples of one of a window's threads go. */
struct breakdown_target {
    struct breakdown_process *process; /* NULL if the process is part of no job. */
    uint32_t thread;
};

static void add_samples(struct follow_pass *pass, struct stack_cache *stacks, struct breakdown *out)
{
    const struct window *window = &pass->window;
    CLEANUP_FREE struct breakdown_target *targets =
        xcalloc(window->threads.count, sizeof(*targets));
    for (size_t i = 0; i < window->threads.count; i++) {
        const struct batch_thread *thread = &window->threads.items[i];
        const struct source *source = index_find(&pass->sources, thread->process_id);
        if (!source)
            continue;
        struct breakdown_process *process = breakdown_process(out, thread->process_id);
        if (!process->threads.count) {
            process->source = *source;
            process->period_ns = window->period_ns;
            index_reserve(&process->row_positions, window->samples.count / pass->sources.count);
        }
        targets[i] = (struct breakdown_target){process, breakdown_thread(process, thread)};
    }
    ARRAY_EACH (loss, &window->losses) {
        struct breakdown_process *process = breakdown_find(out, loss->process_id);
        if (process)
            process->lost_samples += loss->samples;
    }
    ARRAY_EACH (sample, &window->samples) {
        if (window->samples.items + window->samples.count - sample > PREFETCH_ROWS)
            index_prefetch(&stacks->folded_ids, sample[PREFETCH_ROWS].stack_id);
        const struct breakdown_target *target = &targets[sample->thread];
        uint64_t value = sample->origin == ORIGIN_CPU ? sample->count : sample->ns;
        if (target->process)
            breakdown_add(out, target->process, sample->origin,
                          (struct breakdown_row){folded_id(pass, stacks, sample->stack_id), value,
                                                 target->thread});
    }
}

int store_follow_samples(struct store *store, struct follower *follower, size_t rows,
                         struct stack_cache *stacks, struct breakdown *out, struct error *err)
{
    if (stacks->stored.stacks.count > CACHED_STACKS_MAX)
        stack_cache_clear(stacks);
    struct follow_pass pass;
    follow_pass_begin(&pass, store, follower, WINDOW_SAMPLES);
    while (follow_pass_next(&pass, out->row_count >= rows))
        add_samples(&pass, stacks, out);
    int rc = follow_pass_end(&pass, follower, err);
    if (rc < 0) {
        breakdown_clear(out);
        stack_cache_clear(stacks); /* The failure may have been cached as missing stacks. */
    }
    breakdown_sort(out);
    return rc;
}

static int compare_series(const void *left, const void *right)
{
    const struct series *a = left, *b = right;
    if (a->process_id != b->process_id)
        return COMPARE(a->process_id, b->process_id);
    int order = strcmp(a->name, b->name);
    return order ? order : COMPARE(a->kind, b->kind);
}

static void move_series(struct follow_pass *pass, struct series_sources *out)
{
    struct window *window = &pass->window;
    ARRAY_SORT(&window->series, compare_series);
    struct source_series *current = NULL;
    ARRAY_EACH (series, &window->series) {
        const struct source *source = index_find(&pass->sources, series->process_id);
        if (!source)
            continue;
        if (!current || current->source.process.id != series->process_id) {
            current = ARRAY_PUSH(&out->sources);
            current->source = *source;
        }
        *ARRAY_PUSH(&current->series) = *series;
        out->row_count++;
    }
    window->series.count = 0;
    pool_adopt(&out->pool, &window->pool);
}

int store_follow_series(struct store *store, struct follower *follower, size_t rows,
                        struct series_sources *out, struct error *err)
{
    struct follow_pass pass;
    follow_pass_begin(&pass, store, follower, WINDOW_SERIES);
    while (follow_pass_next(&pass, out->row_count >= rows))
        move_series(&pass, out);
    int rc = follow_pass_end(&pass, follower, err);
    if (rc < 0)
        series_sources_clear(out);
    return rc;
}

void series_sources_clear(struct series_sources *set)
{
    ARRAY_EACH (source, &set->sources)
        free(source->series.items);
    pool_free(&set->pool);
    free(set->sources.items);
    *set = (struct series_sources){0};
}
