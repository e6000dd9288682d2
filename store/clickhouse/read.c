#include "store/clickhouse/read.h"

#include "base/hash.h"
#include "store/clickhouse/blocks.h"
#include "store/clickhouse/read_rows.h"
#include "store/clickhouse/restore.h"
#include "store/clickhouse/sums.h"
#include "store/clickhouse/tables.h"

#include <inttypes.h>

#define FEW_PROCESSES 256 /* One query names at most this many. */
#define FEW_BLOCKS 4
#define LARGE_JOB_RANKS 1024
#define EXCLUDED_SHARE 4 /* Subtracting pays up to one excluded process per this many selected. */

struct summed_read {
    struct store *store;
    const struct read_plan *plan;
    struct summary *summary;
    struct block_choice choice;

    window_sink *sink;
    void *context;

    struct index listed; /* The processes to look at more closely. */
    bool has_moved_series;
    struct index phases; /* Hashes of those in `phase_list`. */
    struct buffer phase_list;
    uint64_t start_ns, end_ns;
};

struct ranked_process {
    int64_t id, rank;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct ranked_process *a = left, *b = right;
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->id, b->id);
}

/* Reads the processes of an index to ranks, in order of rank. */
static void read_processes(struct summed_read *read, const struct index *ranks, row_sink *sink)
{
    ARRAY(struct ranked_process) processes = {0};
    INDEX_EACH (slot, ranks)
        *ARRAY_PUSH(&processes) = (struct ranked_process){(int64_t)slot->key, (int64_t)slot->value};
    ARRAY_SORT(&processes, compare_ranks);
    bool is_small = processes.count <= FEW_PROCESSES && read->choice.blocks <= FEW_BLOCKS;
    for (size_t first = 0; first < processes.count; first += FEW_PROCESSES) {
        CLEANUP(buffer_free) struct buffer ids = {0};
        for (size_t i = first; i < MIN(processes.count, first + FEW_PROCESSES); i++)
            put_listed(&ids, processes.items[i].id);
        CLEANUP_FREE char *where = xasprintf("%s AND process IN (%s)", read->choice.rows, ids.data);
        if (read->summary->request)
            read_sample_rows(read->store, where, ids.data, sink, read);
        else
            read_series_rows(read->store, where, is_small, sink, read);
    }
    free(processes.items);
}

/* Runs a sum over the chosen rollups, and then over the rows at the edges. */
static void each_sum(struct summed_read *read, struct sum_query query,
                     void (*take)(struct summed_read *read, struct cursor *row))
{
    const char *parts[] = {read->choice.rollups, read->choice.edges}, *condition = query.where;
    for (size_t i = !parts[0]; i < LENGTH(parts); i++) {
        CLEANUP_FREE char *where = xasprintf("%s AND %s", parts[i], condition);
        query.of_rollups = i == 0;
        query.where = where;
        CLEANUP(buffer_free) struct buffer reply = {0};
        for (struct cursor rows = clickhouse_keep(sums_read(read->store, query), &reply);
             clickhouse_next(read->store, &rows);)
            take(read, &rows);
    }
}

static void take_time(struct summed_read *read, struct cursor *row, bool counts)
{
    uint64_t start_ns = cursor_uint(row, 8), end_ns = cursor_uint(row, 8);
    if (counts) {
        read->start_ns = read->end_ns ? MIN(read->start_ns, start_ns) : start_ns;
        read->end_ns = MAX(read->end_ns, end_ns);
    }
}

static bool is_wanted_type(const struct profile_request *request, unsigned type)
{
    return type < ORIGINS && (request->type == PROFILE_WALL ||
                              (request->type == PROFILE_CPU) == (type == ORIGIN_CPU));
}

static void note_phase(struct summed_read *read, const char *phase)
{
    if (index_get(&read->phases, hash_text(0, phase)))
        return;
    index_set(&read->phases, hash_text(0, phase), 1);
    buffer_putc(&read->phase_list, ',');
    put_literal(&read->phase_list, phase);
}

static void take_process(struct summed_read *read, struct cursor *row)
{
    const struct profile_request *request = read->summary->request;
    bool was_of_job = cursor_int(row, 8) == read->plan->job;
    int32_t sent_rank = (int32_t)cursor_int(row, 4);
    uint64_t process = cursor_uint(row, 8);
    unsigned type = cursor_u8(row);
    char phase[PHASE_NAME_SIZE];
    TAKE_TEXT(row, phase);
    struct amount amount;
    amount.count = cursor_uint(row, 8);
    amount.us = cursor_uint(row, 8);
    int32_t rank = process_rank_of(&read->plan->process_ranks, process);
    row->failed |= sent_rank < 0 || sent_rank > RANK_MAX;
    bool stands = was_of_job && rank == sent_rank;
    bool is_read =
        !request ? type == TYPE_SERIES
                 : type == TYPE_LOST || (type < ORIGINS && phase_matches(phase, request->phase));
    take_time(read, row, stands && is_read);
    if (!is_read || row->failed || (!was_of_job && rank < 0))
        return;
    read->has_moved_series |= !request && !stands;
    if (!stands)
        index_set(&read->listed, process, (uint64_t)sent_rank + 1);
    if (type == TYPE_LOST && stands)
        sample_sums_add_rank(&read->summary->losses, rank, (struct amount){.count = amount.count});
    if (request && was_of_job && is_wanted_type(request, type)) {
        sample_sums_add_rank(&read->summary->chosen, sent_rank, amount);
        note_phase(read, phase);
    }
}

static void take_stack(struct summed_read *read, struct cursor *row)
{
    int64_t dictionary = cursor_int(row, 8);
    uint64_t id = read_stack_id(read->store, dictionary, (uint32_t)cursor_uint(row, 4));
    struct amount amount;
    amount.count = cursor_uint(row, 8);
    amount.us = cursor_uint(row, 8);
    bool widened = cursor_u8(row);
    struct stack_sum *stack = sample_sums_add_stack(&read->summary->chosen, id, amount);
    for (struct cursor ranges = take_array(row, 8); cursor_left(&ranges) && !row->failed;) {
        uint64_t last = cursor_uint(&ranges, 4), first = cursor_uint(&ranges, 4);
        row->failed |= first > last || last > RANK_MAX;
        if (!row->failed)
            sample_sums_note_ranks(&read->summary->chosen, stack,
                                   (struct rank_range){(int32_t)first, (int32_t)last}, widened);
    }
}

static void take_series_sum(struct summed_read *read, struct cursor *row)
{
    CLEANUP(series_clear) struct series series = {0};
    if (take_series(row, &series))
        totals_add(&read->summary->totals, &series, -1);
}

static void add_rows(void *context, struct sent_as sent, struct window *window)
{
    (void)sent;
    struct summed_read *read = context;
    read->sink(read->context, window);
}

/* Moves rows that the sums hold under a job or rank that is not selected, or no longer theirs. */
static void correct(void *context, struct sent_as sent, struct window *window)
{
    struct summed_read *read = context;
    bool was_of_job = sent.job == read->plan->job;
    if (was_of_job && sent.rank == process_rank_of(&read->plan->process_ranks, sent.process))
        return;
    CLEANUP(index_free) struct index ranks = {0};
    index_set(&ranks, sent.process, (uint64_t)sent.rank + 1);
    if (was_of_job)
        summary_subtract_samples(read->summary, window, &ranks);
    read->sink(read->context, window);
}

/* Returns false, having added nothing, if rollups cannot give the answer. */
static bool read_rollups(struct summed_read *read)
{
    struct summary *summary = read->summary;
    const struct profile_request *request = summary->request;
    each_sum(read,
             (struct sum_query){request ? SUM_OF_PROCESSES : SUM_OF_SERIES_PROCESSES, .where = "1"},
             take_process);
    if (read->has_moved_series)
        return false;
    summary->start_ns = read->start_ns;
    summary->end_ns = read->end_ns;
    CLEANUP(buffer_free) struct buffer where = {0};
    buffer_printf(&where, "job = %" PRId64, read->plan->job);
    if (!request) {
        each_sum(read, (struct sum_query){SUM_OF_SERIES, .where = where.data, .keys = SERIES_KEYS},
                 take_series_sum);
        return true;
    }
    buffer_printf(&where, " AND type BETWEEN %d AND %d", !is_wanted_type(request, ORIGIN_CPU),
                  is_wanted_type(request, ORIGIN_OFF_CPU));
    if (*request->phase && read->phases.count)
        buffer_printf(&where, " AND phase IN (%s)", read->phase_list.data + 1);
    if (read->phases.count)
        each_sum(
            read,
            (struct sum_query){SUM_OF_STACKS, .where = where.data, .keys = "dictionary, stack"},
            take_stack);
    read_processes(read, &read->listed, correct);
    return true;
}

static void summed_read_free(struct summed_read *read)
{
    block_choice_free(&read->choice);
    index_free(&read->listed);
    index_free(&read->phases);
    buffer_free(&read->phase_list);
}

void clickhouse_summarize(struct store *store, const struct read_plan *plan,
                          struct summary *summary, window_sink *sink, void *context)
{
    size_t selected = plan->process_ranks.count, excluded = plan->excluded_ranks.count;
    bool is_most = !plan->by_rank && excluded <= (summary->request ? selected / EXCLUDED_SHARE : 0);
    bool is_large = is_most && rankset_count(&plan->ranks) > LARGE_JOB_RANKS;
    CLEANUP(summed_read_free)
    struct summed_read read = {
        store,        plan,
        summary,      block_choice_make(store, plan->job, plan->selection, is_large),
        .sink = sink, .context = context};
    bool is_much = read.choice.blocks > FEW_BLOCKS || selected > FEW_PROCESSES;
    if (!is_most || !is_much || !read_rollups(&read))
        read_processes(&read, &plan->process_ranks, add_rows);
}

static void take_span(struct summed_read *read, struct cursor *row)
{
    bool is_of_job = index_get(&read->listed, cursor_uint(row, 8));
    cursor_take(row, 16); /* The samples and their time. */
    take_time(read, row, is_of_job);
}

void clickhouse_span(struct store *store, int64_t job, const struct selection *selection,
                     uint64_t *start_ns, uint64_t *end_ns)
{
    CLEANUP(summed_read_free) struct summed_read read = {.store = store};
    CLEANUP(buffer_free) struct buffer ids = {0};
    put_listed(&ids, 0);
    sqlite3_stmt *row = SELECT(store, "SELECT id FROM raw_processes WHERE job = ?", INT(job));
    while (database_next(store, row)) {
        index_set(&read.listed, column_uint(row, 0), 1);
        put_listed(&ids, column_int(row, 0));
    }
    bool are_few = read.listed.count <= FEW_PROCESSES;
    CLEANUP_FREE char *where = are_few ? xasprintf("process IN (%s)", ids.data) : xstrdup("1");
    read.choice = block_choice_make(store, job, selection, read.listed.count > LARGE_JOB_RANKS);
    for (enum sum_kind kind = SUM_OF_PROCESSES; kind <= SUM_OF_SERIES_PROCESSES; kind++)
        each_sum(&read, (struct sum_query){kind, .where = where, .keys = "process"}, take_span);
    *start_ns = read.start_ns;
    *end_ns = read.end_ns;
}
