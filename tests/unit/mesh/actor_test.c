#include "tests/unit/unit.h"

#include "base/clock.h"
#include "base/memory.h"
#include "mesh/runtime/self_metrics.h"
#include "mesh/runtime/sync_call.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

enum {
    NOTE,
    FAIL,
    ASK,
    AWAIT_TICK
};

struct message_log {
    struct actor *self;
    int start_rc;
    uint64_t tags[256];
    size_t count;
    bool stopped;
    struct sync_call *waiting;
};

static atomic_int destroyed;

static void count_destroyed(void *payload)
{
    (void)payload;
    destroyed++;
}

static int start(void *state, struct actor *self, struct error *err)
{
    struct message_log *recorder = state;
    recorder->self = self;
    return recorder->start_rc ? fail(err, recorder->start_rc, "cannot record") : 0;
}

static int handle(void *state, struct message *message, struct error *err)
{
    struct message_log *recorder = state;
    if (message->type == FAIL)
        return fail(err, -EIO, "a test's fault");
    if (message->type == ASK) {
        struct sync_call *sync_call = message->payload;
        sync_call->rc = (int)recorder->count;
    } else if (message->type == AWAIT_TICK) {
        recorder->waiting = message->payload;
        message->payload = NULL;
        actor_tick_in(recorder->self, 3600 * SECOND);
        actor_tick_in(recorder->self, MILLISECOND);
    } else {
        recorder->tags[recorder->count++] = message->tag;
    }
    return 0;
}

static int tick(void *state, struct error *err)
{
    (void)err;
    sync_call_finish(((struct message_log *)state)->waiting);
    return 0;
}

static void stop(void *state)
{
    ((struct message_log *)state)->stopped = true;
}

static const struct actor_ops ops = {"recorder", MIB, start, handle, tick, stop};

static struct message note(uint64_t tag, size_t bytes, bool replaces)
{
    return (struct message){NOTE, tag, &destroyed, count_destroyed, bytes, .replaces = replaces};
}

TEST(a_stop_comes_after_every_message_in_order)
{
    struct message_log recorder = {0};
    struct actor *actor = actor_new(&ops, &recorder);
    for (uint64_t tag = 0; tag < 200; tag++) {
        if (tag == 100)
            assert_int_equal(actor_start(actor, NULL), 0);
        assert_int_equal(actor_send(actor, note(tag, 1, false)), 0);
    }
    actor_stop(actor);
    assert_true(recorder.stopped);
    assert_int_equal(recorder.count, 200);
    for (size_t i = 0; i < recorder.count; i++)
        assert_int_equal(recorder.tags[i], i);
    assert_int_equal(actor_send(actor, note(0, 1, false)), -EPIPE);
    assert_int_equal(sync_call_run(actor, ASK, NULL, NULL), -ESHUTDOWN);
    actor_free(actor);
}

TEST(a_full_mailbox_refuses_and_a_post_counts_that)
{
    destroyed = 0;
    struct actor *actor = actor_new(&ops, NULL);
    assert_int_equal(actor_send(actor, note(1, 2 * MIB, false)), 0);
    assert_int_equal(actor_send(actor, note(2, 1, false)), -ENOBUFS);
    assert_int_equal(destroyed, 0);
    assert_int_equal(actor_post(actor, note(3, 1, false)), -ENOBUFS);
    assert_int_equal(destroyed, 1);
    assert_int_equal(actor_dropped(actor), 1);
    assert_int_equal(sync_call_run(actor, ASK, NULL, NULL), -EAGAIN);
    actor_free(actor);
    assert_int_equal(destroyed, 2);
}

TEST(a_message_replaces_only_one_of_its_own_tag)
{
    destroyed = 0;
    struct message_log recorder = {0};
    struct actor *actor = actor_new(&ops, &recorder);
    for (uint64_t i = 0; i < 10; i++)
        assert_int_equal(actor_send(actor, note(i % 2, MIB / 3, true)), 0);
    assert_int_equal(destroyed, 8);
    assert_int_equal(actor_start(actor, NULL), 0);
    assert_int_equal(sync_call_run(actor, ASK, NULL, NULL), 2);
    actor_free(actor);
}

TEST(a_failed_start_is_reported_and_cleaned_up)
{
    struct message_log recorder = {.start_rc = -EACCES};
    struct actor *actor = actor_new(&ops, &recorder);
    struct error err;
    assert_int_equal(actor_start(actor, &err), -EACCES);
    assert_string_equal(err.message, "cannot record: permission denied");
    actor_free(actor);
    assert_true(recorder.stopped);
}

static const char *name_of(int type)
{
    return type == FAIL ? "fail" : "other";
}

static double total_of(const struct batch *batch, const char *name)
{
    double total = 0;
    for (size_t i = 0; i < batch->series.count; i++)
        if (!strcmp(batch->series.items[i].name, name))
            total += batch->series.items[i].value + (double)batch->series.items[i].histogram.count;
    return total;
}

TEST(a_failed_handler_degrades_its_actor_until_the_next_success)
{
    struct message_log recorder = {0};
    struct self_metrics *self_metrics = self_metrics_new(1);
    struct actor *actor = actor_new(&ops, &recorder);
    actor_report_to(actor, self_metrics, name_of);
    assert_int_equal(actor_start(actor, NULL), 0);
    actor_send(actor, (struct message){.type = FAIL});
    actor_send(actor, (struct message){.type = FAIL});
    actor_send(actor, note(1, 1, false));
    assert_int_equal(sync_call_run(actor, ASK, NULL, NULL), 1);
    actor_free(actor);

    struct batch *batch = self_metrics_seal(self_metrics, false);
    assert_true(total_of(batch, "endpoint_actor_count") == 4);
    assert_true(total_of(batch, "endpoint_actor_latency_us_histogram") == 4);
    assert_true(total_of(batch, "endpoint_actor_error") == 2);
    assert_int_equal(batch->events.count, 2);
    assert_string_equal(batch->events.items[0].type, "collector_degraded");
    assert_string_equal(batch->events.items[1].type, "collector_recovered");
    assert_false(self_metrics_is_due(self_metrics));
    batch_free(batch);
    self_metrics_free(self_metrics);
}

TEST(self_metrics_count_the_events_that_they_cannot_keep)
{
    struct self_metrics *self_metrics = self_metrics_new(1);
    for (int i = 0; i < SELF_METRICS_EVENTS_MAX + 3; i++)
        self_metrics_collector_event(self_metrics, "uplink", "it flaps");
    struct batch *batch = self_metrics_seal(self_metrics, true);
    assert_int_equal(batch->events.count, SELF_METRICS_EVENTS_MAX);
    assert_true(total_of(batch, "rankscope_dropped_total") == 3);
    batch_free(batch);
    self_metrics_free(self_metrics);
}

TEST(a_later_tick_replaces_an_earlier_one)
{
    struct message_log recorder = {0};
    struct actor *actor = actor_new(&ops, &recorder);
    assert_int_equal(actor_start(actor, NULL), 0);
    assert_int_equal(sync_call_run(actor, AWAIT_TICK, NULL, NULL), 0);
    actor_free(actor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_comes_after_every_message_in_order),
        cmocka_unit_test(a_full_mailbox_refuses_and_a_post_counts_that),
        cmocka_unit_test(a_message_replaces_only_one_of_its_own_tag),
        cmocka_unit_test(a_failed_start_is_reported_and_cleaned_up),
        cmocka_unit_test(a_failed_handler_degrades_its_actor_until_the_next_success),
        cmocka_unit_test(self_metrics_count_the_events_that_they_cannot_keep),
        cmocka_unit_test(a_later_tick_replaces_an_earlier_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
