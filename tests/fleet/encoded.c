#include "tests/fleet/encoded.h"

#include "wire/messages/batch_codec.h"
#include "wire/messages/event_codec.h"
#include "wire/msgpack/compress.h"

__typeof__(batch_encode) real_batch_encode __asm__("__real_batch_encode");
__typeof__(batch_encode) wrap_batch_encode __asm__("__wrap_batch_encode");
__typeof__(pack_events) real_pack_events __asm__("__real_pack_events");
__typeof__(pack_events) wrap_pack_events __asm__("__wrap_pack_events");

static const struct batch *borrower;
static const struct encoded_rows *lent, *encoding;

struct encoded_rows encoded_rows_of(const struct batch *batch)
{
    CLEANUP(buffer_free) struct buffer body = {0};
    real_batch_encode(batch, &body);
    size_t head = compress_frame_size(body.data, body.size);
    struct encoded_rows rows = {0};
    buffer_append(&rows.windows, body.data + head, body.size - head);
    real_pack_events(&rows.events, batch->events.items, batch->events.count);
    return rows;
}

void encoded_rows_lend(struct batch *batch, const struct encoded_rows *rows)
{
    borrower = batch;
    lent = rows;
}

void wrap_pack_events(struct buffer *out, const struct event *events, size_t count)
{
    if (encoding)
        buffer_append(out, encoding->events.data, encoding->events.size);
    else
        real_pack_events(out, events, count);
}

void wrap_batch_encode(const struct batch *batch, struct buffer *out)
{
    if (batch != borrower)
        return real_batch_encode(batch, out);
    encoding = lent;
    real_batch_encode(batch, out);
    buffer_append(out, lent->windows.data, lent->windows.size);
    encoding = NULL;
    borrower = NULL;
}
