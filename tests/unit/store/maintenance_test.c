/* Rollups, merging and deleting, against what the windows themselves say. */
#include "tests/unit/store_fixture.h"

#include "metrics/profile/sample_sums.h"
#include "store/db/database.h"
#include "store/retention/expiry.h"
#include "store/retention/maintenance.h"
#include "store/retention/window_merge.h"
#include "wire/messages/batch_codec.h"

#include <inttypes.h>
#include <sys/stat.h>

#define HOUR (3600 * SECOND)
#define EPOCH (480000 * HOUR)

enum {
    HOSTS = 20,
    RANKS = 2 * HOSTS
};

static int64_t count(struct fixture *f, const char *sql)
{
    int64_t value = EXECUTE(f->store, sql);
    assert_int_equal(database_end(f->store, NULL), 0);
    return value;
}

static void step_until_idle(struct fixture *f, struct maintenance *maintenance, uint64_t now_ns)
{
    for (int rc, steps = 0;
         (rc = maintenance_step(maintenance, now_ns, &f->err)) != MAINTENANCE_IDLE; steps++) {
        assert_string_equal(rc < 0 ? f->err.message : "", "");
        assert_true(steps < 10000);
    }
}

/* A cell is rolled up once two searches have found it unchanged, and searches pause in between. */
static void settle(struct fixture *f, struct maintenance *maintenance, uint64_t now_ns)
{
    for (uint64_t i = 0; i < 3; i++)
        step_until_idle(f, maintenance, now_ns + i * 20 * SECOND);
}

/* Stores the batch as the coordinator does: from its bytes. */
static void deliver(struct fixture *f, uint64_t end_ns)
{
    f->batch->start_ns = end_ns - 5 * SECOND;
    f->batch->end_ns = end_ns;
    struct buffer bytes = {0};
    batch_encode(f->batch, &bytes);
    struct batch *viewed = NEW(struct batch);
    assert_int_equal(batch_view(span_of(&bytes), viewed), 0);
    viewed->dictionary = f->batch->dictionary;
    f->batch->dictionary = (struct dictionary){0};
    batch_free(f->batch);
    f->batch = viewed;
    commit(f);
    buffer_free(&bytes);
}

static void add_random_rank(struct fixture *f, int32_t rank, uint64_t *seed)
{
    static const char *const stacks[] = {"a", "ab", "abc", "ac", "b", "bab", "c", "cab"};
    uint64_t id = (uint64_t)rank + 1;
    add_rank(f, id, "j", rank);
    f->batch->processes.items[f->batch->processes.count - 1].lost_samples = random_below(seed, 2);
    for (int i = 0; i < 3; i++) {
        size_t stack = random_below(seed, (uint64_t)rank % LENGTH(stacks) + 1);
        struct sample *sample = add_samples(f, id, stacks[stack], 1 + random_below(seed, 300));
        sample->origin = (enum origin)random_below(seed, ORIGINS);
        sample->ns = random_below(seed, SECOND);
        TEXT_COPY(f->batch->threads.items[sample->thread].phase, i ? "step / forward" : "");
    }
    *ARRAY_PUSH(&f->batch->series) = (struct series){
        .process_id = id, .name = xstrdup("tokens"), .value = (double)random_below(seed, 99)};
    struct series *latency = ARRAY_PUSH(&f->batch->series);
    *latency = (struct series){id, SERIES_HISTOGRAM, .name = xstrdup("latency")};
    histogram_record(&latency->histogram, (double)random_below(seed, 5000));
}

/* Windows of five seconds from every host, the first ending at EPOCH + 1 s. */
static void fill(struct fixture *f, uint64_t windows, uint64_t seed)
{
    store_group_begin(f->store);
    for (uint64_t window = 0; window < windows; window++) {
        for (int32_t i = 0; i < HOSTS; i++) {
            int32_t host = i * 7 % HOSTS;
            snprintf(f->agent.host, sizeof(f->agent.host), "n%d", host);
            add_random_rank(f, 2 * host, &seed);
            add_random_rank(f, 2 * host + 1, &seed);
            deliver(f, EPOCH + SECOND + window * 5 * SECOND + (uint64_t)i * 100 * MILLISECOND);
        }
    }
    assert_int_equal(store_group_end(f->store, NULL), 0);
}

static void describe_totals(struct fixture *f, const struct selection *selection,
                            struct buffer *out)
{
    struct totals totals = {0};
    assert_int_equal(store_read_totals(f->store, &(struct totals_request){.selection = *selection},
                                       &totals, NULL),
                     0);
    buffer_printf(out, "%" PRIu64 "-%" PRIu64 "\n", totals.start_ns, totals.end_ns);
    for (size_t i = 0; i < totals.series.count; i++) {
        const struct series *series = &totals.series.items[i].series;
        buffer_printf(out, "%s %g %g %g\n", series->name, series->value, series->histogram.sum,
                      histogram_quantile(&series->histogram, 0.9));
    }
    totals_clear(&totals);
}

/* Every kind of profile of these ranks and times, and their metrics. The caller frees it. */
static char *describe(struct fixture *f, const char *ranks, uint64_t since_ns, uint64_t until_ns)
{
    struct buffer out = {0};
    struct profile_request request = {.selection = {.since_ns = since_ns, .until_ns = until_ns}};
    if (*ranks)
        rankset_parse(&request.selection.ranks, ranks, NULL);
    for (int i = 0; i < 2 * PROFILE_TYPES; i++) {
        struct profile profile = {0};
        request.type = (enum profile_type)(i / 2);
        TEXT_COPY(request.phase, i % 2 ? "forward" : "");
        assert_int_equal(store_read_profile(f->store, &request, &profile, NULL), 0);
        assert_true(profile.total > 0 && !profile.widened);
        for (size_t j = 0; j < profile.stacks.count; j++) {
            const struct profile_stack *stack = &profile.stacks.items[j];
            buffer_printf(&out, "%" PRIx64 " %" PRIu64 " ", stack->id, stack->value);
            rankset_format(&stack->ranks, &out);
            buffer_putc(&out, '\n');
        }
        for (const struct profile_rank *rank = profile.ranks.items;
             rank < profile.ranks.items + profile.ranks.count; rank++)
            buffer_printf(&out, "%d:%" PRIu64 "/%" PRIu64 " ", rank->rank, rank->value,
                          rank->lost_samples);
        profile_clear(&profile);
    }
    describe_totals(f, &request.selection, &out);
    rankset_free(&request.selection.ranks);
    return buffer_take(&out);
}

static void assert_unchanged(struct fixture *f, const char *expected, const char *ranks,
                             uint64_t since_ns, uint64_t until_ns)
{
    char *found = describe(f, ranks, since_ns, until_ns);
    assert_string_equal(found, expected);
    free(found);
}

STORE_TEST(no_answer_changes_as_rollups_come_and_grow)
{
    static const struct {
        const char *ranks;
        uint64_t since_ns, until_ns;
    } asks[] = {{"", 0, 0},
                {"3", 0, 0},
                {"0-6,8-38", 0, 0},
                {"", EPOCH + 17 * SECOND, EPOCH + 63 * SECOND},
                {"1-39", EPOCH + 22 * SECOND, EPOCH + 71 * SECOND}};
    fill(f, 17, 1);
    char *before[LENGTH(asks)];
    for (size_t i = 0; i < LENGTH(asks); i++)
        before[i] = describe(f, asks[i].ranks, asks[i].since_ns, asks[i].until_ns);
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    static const struct {
        uint64_t age_ns;
        int64_t rollups, backlog; /* Of samples. The last cell has too few windows at first. */
    } stages[] = {{90 * SECOND, 8, HOSTS}, {300 * SECOND, 2, 0}, {2 * HOUR, 1, 0}};
    for (size_t stage = 0; stage < LENGTH(stages); stage++) {
        settle(f, maintenance, EPOCH + stages[stage].age_ns);
        assert_int_equal(count(f, "SELECT count(*) FROM raw_rollups WHERE content = 1"),
                         stages[stage].rollups);
        assert_int_equal(count(f, "SELECT count(*) FROM raw_backlog WHERE content = 1"),
                         stages[stage].backlog);
        for (size_t i = 0; i < LENGTH(asks); i++)
            assert_unchanged(f, before[i], asks[i].ranks, asks[i].since_ns, asks[i].until_ns);
    }

    settle(f, maintenance, EPOCH + RETENTION_DEFAULT_NS / 2 + HOUR);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_windows"), 2 * HOSTS);
    assert_int_equal(count(f, "SELECT fine_bytes FROM raw_horizons"), 0);
    assert_int_equal(count(f, "SELECT window_bytes FROM raw_horizons"),
                     count(f, "SELECT sum(length(data)) FROM raw_windows"));
    for (size_t i = 0; i < LENGTH(asks); i++) {
        if (!asks[i].since_ns)
            assert_unchanged(f, before[i], asks[i].ranks, 0, 0);
        free(before[i]);
    }
    maintenance_free(maintenance);
}

STORE_TEST(a_cell_that_is_too_large_stays_unmerged_and_later_ones_do_not)
{
    fill(f, 17, 1);
    EXECUTE(
        f->store,
        "WITH n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
        "  INSERT INTO raw_windows SELECT NULL, NULL, 99, content, host, 0, ?2, ?2, 1, 1, 0, data"
        "  FROM (SELECT * FROM raw_windows LIMIT 1) CROSS JOIN n",
        INT(MERGE_WINDOWS_PER_MINUTE_MAX), INT(EPOCH - SECOND));
    assert_int_equal(database_end(f->store, NULL), 0);
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    settle(f, maintenance, EPOCH + RETENTION_DEFAULT_NS / 2 + HOUR);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_windows WHERE fine"),
                     MERGE_WINDOWS_PER_MINUTE_MAX + 1);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_windows WHERE NOT fine"), 2 * HOSTS);
    maintenance_free(maintenance);
}

static uint64_t cpu_total(struct fixture *f, const char *job, int32_t rank)
{
    struct profile profile = {0};
    struct profile_request request = {0};
    TEXT_COPY(request.selection.job, job);
    assert_int_equal(store_read_profile(f->store, &request, &profile, NULL), 0);
    uint64_t total = rank < 0 ? profile.total : profile_rank(&profile, rank)->value;
    profile_clear(&profile);
    return total;
}

STORE_TEST(rollups_follow_a_late_batch_and_a_rank_that_was_corrected)
{
    fill(f, 4, 2);
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    settle(f, maintenance, EPOCH + 2 * HOUR);
    uint64_t all = cpu_total(f, "j", -1), first = cpu_total(f, "j", 0), next = cpu_total(f, "j", 1);
    TEXT_COPY(f->agent.host, "n0");
    add_rank(f, 1, "j", 0);
    add_samples(f, 1, "z", 7);
    deliver(f, EPOCH + 9 * SECOND);
    assert_int_equal(cpu_total(f, "j", -1), all + 7);

    add_rank(f, 1, "j", RANKS);
    add_rank(f, 2, "other", 0);
    deliver(f, EPOCH + 2 * HOUR);
    for (int rolled = 0; rolled < 2; rolled++) {
        assert_int_equal(count(f, "SELECT count(*) > 0 FROM raw_rollups"), rolled);
        assert_int_equal(cpu_total(f, "j", -1), all + 7 - next);
        assert_int_equal(cpu_total(f, "j", RANKS), first + 7);
        assert_int_equal(cpu_total(f, "other", 0), next);
        settle(f, maintenance, EPOCH + 3 * HOUR);
    }
    maintenance_free(maintenance);
}

static void keep_task(void *kept, struct rollup_task *task)
{
    assert_null(*(struct rollup_task **)kept);
    *(struct rollup_task **)kept = task;
}

/* Sums on a reader, as a coordinator does. `meanwhile` runs once, before a sum is stored. */
static void settle_with_reader(struct fixture *f, struct store *reader, uint64_t now_ns,
                               void (*meanwhile)(struct fixture *f))
{
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    struct rollup_task *task = NULL;
    maintenance_delegate_rollups(maintenance, keep_task, &task);
    for (settle(f, maintenance, now_ns); task; settle(f, maintenance, now_ns)) {
        rollups_sum(reader, task);
        if (meanwhile && !count(f, "SELECT count(*) FROM raw_backlog WHERE content = 2")) {
            meanwhile(f);
            meanwhile = NULL;
        }
        assert_int_equal(maintenance_finish_rollup(maintenance, task, NULL), MAINTENANCE_BUSY);
        rollup_task_free(task);
        task = NULL;
    }
    assert_null(meanwhile);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_backlog"), 0);
    maintenance_free(maintenance);
}

static void roll_on_the_writer(struct fixture *f)
{
    while (rollups_roll_before(f->store, EPOCH + HOUR, EPOCH + 2 * HOUR))
        continue;
    assert_int_equal(database_end(f->store, NULL), 0);
}

static void renumber_rank_0(struct fixture *f)
{
    TEXT_COPY(f->agent.host, "n0");
    add_rank(f, 1, "j", RANKS);
    deliver(f, EPOCH + 9 * SECOND);
}

static void send_a_late_batch(struct fixture *f)
{
    TEXT_COPY(f->agent.host, "n0");
    add_rank(f, 1, "j", RANKS);
    add_samples(f, 1, "z", 7);
    deliver(f, EPOCH + 9 * SECOND);
}

STORE_TEST(a_sum_that_a_reader_made_counts_once_whatever_the_writer_did_meanwhile)
{
    fill(f, 4, 2);
    struct store *reader;
    assert_int_equal(store_open_reader(f->store, &reader, NULL), 0);
    CLEANUP_FREE char *before = describe(f, "", 0, 0);
    uint64_t all = cpu_total(f, "j", -1), first = cpu_total(f, "j", 0);
    void (*const harmless[])(struct fixture *) = {NULL, roll_on_the_writer};
    for (size_t i = 0; i < LENGTH(harmless); i++) {
        settle_with_reader(f, reader, EPOCH + 2 * HOUR, harmless[i]);
        assert_unchanged(f, before, "", 0, 0);
        rollups_undo(f->store, count(f, "SELECT id FROM raw_jobs"), 0);
    }
    settle_with_reader(f, reader, EPOCH + 2 * HOUR, renumber_rank_0);
    assert_int_equal(cpu_total(f, "j", RANKS), first);

    /* The reader still has the old rank in its cache. */
    rollups_undo(f->store, count(f, "SELECT id FROM raw_jobs"), 0);
    settle_with_reader(f, reader, EPOCH + 2 * HOUR, send_a_late_batch);
    assert_int_equal(cpu_total(f, "j", RANKS), first + 7);
    assert_int_equal(cpu_total(f, "j", -1), all + 7);
    store_close(reader);
}

static int slept_us;

static int count_sleep(sqlite3_vfs *vfs, int microseconds)
{
    (void)vfs;
    slept_us += microseconds;
    return microseconds;
}

STORE_TEST(the_writer_waits_only_once_for_a_long_read)
{
    struct maintenance *maintenance =
        maintenance_new(f->store, (struct store_limits){.disk_bytes = MAX_DISK_MIN});
    struct store *reader;
    assert_int_equal(store_open_reader(f->store, &reader, NULL), 0);
    database_begin(reader, STORE_READ);
    EXECUTE(reader, "SELECT count(*) FROM raw_jobs");
    sqlite3_vfs *vfs = sqlite3_vfs_find("unix-excl"), real = *vfs;
    vfs->xSleep = count_sleep;
    int waits = 0;
    for (uint64_t i = 0; i < 60; i++, slept_us = 0) {
        add_rank(f, 1, "j", 0);
        add_samples(f, 1, "a", 1);
        deliver(f, EPOCH + i * 5 * SECOND);
        step_until_idle(f, maintenance, EPOCH + i * 5 * SECOND);
        waits += slept_us > 0;
    }
    vfs->xSleep = real.xSleep;
    assert_int_equal(waits, 1);
    assert_true(maintenance_is_urgent(maintenance));
    store_close(reader);
    step_until_idle(f, maintenance, EPOCH + HOUR);
    assert_false(maintenance_is_urgent(maintenance));
    maintenance_free(maintenance);
}

STORE_TEST(expiry_takes_a_job_with_its_stacks_but_not_those_that_are_still_used)
{
    add_rank(f, 1, "old", 0)->end_ns = EPOCH;
    add_samples(f, 1, "abc", 1);
    add_samples(f, 1, "xy", 1);
    deliver(f, EPOCH);
    add_rank(f, 2, "new", 0);
    add_rank(f, 3, "new", 1)->end_ns = EPOCH; /* It stays, or it would count as never seen. */
    add_samples(f, 2, "abd", 5);
    deliver(f, EPOCH + 2 * HOUR);
    struct maintenance *maintenance =
        maintenance_new(f->store, (struct store_limits){.retention_ns = HOUR});
    settle(f, maintenance, EPOCH + 2 * HOUR);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_jobs"), 1);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_processes"), 2);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_stacks"), 3);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_frames"), 3);
    assert_int_equal(cpu_total(f, "new", -1), 5);

    add_rank(f, 2, "new", 0);
    add_samples(f, 2, "xy", 1);
    dictionary_free(&f->batch->dictionary);
    assert_int_equal(offer(f), INGEST_NEEDS_STACKS);

    settle(f, maintenance, EPOCH + 4 * HOUR);
    assert_int_equal(
        count(f, "SELECT (SELECT count(*) FROM raw_windows) + (SELECT count(*) FROM raw_jobs)"
                 "  + (SELECT count(*) FROM raw_rollups) + (SELECT count(*) FROM raw_markers)"
                 "  + (SELECT count(*) FROM raw_frames) + (SELECT count(*) FROM raw_backlog)"),
        0);
    f->agent.sequence--;
    assert_int_equal(offer(f), INGEST_DUPLICATE);
    maintenance_free(maintenance);
}

static uint64_t total_of_ranks(struct fixture *f, const char *ranks)
{
    struct profile profile = {0};
    struct profile_request request = {.type = PROFILE_WALL};
    rankset_parse(&request.selection.ranks, ranks, NULL);
    assert_int_equal(store_read_profile(f->store, &request, &profile, NULL), 0);
    uint64_t total = profile.total;
    profile_clear(&profile);
    rankset_free(&request.selection.ranks);
    return total;
}

/*
 * Each half is read from windows. Damaging a window then shows that the whole is read from rollups.
 */
static void assert_all_but_one_rank_come_from_rollups(struct fixture *f)
{
    uint64_t halves = total_of_ranks(f, "1-19") + total_of_ranks(f, "20-39");
    assert_true(halves > 0);
    count(f, "UPDATE raw_windows SET data = x'00' WHERE id = (SELECT id FROM raw_windows"
             "  WHERE host = 'n5' AND content = 1 ORDER BY end_ns DESC LIMIT 1)");
    assert_int_equal(total_of_ranks(f, "1-39"), halves);
}

STORE_TEST(rollups_serve_all_but_one_rank_once_old_windows_have_gone)
{
    fill(f, 17, 5);
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    settle(f, maintenance, EPOCH + 300 * SECOND);
    expire_detail(f->store, EPOCH + 25 * SECOND, &(int64_t){0});
    assert_int_equal(database_end(f->store, NULL), 0);
    assert_all_but_one_rank_come_from_rollups(f);
    maintenance_free(maintenance);
}

STORE_TEST(rollups_serve_all_but_one_rank_once_windows_are_merged)
{
    fill(f, 17, 6);
    struct maintenance *maintenance = maintenance_new(f->store, (struct store_limits){0});
    settle(f, maintenance, EPOCH + RETENTION_DEFAULT_NS / 2 + HOUR);
    assert_all_but_one_rank_come_from_rollups(f);
    maintenance_free(maintenance);
}

static uint64_t bytes_on_disk(const struct fixture *f)
{
    uint64_t bytes = 0;
    for (int log = 0; log < 2; log++) {
        char *path = xasprintf("%s/store.db%s", f->directory, log ? "-wal" : "");
        struct stat file;
        bytes += stat(path, &file) == 0 ? (uint64_t)file.st_size : 0;
        free(path);
    }
    return bytes;
}

/* Offers several times the limit, and returns the samples. With `churn`, no stack comes twice. */
static uint64_t overfill(struct fixture *f, bool churn)
{
    struct maintenance *maintenance =
        maintenance_new(f->store, (struct store_limits){.disk_bytes = MAX_DISK_MIN});
    uint64_t total = 0, seed = 3, batches = churn ? 100 : 300;
    for (uint64_t i = 0; i < batches; i++) {
        add_rank(f, 1, "j", 0);
        add_samples(f, 1, "a", 1);
        for (uint64_t j = 0; j < (churn ? 100 : 4000); j++) {
            char name[1000] = "b";
            if (churn)
                snprintf(name, sizeof(name), "%0900" PRIu64, i * 1000 + j);
            struct sample sample = f->batch->samples.items[0];
            if (churn) {
                struct frame *frame = frame_new(&(struct frame){.name = name});
                sample.stack_id = dictionary_extend(&f->batch->dictionary, sample.stack_id, frame);
                frame_release(frame);
            }
            sample.ns = random_next(&seed) >> 20;
            *ARRAY_PUSH(&f->batch->samples) = sample;
        }
        total += f->batch->samples.count;
        deliver(f, EPOCH + i * 5 * SECOND);
        assert_true(bytes_on_disk(f) <= MAX_DISK_MIN);
        step_until_idle(f, maintenance, EPOCH + i * 5 * SECOND);
        assert_true(bytes_on_disk(f) <= MAX_DISK_MIN);
    }
    assert_true(maintenance_evicted_before_ns(maintenance) > EPOCH);
    maintenance_free(maintenance);
    return total;
}

STORE_TEST(at_the_disk_limit_windows_go_and_their_rollups_stay)
{
    uint64_t total = overfill(f, false);
    assert_int_equal(cpu_total(f, "j", -1), total);
    assert_int_equal(cpu_total(f, "j", 0), total);
}

STORE_TEST(the_disk_limit_holds_when_it_is_the_stacks_that_fill_the_store)
{
    uint64_t total = overfill(f, true), kept = cpu_total(f, "j", -1);
    assert_in_range(kept, total / 10, total / 2);
}

STORE_TEST(a_damaged_window_is_reported_and_does_not_stop_expiry)
{
    fill(f, 2, 4);
    count(f, "UPDATE raw_windows SET data = x'00' WHERE id = 1");
    struct maintenance *maintenance =
        maintenance_new(f->store, (struct store_limits){.retention_ns = 9 * HOUR});
    int failures = 0;
    for (uint64_t i = 0; i < 20; i++)
        failures +=
            maintenance_step(maintenance, EPOCH + 2 * HOUR + i * 10 * SECOND, &f->err) == -EUCLEAN;
    assert_true(failures > 0);
    assert_contains(f->err.message, "is damaged");
    assert_int_equal(count(f, "SELECT count(*) FROM raw_rollups WHERE content = 2"), 1);
    settle(f, maintenance, EPOCH + 10 * HOUR);
    assert_int_equal(count(f, "SELECT count(*) FROM raw_windows"), 0);
    maintenance_free(maintenance);
}

STORE_TEST(a_failure_undoes_the_whole_group)
{
    store_group_begin(f->store);
    add_rank(f, 1, "j", 0);
    add_samples(f, 1, "a", 1);
    assert_int_equal(offer(f), INGEST_STORED);
    assert_int_equal(offer(f), INGEST_DUPLICATE);
    database_fail_damaged(f->store, "on purpose");
    assert_int_equal(store_group_end(f->store, NULL), -EUCLEAN);
    dictionary_free(&f->batch->dictionary);
    assert_int_equal(offer(f), INGEST_NEEDS_STACKS);
}

STORE_TEST(a_store_in_memory_keeps_within_a_limit_by_dropping_its_oldest_samples)
{
    store_close(f->store);
    assert_int_equal(store_open_in_memory(&f->store, NULL), 0);
    struct maintenance *maintenance =
        maintenance_new(f->store, (struct store_limits){.disk_bytes = MAX_DISK_MIN});
    uint64_t seed = 1, now_ns = EPOCH;
    for (int i = 0; i < 300; i++) {
        add_rank(f, 1, "job", 0);
        for (int j = 0; j < 40; j++) {
            char letters[17];
            snprintf(letters, sizeof(letters), "%016" PRIx64, random_next(&seed));
            add_samples(f, 1, letters, 1);
        }
        deliver(f, now_ns += SECOND);
        assert_int_equal(maintenance_make_room(maintenance, now_ns, &f->err), 0);
        assert_in_range(count(f, "PRAGMA page_count") * count(f, "PRAGMA page_size"), 1,
                        MAX_DISK_MIN);
    }
    assert_in_range(maintenance_evicted_before_ns(maintenance), EPOCH, now_ns);
    CLEANUP(store_listing_clear) struct store_listing listing = {0};
    assert_int_equal(store_list(f->store, "job", 1, &listing, &f->err), 0);
    assert_int_equal(listing.jobs.items[0].ranks.count, 1);
    maintenance_free(maintenance);
}

TEST(in_a_large_job_ranks_that_merely_chanced_on_a_stack_widen_sooner)
{
    struct sample_sums sums = {0};
    for (int32_t i = 0; i < STACK_RANGES_MAX; i++) {
        struct sample_sums_row rows[] = {{&sums, 1, {1, 1}, 500 * i}, {&sums, 2, {2, 2}, 500 * i}};
        sample_sums_add_rows(rows, LENGTH(rows));
        assert_int_equal(sums.stacks.items[0].widened, i >= SPARSE_RANGES_MAX);
        struct rank_range ranges[STACK_RANGES_MAX];
        assert_int_equal(sample_sums_ranges(&sums, &sums.stacks.items[1], ranges), i + 1);
    }
    sample_sums_clear(&sums);
}

TEST(scattered_ranks_widen_to_their_hull_and_say_so)
{
    struct sample_sums sums = {0};
    for (int32_t i = 0; i <= STACK_RANGES_MAX; i++) {
        struct sample_sums_row rows[] = {{&sums, 1, {1, 1}, 10 + 2 * i}, {&sums, 2, {1, 1}, 7}};
        sample_sums_add_rows(rows, LENGTH(rows));
        struct profile profile = {0};
        sample_sums_to_profile(&sums, &(struct rankset){0}, &profile);
        assert_int_equal(profile.widened, i == STACK_RANGES_MAX);
        assert_int_equal(rankset_count(&profile_stack(&profile, 1)->ranks),
                         profile.widened ? 2 * i + 1 : i + 1);
        assert_int_equal(rankset_count(&profile_stack(&profile, 2)->ranks), 1);
        profile_clear(&profile);
    }
    sample_sums_clear(&sums);
}

TEST(a_stacks_ranges_are_those_of_a_rank_set_in_any_order_of_adding)
{
    for (uint64_t round = 1; round <= 300; round++) {
        uint64_t seed = round;
        struct sample_sums sums = {0};
        struct rankset expected[2] = {0};
        for (int i = 0; i < 60; i++) {
            uint64_t id = random_below(&seed, LENGTH(expected));
            int32_t first = (int32_t)random_below(&seed, 56);
            struct rank_range range = {first,
                                       first + (int32_t)(random_below(&seed, 40) / 33 * (i % 9))};
            rankset_add_range(&expected[id], range.first, range.last);
            struct stack_sum *stack = sample_sums_add_stack(&sums, id, (struct amount){1, 1});
            sample_sums_note_ranks(&sums, stack, range, false);
            struct rank_range ranges[STACK_RANGES_MAX];
            struct rankset found = {{ranges, sample_sums_ranges(&sums, stack, ranges), 0}};
            assert_true(!stack->widened && rankset_equal(&found, &expected[id]));
        }
        rankset_free(&expected[0]);
        rankset_free(&expected[1]);
        sample_sums_clear(&sums);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_STORE(no_answer_changes_as_rollups_come_and_grow),
        WITH_STORE(a_cell_that_is_too_large_stays_unmerged_and_later_ones_do_not),
        WITH_STORE(rollups_follow_a_late_batch_and_a_rank_that_was_corrected),
        WITH_STORE(a_sum_that_a_reader_made_counts_once_whatever_the_writer_did_meanwhile),
        WITH_STORE(the_writer_waits_only_once_for_a_long_read),
        cmocka_unit_test(a_stacks_ranges_are_those_of_a_rank_set_in_any_order_of_adding),
        WITH_STORE(expiry_takes_a_job_with_its_stacks_but_not_those_that_are_still_used),
        WITH_STORE(rollups_serve_all_but_one_rank_once_old_windows_have_gone),
        WITH_STORE(rollups_serve_all_but_one_rank_once_windows_are_merged),
        WITH_STORE(at_the_disk_limit_windows_go_and_their_rollups_stay),
        WITH_STORE(the_disk_limit_holds_when_it_is_the_stacks_that_fill_the_store),
        WITH_STORE(a_damaged_window_is_reported_and_does_not_stop_expiry),
        WITH_STORE(a_failure_undoes_the_whole_group),
        WITH_STORE(a_store_in_memory_keeps_within_a_limit_by_dropping_its_oldest_samples),
        cmocka_unit_test(in_a_large_job_ranks_that_merely_chanced_on_a_stack_widen_sooner),
        cmocka_unit_test(scattered_ranks_widen_to_their_hull_and_say_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
