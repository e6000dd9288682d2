/* The table `samples`: every row of every window, with its process's identity. */
#include "base/text.h"
#include "store/scan.h"
#include "store/windows.h"

#define OWNERS_CACHED_MAX 65536

enum {
    JOB,
    ATTEMPT,
    RANK,
    ROLE,
    HOST,
    PID,
    CONTAINER,
    OS_THREAD_ID,
    THREAD_NAME,
    PHASE,
    START_NS,
    END_NS,
    TYPE,
    STACK_ID,
    VALUE,
    DURATION_US,
};

struct owner {
    bool counts;
    int32_t attempt, rank, pid;
    enum role role;
    char job[JOB_LABEL_SIZE], host[HOST_NAME_SIZE], container[65];
};

struct samples_scan {
    struct window_ids windows;
    size_t next_window, next_sample;
    struct window window;
    struct index owners; /* By process id. */
};

static const struct owner *owner_of(struct scan *scan, uint64_t process_id)
{
    struct samples_scan *state = scan->state;
    struct owner *owner = index_find(&state->owners, process_id);
    if (owner)
        return owner;
    if (state->owners.count >= OWNERS_CACHED_MAX)
        index_free_with_values(&state->owners);
    owner = NEW(struct owner);
    index_put(&state->owners, process_id, owner);
    sqlite3_stmt *row = SELECT(scan->query->store,
                               "SELECT attempt, rank, pid, role, name, host, container"
                               "  FROM raw_processes p JOIN raw_jobs j ON j.id = p.job"
                               "  WHERE p.id = ?",
                               INT(process_id));
    owner->counts = database_next(scan->query->store, row);
    if (owner->counts) {
        owner->attempt = column_int32(row, 0);
        owner->rank = column_int32(row, 1);
        owner->pid = column_int32(row, 2);
        owner->role = column_int(row, 3) == ROLE_WORKER ? ROLE_WORKER : ROLE_RANK;
        TEXT_COPY(owner->job, column_text(row, 4));
        TEXT_COPY(owner->host, column_text(row, 5));
        TEXT_COPY(owner->container, column_text(row, 6));
    }
    return owner;
}

static void start(struct scan *scan)
{
    struct samples_scan *state = scan->state;
    struct store *store = scan->query->store;
    const struct selection *selection = &scan->query->request->selection;
    state->windows.ids.count = state->next_window = state->next_sample = 0;
    window_clear(&state->window);

    /* A window starts before it ends, so a bound on either column limits both. */
    int64_t since_ns = MAX(scan->bounds[START_NS].min, scan->bounds[END_NS].min);
    int64_t until_ns = MIN(scan->bounds[START_NS].max, scan->bounds[END_NS].max);
    struct window_filter filter = {
        .host = scan->bounds[HOST].text,
        .ranks = rankset_count(&scan->ranks) <= RANK_MAX ? &scan->ranks : NULL,
        .since_ns = MAX((uint64_t)MAX(since_ns, 0), selection->since_ns),
        .until_ns =
            MIN((uint64_t)MAX(until_ns, 1), selection->until_ns ? selection->until_ns : UINT64_MAX),
    };
    sqlite3_stmt *jobs =
        SELECT(store, "SELECT id, name FROM raw_jobs WHERE ?1 IN ('', name) ORDER BY recency",
               TEXT(selection->job));
    while (database_next(store, jobs))
        if (scan_wants_text(scan, JOB, column_text(jobs, 1)))
            windows_find(store, column_int(jobs, 0), &filter, &state->windows);
}

static bool load_next_window(struct scan *scan)
{
    struct samples_scan *state = scan->state;
    if (state->next_window == state->windows.ids.count || query_must_stop(scan->query))
        return false;
    /* A blob may be longer than the values that a query is allowed. */
    struct store *store = scan->query->store;
    int limit = sqlite3_limit(store->db, SQLITE_LIMIT_LENGTH, WINDOW_BYTES_MAX);
    bool loaded =
        window_load(store, state->windows.ids.items[state->next_window++], &state->window);
    sqlite3_limit(store->db, SQLITE_LIMIT_LENGTH, limit);
    state->next_sample = 0;
    return loaded;
}

static bool fill_row(struct scan *scan, const struct window *window, const struct sample *sample)
{
    const struct batch_thread *thread = &window->threads.items[sample->thread];
    const struct owner *owner = owner_of(scan, thread->process_id);
    enum profile_type type = sample->origin == ORIGIN_CPU ? PROFILE_CPU : PROFILE_OFF_CPU;
    if (!owner->counts || !rankset_has(&scan->ranks, owner->rank))
        return false;
    struct cell *row = scan->row;
    row[JOB] = text_cell(owner->job);
    row[ATTEMPT] = integer_cell(owner->attempt);
    row[RANK] = integer_cell(owner->rank);
    row[ROLE] = text_cell(role_name(owner->role));
    row[HOST] = text_cell(owner->host);
    row[PID] = integer_cell(owner->pid);
    row[CONTAINER] = optional_cell(owner->container);
    row[OS_THREAD_ID] = integer_cell(thread->tid);
    row[THREAD_NAME] = text_cell(thread->name);
    row[PHASE] = optional_cell(thread->phase);
    row[START_NS] = integer_cell((int64_t)window->start_ns);
    row[END_NS] = integer_cell((int64_t)window->end_ns);
    row[TYPE] = text_cell(profile_type_name(type));
    row[STACK_ID] = integer_cell((int64_t)sample->stack_id);
    row[VALUE] = integer_cell((int64_t)profile_value(type, sample));
    row[DURATION_US] = integer_cell((int64_t)profile_value(PROFILE_WALL, sample));
    return true;
}

static bool next(struct scan *scan)
{
    struct samples_scan *state = scan->state;
    for (;;) {
        while (state->next_sample >= state->window.samples.count)
            if (!load_next_window(scan))
                return false;
        uint64_t window_id = (uint64_t)state->windows.ids.items[state->next_window - 1];
        scan->row_id = window_id << 24 | state->next_sample;
        if (fill_row(scan, &state->window, &state->window.samples.items[state->next_sample++]))
            return true;
    }
}

static void release(struct scan *scan)
{
    struct samples_scan *state = scan->state;
    free(state->windows.ids.items);
    window_clear(&state->window);
    index_free_with_values(&state->owners);
}

/* Any pass decodes whole windows, so the costs keep this table in a join's outermost loop. */
const struct provider samples_provider = {
    .name = "scan_samples",
    .columns = "job TEXT, attempt INTEGER, rank INTEGER, role TEXT, host TEXT, pid INTEGER,"
               "container TEXT, os_thread_id INTEGER, thread_name TEXT, phase TEXT,"
               "start_ns INTEGER, end_ns INTEGER, type TEXT, stack_id INTEGER, value INTEGER,"
               "duration_us INTEGER",
    .number_hints = BIT(START_NS) | BIT(END_NS),
    .text_hints = BIT(JOB) | BIT(HOST),
    .rank_column = RANK,
    .cost = 1e8,
    .hinted_cost = 8e7,
    .state_size = sizeof(struct samples_scan),
    .start = start,
    .next = next,
    .release = release,
};
