/* Decoding ahead of the writer, within a limit on memory. */
#include "tests/unit/unit.h"

#include "actors/coordinator/ingest/delivery.h"
#include "wire/messages/batch_codec.h"

#define ROWS (DECODED_BYTES_MAX / sizeof(struct sample) / 3 + 1)

static struct delivery *delivery_of(struct span body)
{
    return delivery_new(1, &(struct stored_agent){0},
                        &(struct packet){.body = body, .extra = {"", 0}}, "");
}

TEST(past_the_limit_batches_wait_undecoded_and_none_is_lost)
{
    struct batch *batch = NEW(struct batch);
    (void)ARRAY_PUSH(&batch->threads);
    batch->samples.items = xcalloc(batch->samples.count = ROWS, sizeof(struct sample));
    CLEANUP(buffer_free) struct buffer body = {0};
    batch_encode(batch, &body);
    batch_free(batch);

    struct decoders *decoders;
    assert_int_equal(decoders_start(1, &decoders, NULL), 0);
    struct delivery *deliveries[5], *last = delivery_of((struct span){"nonsense", 8});
    for (size_t i = 0; i < LENGTH(deliveries); i++)
        decoders_begin(decoders, deliveries[i] = delivery_of(span_of(&body)));
    decoders_begin(decoders, last);
    decoders_finish(decoders, last);
    assert_true(last->is_malformed);
    for (size_t i = 0; i < LENGTH(deliveries); i++) {
        assert_int_equal(deliveries[i]->batch != NULL, i < 3);
        decoders_finish(decoders, deliveries[i]);
        assert_false(deliveries[i]->is_malformed);
        assert_int_equal(deliveries[i]->batch->samples.count, ROWS);
        batch_free(deliveries[i]->batch);
        free(deliveries[i]);
    }
    batch_free(last->batch);
    free(last);
    decoders_free(decoders);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(past_the_limit_batches_wait_undecoded_and_none_is_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
