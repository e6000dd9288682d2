/* Merges a job's windows into one profile. */
#include "store/jobs.h"
#include "store/stacks.h"
#include "store/windows.h"

#include <errno.h>
#include <string.h>

#define PROFILE_STACKS_MAX 2000000

struct merge {
    struct store *store;
    const struct profile_request *request;
    struct profile *profile;
    struct index ranks; /* From a selected process to its rank plus one. */
};

static void fail_no_ranks(struct merge *merge, const struct rankset *present)
{
    struct buffer known = {0};
    rankset_format(present, &known);
    struct error err;
    fail_because(&err, -ENOENT, "job %s has no data from the selected ranks", merge->profile->job);
    error_advise(&err, "Its ranks are %s. Choose among them, for --ranks and --against alike.",
                 buffer_text(&known));
    database_fail(merge->store, -ENOENT, &err);
    buffer_free(&known);
}

static void find_missing(struct merge *merge, const struct rankset *present, int32_t world_size)
{
    struct rankset *missing = &merge->profile->missing;
    if (world_size)
        rankset_add_range(missing, 0, world_size - 1);
    ranks_remove(missing, present);
    if (merge->request->selection.ranks.ranges.count)
        ranks_keep(missing, &merge->request->selection.ranks);
}

static void select_processes(struct merge *merge, int64_t job)
{
    struct rankset present = {0};
    sqlite3_stmt *row = SELECT(
        merge->store, "SELECT id, rank FROM raw_processes WHERE job = ? AND rank BETWEEN 0 AND ?",
        INT(job), INT(RANK_MAX));
    while (database_next(merge->store, row)) {
        int32_t rank = column_int32(row, 1);
        rankset_add(&present, rank);
        if (selection_has_rank(&merge->request->selection, rank)) {
            index_set(&merge->ranks, column_uint(row, 0), (uint64_t)rank + 1);
            profile_rank(merge->profile, rank);
        }
    }
    int32_t attempt;
    find_missing(merge, &present, jobs_world_size(merge->store, job, &attempt));
    if (!merge->ranks.count)
        fail_no_ranks(merge, &present);
    rankset_free(&present);
}

/* The rank of a selected process, or -1. */
static int32_t rank_of(const struct merge *merge, uint64_t process_id)
{
    return (int32_t)index_get(&merge->ranks, process_id) - 1;
}

static void add_window(struct merge *merge, const struct window *window)
{
    struct profile *profile = merge->profile;
    const char *phase = merge->request->phase;
    bool used = false;
    for (size_t i = 0; i < window->samples.count; i++) {
        const struct sample *sample = &window->samples.items[i];
        const struct batch_thread *thread = &window->threads.items[sample->thread];
        int32_t rank = rank_of(merge, thread->process_id);
        if (rank < 0 || (*phase && strcmp(phase, thread->phase) != 0))
            continue;
        profile_add(profile, sample->stack_id, rank, profile_value(profile->type, sample));
        used = true;
    }
    for (size_t i = 0; i < window->losses.count; i++) {
        const struct window_loss *loss = &window->losses.items[i];
        int32_t rank = rank_of(merge, loss->process_id);
        if (rank < 0)
            continue;
        profile_rank(profile, rank)->lost_samples += loss->samples;
        profile->lost_samples += loss->samples;
        used = true;
    }
    if (used) {
        if (!profile->end_ns || window->start_ns < profile->start_ns)
            profile->start_ns = window->start_ns;
        profile->end_ns = MAX(profile->end_ns, window->end_ns);
    }
}

static bool may_go_on(struct merge *merge)
{
    struct error err;
    if (atomic_load(&merge->store->cancelled)) {
        fail_because(&err, -ECANCELED, "the profile was cancelled");
        database_fail(merge->store, -ECANCELED, &err);
    } else if (merge->profile->stacks.count > PROFILE_STACKS_MAX) {
        fail_because(&err, -E2BIG, "the profile has over %d distinct stacks", PROFILE_STACKS_MAX);
        error_advise(&err, "Narrow it with --since, --until or --ranks.");
        database_fail(merge->store, -E2BIG, &err);
    }
    return !merge->store->failure;
}

static void add_windows(struct merge *merge, int64_t job)
{
    const struct selection *selection = &merge->request->selection;
    struct window_ids found = {0};
    struct window window = {0};
    struct window_filter filter = {
        .ranks = selection->ranks.ranges.count ? &selection->ranks : NULL,
        .since_ns = selection->since_ns,
        .until_ns = selection->until_ns,
    };
    windows_find(merge->store, job, &filter, &found);
    for (size_t i = 0; i < found.ids.count && may_go_on(merge); i++)
        if (window_load(merge->store, found.ids.items[i], &window))
            add_window(merge, &window);
    window_clear(&window);
    free(found.ids.items);
}

int store_read_profile(struct store *store, const struct profile_request *request,
                       struct profile *profile, struct error *err)
{
    struct merge merge = {.store = store, .request = request, .profile = profile};
    profile->type = request->type;
    database_begin(store, STORE_READ);
    int64_t job = jobs_find(store, request->selection.job, profile->job);
    select_processes(&merge, job);
    add_windows(&merge, job);
    for (size_t i = 0; i < profile->stacks.count && may_go_on(&merge); i++)
        if (!stacks_load(store, &profile->dictionary, profile->stacks.items[i].id))
            database_fail_damaged(store, "a sampled stack is missing or altered");
    index_free(&merge.ranks);
    int rc = database_end(store, err);
    if (rc < 0) {
        profile_clear(profile);
        return rc;
    }
    if (!request->plumbing)
        profile_fold_plumbing(profile);
    profile_sort(profile);
    return 0;
}
