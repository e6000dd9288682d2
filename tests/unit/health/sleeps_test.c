/* When a tracker asks for more scans, in order to place a new sleep. */
#include "tests/unit/unit.h"

#include "base/clock.h"
#include "health/activity/tracker.h"

#define PID 7
#define POLLS 20

struct rank {
    struct tracker *tracker;
    struct counters counters;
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
                &(struct stack_class){activity,
                                      .inside = activity_waits_on_peers(activity) ? activity : 0});
}

/* Steps that compute half of the time, and sleep alone in `alone` of each POLLS of the rest. */
static bool train(struct rank *rank, int seconds, int alone)
{
    for (int second = 0; second < seconds; second++) {
        see_asleep(rank, ACTIVITY_SLEEP);
        see_asleep(rank, ACTIVITY_COLLECTIVE);
        for (int poll = 0; poll < POLLS; poll++)
            tracker_sp_poll(rank->tracker,
                            (poll < alone ? ACTIVITY_SLEEP : ACTIVITY_COLLECTIVE) + 1);
        rank->counters.at_ns += SECOND;
        rank->counters.cpu_ns += SECOND / 2;
        rank->counters.sleeps += 20;
        rank->counters.step += 10;
        rank->counters.tid = tracker_choose_training_thread(rank->tracker);
        tracker_update(rank->tracker, &rank->counters, NULL, 0);
    }
    return tracker_sleeps_more(rank->tracker);
}

TEST(a_new_sleep_asks_for_scans_until_it_is_usual)
{
    for (int usual = 0; usual <= 4; usual += 4) {
        struct rank rank = {tracker_new(PID, SECOND), {.at_ns = SECOND, .os_state = 'S'}};
        assert_false(train(&rank, 200, usual));
        assert_true(train(&rank, 3, usual + 5));
        assert_true(train(&rank, 30, usual + 5));
        assert_false(train(&rank, 200, usual + 5));
        tracker_free(rank.tracker);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_sleep_asks_for_scans_until_it_is_usual),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
