/* Merges a job's rollups and windows into one profile, or into the totals of its series. */
#include "base/text.h"
#include "store/clickhouse/read.h"
#include "store/health/history.h"
#include "store/ingest/stacks.h"
#include "store/read/read_plan.h"
#include "store/retention/rollups.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#define PROFILE_STACKS_MAX 2000000
#define BREAKDOWN_ROWS_MAX 2000000

static void check_limit(struct store *store, size_t count, size_t limit, const char *things)
{
    if (count > limit)
        database_fail_because(store, -E2BIG, "Narrow it with --since, --until or --ranks.",
                              "the answer has over %zu %s", limit, things);
}

static void add_to_breakdown(const struct window *window, const struct index *ranks,
                             const struct profile_request *request, struct breakdown *breakdown)
{
    ARRAY_EACH (sample, &window->samples) {
        const struct batch_thread *thread = &window->threads.items[sample->thread];
        int32_t rank = process_rank_of(ranks, thread->process_id);
        if (rank < 0 || !phase_matches(thread->phase, request->phase))
            continue;
        struct breakdown_process *process = breakdown_process(breakdown, thread->process_id);
        process->source.process.rank = rank;
        process->period_ns = window->period_ns;
        breakdown_add(breakdown, process, sample->origin,
                      (struct breakdown_row){sample->stack_id, profile_value(request->type, sample),
                                             breakdown_thread(process, thread)});
    }
}

/* Drops the samples of all but the threads that `wanted` names. */
static void keep_thread(struct window *window, const struct read_plan *plan, const char *wanted)
{
    CLEANUP_FREE bool *kept = xcalloc(window->threads.count + 1, sizeof(*kept));
    for (size_t i = 0; i < window->threads.count; i++) {
        const struct batch_thread *thread = &window->threads.items[i];
        kept[i] = strcmp(wanted, THREAD_MAIN)
                      ? !strcmp(wanted, thread->name) || !fnmatch(wanted, thread->name, 0)
                      : index_get(&plan->rank_pids, thread->process_id) == (uint64_t)thread->tid;
    }
    size_t count = 0;
    ARRAY_EACH (sample, &window->samples)
        if (kept[sample->thread])
            window->samples.items[count++] = *sample;
    window->samples.count = count;
}

struct summing {
    struct store *store;
    const struct read_plan *plan;
    struct summary *summary;
    struct breakdown *breakdown; /* May be NULL. */
};

static void check_size(struct store *store, const struct summary *summary)
{
    check_limit(store, summary_size(summary), summary->request ? PROFILE_STACKS_MAX : TOTALS_MAX,
                summary->request ? "distinct stacks" : "series");
}

static void add_window(void *context, struct window *window)
{
    const struct summing *summing = context;
    const struct profile_request *request = summing->summary->request;
    const struct index *ranks = &summing->plan->process_ranks;
    if (request && *request->thread)
        keep_thread(window, summing->plan, request->thread);
    summary_add_window(summing->summary, window, ranks);
    if (request && summing->breakdown) {
        add_to_breakdown(window, ranks, request, summing->breakdown);
        check_limit(summing->store, summing->breakdown->row_count, BREAKDOWN_ROWS_MAX,
                    "stacks, counting each thread's apart");
    }
    check_size(summing->store, summing->summary);
}

/* Adds up what the plan names, also into `breakdown` unless that is NULL. */
static void summarize(struct store *store, const struct read_plan *plan, struct summary *summary,
                      struct breakdown *breakdown)
{
    struct summing summing = {store, plan, summary, breakdown};
    if (store->restored) {
        clickhouse_summarize(store, plan, summary, add_window, &summing);
        check_size(store, summary);
        return;
    }
    CLEANUP(window_clear) struct window window = {0};
    /* Rollups come first, since a stack's ranks stay exact longest if they are added in order. */
    for (size_t i = 0; i < plan->rollups.count && database_may_continue(store); i++) {
        rollups_load(store, plan->rollups.items[i], summary);
        check_size(store, summary);
    }
    for (size_t i = 0; i < plan->to_subtract.count && database_may_continue(store); i++)
        if (window_view(store, plan->to_subtract.items[i], &window))
            summary_subtract_samples(summary, &window, &plan->excluded_ranks);
    for (size_t i = 0; i < plan->windows.count && database_may_continue(store); i++)
        if (window_view(store, plan->windows.items[i], &window))
            add_window(&summing, &window);
}

static void fill_profile(const struct summary *summary, const struct rankset *excluded,
                         struct profile *profile)
{
    sample_sums_to_profile(&summary->chosen, excluded, profile);
    ARRAY_EACH (loss, &summary->losses.ranks) {
        if (rankset_has(excluded, loss->rank))
            continue;
        profile_rank(profile, loss->rank)->lost_samples += loss->amount.count;
        profile->lost_samples += loss->amount.count;
    }
    struct amount all = {0};
    ARRAY_EACH (rank, &summary->chosen.ranks) {
        all.count += rank->amount.count;
        all.us += rank->amount.us;
    }
    profile->sample_ns =
        profile->type == PROFILE_CPU && all.count ? all.us * MICROSECOND / all.count : MICROSECOND;
    profile->start_ns = summary->start_ns;
    profile->end_ns = summary->end_ns;
}

int store_read_profile(struct store *store, const struct profile_request *request,
                       struct profile *profile, struct error *err)
{
    database_begin(store, STORE_READ);
    profile->one_thread = *request->thread;
    struct read_plan plan = read_plan_make(store, &request->selection, WINDOW_SAMPLES,
                                           request->with_breakdown || profile->one_thread);
    TEXT_COPY(profile->job, plan.job_name);
    profile->type = request->type;
    rankset_add_all(&profile->missing, &plan.missing);
    INDEX_EACH (slot, &plan.process_ranks)
        profile_rank(profile, (int32_t)slot->value - 1);
    struct summary summary = {.request = request};
    summarize(store, &plan, &summary, request->with_breakdown ? &profile->breakdown : NULL);
    fill_profile(&summary, &plan.excluded, profile);
    if (request->with_steps)
        profile->steps = health_count_steps(store, plan.job, profile->start_ns, profile->end_ns);
    summary_clear(&summary);
    read_plan_free(&plan);
    if (database_may_continue(store) && !stacks_load_all(store, profile))
        database_fail_damaged(store, "a sampled stack is missing or altered");
    database_may_continue(store); /* A cancelled load leaves stacks out. */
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

int store_read_totals(struct store *store, const struct totals_request *request,
                      struct totals *totals, struct error *err)
{
    const struct selection *selection = &request->selection;
    database_begin(store, STORE_READ);
    struct read_plan plan = read_plan_make(store, selection, WINDOW_SERIES, request->by_rank);
    struct summary summary = {.by_rank = request->by_rank};
    summarize(store, &plan, &summary, NULL);
    *totals = summary.totals;
    summary.totals = (struct totals){0};
    TEXT_COPY(totals->job, plan.job_name);
    rankset_add_all(&totals->ranks, &plan.ranks);
    rankset_add_all(&totals->missing, &plan.missing);
    /* A rate is over all the time that the job was watched, and not just when it recorded. */
    windows_span(store, plan.job, selection, &totals->start_ns, &totals->end_ns);
    if (summary.end_ns && (!totals->end_ns || summary.start_ns < totals->start_ns))
        totals->start_ns = summary.start_ns;
    totals->end_ns = MAX(totals->end_ns, summary.end_ns);
    summary_clear(&summary);
    read_plan_free(&plan);
    int rc = database_end(store, err);
    if (rc < 0)
        totals_clear(totals);
    totals_sort(totals);
    return rc;
}
