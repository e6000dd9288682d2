/* When a tracker asks for more scans, in order to place a new sleep. */
#include "tests/unit/unit.h"

#include "base/clock.h"
#include "base/memory.h"
#include "health/activity/tracker.h"

#define PID 7
#define POLLS 20

struct rank {
    struct tracker *tracker;
    struct counters counters;
    uint64_t computes_ns; /* In each second. */
};

static void see_asleep(struct rank *rank, enum activity activity)
{
    struct observation observation = {.tid = PID,
                                      .asleep = true,
                                      .stack_id = activity + 1,
                                      .stack_pointer = activity + 1,
                                      .switches = rank->counters.sleeps,
                                      .at_ns = rank->counters.at_ns};
    tracker_see(rank->tracker, &observation,
                &(struct stack_class){activity, .python = true,
                                      .inside = activity_waits_on_peers(activity) ? activity : 0});
}

static struct rank new_rank(uint64_t computes_ns)
{
    return (struct rank){tracker_new(PID, SECOND), {.at_ns = SECOND, .os_state = 'S'}, computes_ns};
}

/* Steps that sleep alone in `alone` of each POLLS of the time in which they do not compute. */
static bool train(struct rank *rank, int seconds, int alone)
{
    for (int second = 0; second < seconds; second++) {
        see_asleep(rank, ACTIVITY_SLEEP);
        see_asleep(rank, ACTIVITY_COLLECTIVE);
        for (int poll = 0; poll < POLLS; poll++)
            tracker_sp_poll(rank->tracker,
                            (poll < alone ? ACTIVITY_SLEEP : ACTIVITY_COLLECTIVE) + 1);
        rank->counters.at_ns += SECOND;
        rank->counters.cpu_ns += rank->computes_ns;
        rank->counters.sleeps += 20;
        rank->counters.step += 10;
        rank->counters.tid = tracker_choose_training_thread(rank->tracker);
        tracker_update(rank->tracker, &rank->counters, NULL, 0);
    }
    return trackers_want_scans(&rank->tracker, 1);
}

TEST(a_new_sleep_asks_for_scans_until_it_is_usual)
{
    for (int usual = 0; usual <= 4; usual += 4) {
        struct rank rank = new_rank(SECOND / 2);
        assert_false(train(&rank, 200, usual));
        assert_true(train(&rank, 3, usual + 5));
        assert_true(train(&rank, 30, usual + 5));
        assert_false(train(&rank, 200, usual + 5));
        tracker_free(rank.tracker);
    }
}

/* Four ranks that usually sleep alone for 86% of the time and wait on their peers for 4%. */
static bool asks_after(int seconds, const int alone[4])
{
    struct tracker *trackers[4];
    for (size_t i = 0; i < LENGTH(trackers); i++) {
        struct rank rank = new_rank(SECOND / 10);
        train(&rank, 200, 19);
        train(&rank, seconds, alone[i]);
        trackers[i] = rank.tracker;
    }
    bool asks = trackers_want_scans(trackers, LENGTH(trackers));
    for (size_t i = 0; i < LENGTH(trackers); i++)
        tracker_free(trackers[i]);
    return asks;
}

TEST(peers_that_wait_more_ask_for_scans_of_a_rank_that_mostly_slept_anyway)
{
    const int straggles[] = {16, 16, 19, 16};
    assert_true(asks_after(4, straggles));
    assert_true(asks_after(60, straggles));
    assert_false(asks_after(900, straggles));
}

TEST(steady_ranks_and_one_ranks_longer_wait_ask_for_no_scans)
{
    assert_false(asks_after(30, (const int[]){19, 19, 19, 19}));
    assert_false(asks_after(30, (const int[]){19, 16, 19, 19}));
}

TEST(a_longer_wait_asks_for_no_scans_where_no_rank_sleeps_alone)
{
    struct rank rank = new_rank(SECOND * 9 / 10);
    train(&rank, 200, 0);
    rank.computes_ns = SECOND / 2;
    assert_false(train(&rank, 10, 0));
    tracker_free(rank.tracker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_sleep_asks_for_scans_until_it_is_usual),
        cmocka_unit_test(peers_that_wait_more_ask_for_scans_of_a_rank_that_mostly_slept_anyway),
        cmocka_unit_test(steady_ranks_and_one_ranks_longer_wait_ask_for_no_scans),
        cmocka_unit_test(a_longer_wait_asks_for_no_scans_where_no_rank_sleeps_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
