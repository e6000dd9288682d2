/* The batches that the coordinator has not committed yet, numbered from 1 and bounded in bytes. */
#pragma once

#include "wire/agent_codec.h"

struct parcel;

/* Set `bytes_max`, and leave the rest zeroed. */
struct outbox {
    size_t bytes_max, bytes, count;
    uint64_t last_number, dropped;
    struct parcel *first, *last;
};

/* Takes the batch. To make room it drops the oldest ones, but never the newest. */
void outbox_add(struct outbox *outbox, struct batch *batch);

/* The oldest batch's number, or 0 if there is none. */
uint64_t outbox_next(const struct outbox *outbox);

/* Appends the oldest batch's packet, with the stacks that are `wanted` unless that is NULL. */
void outbox_encode(const struct outbox *outbox, const struct id_list *wanted, struct buffer *out);

/* Each removes the oldest batch, and the second counts it as dropped. */
void outbox_pop(struct outbox *outbox);
void outbox_drop(struct outbox *outbox);

void outbox_clear(struct outbox *outbox);
