#include "actors/agent/outbox.h"

/*
 * A batch that meets an empty outbox is normally gone within milliseconds, so it keeps its stacks
 * as they are. Only those that queue behind it pay for compressing theirs.
 */
struct parcel {
    struct parcel *next;
    uint64_t number;
    struct buffer body, definitions;
    struct dictionary dictionary;
};

static size_t weight(const struct parcel *parcel)
{
    return sizeof(*parcel) + parcel->body.capacity + parcel->definitions.capacity;
}

/* Compression reserves room for the worst case. */
static void shrink(struct buffer *buffer)
{
    buffer->capacity = buffer->size + 1;
    buffer->data = xrealloc(buffer->data, buffer->capacity, 1);
}

void outbox_add(struct outbox *outbox, struct batch *batch)
{
    struct parcel *parcel = NEW(struct parcel);
    parcel->number = ++outbox->last_number;
    batch_encode(batch, &parcel->body);
    shrink(&parcel->body);
    if (outbox->first) {
        definitions_encode(&batch->dictionary, NULL, &parcel->definitions);
        shrink(&parcel->definitions);
        outbox->last->next = parcel;
    } else {
        parcel->dictionary = batch->dictionary;
        batch->dictionary = (struct dictionary){0};
        outbox->first = parcel;
    }
    batch_free(batch);
    outbox->last = parcel;
    outbox->count++;
    outbox->bytes += weight(parcel);
    while (outbox->bytes > outbox->bytes_max && outbox->count > 1)
        outbox_drop(outbox);
}

uint64_t outbox_next(const struct outbox *outbox)
{
    return outbox->first ? outbox->first->number : 0;
}

void outbox_encode(const struct outbox *outbox, const struct id_list *wanted, struct buffer *out)
{
    const struct parcel *parcel = outbox->first;
    struct buffer chosen = {0};
    if (wanted && parcel->definitions.size) {
        struct dictionary dictionary = {0};
        definitions_decode(span_of(&parcel->definitions), &dictionary);
        definitions_encode(&dictionary, wanted, &chosen);
        dictionary_free(&dictionary);
    } else if (wanted) {
        definitions_encode(&parcel->dictionary, wanted, &chosen);
    }
    packet_encode(&(struct packet){.type = PACKET_BATCH,
                                   .number = parcel->number,
                                   .body = span_of(&parcel->body),
                                   .extra = span_of(&chosen)},
                  out);
    buffer_free(&chosen);
}

void outbox_pop(struct outbox *outbox)
{
    struct parcel *parcel = outbox->first;
    outbox->first = parcel->next;
    outbox->count--;
    outbox->bytes -= weight(parcel);
    buffer_free(&parcel->body);
    buffer_free(&parcel->definitions);
    dictionary_free(&parcel->dictionary);
    free(parcel);
}

void outbox_drop(struct outbox *outbox)
{
    outbox_pop(outbox);
    outbox->dropped++;
}

void outbox_clear(struct outbox *outbox)
{
    while (outbox->first)
        outbox_pop(outbox);
}
