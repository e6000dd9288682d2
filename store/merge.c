/* Merges a job's windows into one profile, or into the totals of its series. */
#include "base/text.h"
#include "store/reading.h"
#include "store/stacks.h"

#define PROFILE_STACKS_MAX 2000000
#define BREAKDOWN_ROWS_MAX 2000000

static void add_samples(const struct reading *reading, const char *phase, struct profile *profile)
{
    const struct window *window = &reading->window;
    bool used = false;
    for (size_t i = 0; i < window->samples.count; i++) {
        const struct sample *sample = &window->samples.items[i];
        const struct batch_thread *thread = &window->threads.items[sample->thread];
        int32_t rank = reading_rank_of(reading, thread->process_id);
        if (rank < 0 || !phase_matches(thread->phase, phase))
            continue;
        profile_add(profile, sample->stack_id, rank, profile_value(profile->type, sample));
        used = true;
    }
    for (size_t i = 0; i < window->losses.count; i++) {
        const struct window_loss *loss = &window->losses.items[i];
        int32_t rank = reading_rank_of(reading, loss->process_id);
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

static void break_down(struct reading *reading, const char *phase, struct profile *profile)
{
    const struct window *window = &reading->window;
    for (size_t i = 0; i < window->samples.count; i++) {
        const struct sample *sample = &window->samples.items[i];
        const struct batch_thread *thread = &window->threads.items[sample->thread];
        int32_t rank = reading_rank_of(reading, thread->process_id);
        if (rank < 0 || !phase_matches(thread->phase, phase))
            continue;
        struct breakdown_process *process =
            breakdown_process(&profile->breakdown, thread->process_id);
        process->source.process.rank = rank;
        process->period_ns = window->period_ns;
        breakdown_add(&profile->breakdown, process, sample->origin,
                      (struct breakdown_row){sample->stack_id, profile_value(profile->type, sample),
                                             breakdown_thread(process, thread)});
    }
    reading_limit(reading, profile->breakdown.row_count, BREAKDOWN_ROWS_MAX,
                  "stacks, counting each thread's apart");
}

int store_read_profile(struct store *store, const struct profile_request *request,
                       struct profile *profile, struct error *err)
{
    struct reading reading;
    reading_begin(&reading, store, &request->selection, WINDOW_SAMPLES);
    TEXT_COPY(profile->job, reading.job_name);
    profile->type = request->type;
    rankset_add_all(&profile->missing, &reading.missing);
    INDEX_EACH (slot, &reading.process_ranks)
        profile_rank(profile, reading_rank_of(&reading, slot->key));
    while (reading_next(&reading)) {
        add_samples(&reading, request->phase, profile);
        if (request->with_breakdown)
            break_down(&reading, request->phase, profile);
        reading_limit(&reading, profile->stacks.count, PROFILE_STACKS_MAX, "distinct stacks");
    }
    for (size_t i = 0; i < profile->stacks.count && reading_may_go_on(&reading); i++)
        if (!stacks_load(store, &profile->dictionary, profile->stacks.items[i].id))
            database_fail_damaged(store, "a sampled stack is missing or altered");
    int rc = reading_end(&reading, err);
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
    struct reading reading;
    reading_begin(&reading, store, selection, WINDOW_SERIES);
    TEXT_COPY(totals->job, reading.job_name);
    rankset_add_all(&totals->ranks, &reading.ranks);
    rankset_add_all(&totals->missing, &reading.missing);
    /* A rate is over all the time that the job was watched, and not just when it recorded. */
    windows_span(store, reading.job, selection, &totals->start_ns, &totals->end_ns);
    while (reading_next(&reading)) {
        for (size_t i = 0; i < reading.window.series.count; i++) {
            const struct series *series = &reading.window.series.items[i];
            int32_t rank = reading_rank_of(&reading, series->process_id);
            if (rank >= 0)
                totals_add(totals, series, request->by_rank ? rank : -1);
        }
        reading_limit(&reading, totals->series.count, TOTALS_MAX, "series");
    }
    int rc = reading_end(&reading, err);
    if (rc < 0)
        totals_clear(totals);
    totals_sort(totals);
    return rc;
}
