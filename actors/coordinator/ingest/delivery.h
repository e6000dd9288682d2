/* A batch on its way from the hub to the store, and the decoders that prepare it for the writer. */
#pragma once

#include "mesh/runtime/sync_call.h"
#include "store/store.h"
#include "wire/messages/protocol.h"

#define DECODERS_MAX 8

/* While more than this waits, the writer decodes the rest. */
#define DECODED_BYTES_MAX (128 * MIB)

struct delivery {
    uint64_t peer;
    struct stored_agent from;
    struct span body, definitions, rules; /* They lie in `bytes`. */

    struct batch *batch; /* Set before decoding if the body is decoded already. */
    bool decoded, is_malformed;
    size_t decoded_bytes;
    struct sync_call decoding;
    char bytes[];
};

/* Copies a BATCH packet and its agent's rules. Until it is given to decoders, free() releases it.
 */
struct delivery *delivery_new(uint64_t peer, const struct stored_agent *from,
                              const struct packet *batch, const char *wait_frames);
size_t delivery_size(const struct delivery *delivery);

/* One for every four cores. Only one thread may use them. */
struct decoders;

int decoders_start(size_t cores, struct decoders **out, struct error *err);
void decoders_free(struct decoders *decoders);

/* Between these two calls, the caller must not touch the delivery. After them it is decoded. */
void decoders_begin(struct decoders *decoders, struct delivery *delivery);
void decoders_finish(struct decoders *decoders, struct delivery *delivery);
