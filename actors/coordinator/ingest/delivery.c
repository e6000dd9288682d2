#include "actors/coordinator/ingest/delivery.h"

#include "wire/messages/batch_codec.h"

#include <stdatomic.h>
#include <string.h>

#define CORES_PER_DECODER 4

struct decoders {
    struct actor *actors[DECODERS_MAX];
    size_t count, turn;
    atomic_size_t waiting_bytes;
};

static struct span copy_to(char **end, struct span from)
{
    *end = mempcpy(*end, from.data, from.size);
    return (struct span){*end - from.size, from.size};
}

struct delivery *delivery_new(uint64_t peer, const struct stored_agent *from,
                              const struct packet *batch, const char *wait_frames)
{
    struct delivery lent = {peer, *from, batch->body, batch->extra,
                            .rules = {wait_frames, strlen(wait_frames)}};
    struct delivery *delivery = xrealloc(NULL, 1, delivery_size(&lent));
    *delivery = lent;
    char *end = delivery->bytes;
    delivery->body = copy_to(&end, lent.body);
    delivery->definitions = copy_to(&end, lent.definitions);
    delivery->rules = copy_to(&end, lent.rules);
    return delivery;
}

size_t delivery_size(const struct delivery *delivery)
{
    return sizeof(*delivery) + delivery->body.size + delivery->definitions.size +
           delivery->rules.size;
}

static void decode(struct delivery *delivery)
{
    int rc = 0;
    if (!delivery->batch) {
        delivery->batch = NEW(struct batch);
        rc = batch_view(delivery->body, delivery->batch);
    }
    if (rc == 0 && delivery->definitions.size)
        rc = definitions_decode(delivery->definitions, &delivery->batch->dictionary);
    delivery->is_malformed = rc < 0;
    delivery->decoded = true;
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct decoders *decoders = state;
    const struct sync_call *call = message->payload;
    struct delivery *delivery = call->request;
    if (decoders->waiting_bytes <= DECODED_BYTES_MAX) {
        decode(delivery);
        decoders->waiting_bytes += delivery->decoded_bytes = batch_memory_bytes(delivery->batch);
    }
    return 0;
}

int decoders_start(size_t cores, struct decoders **out, struct error *err)
{
    static const struct actor_ops ops = {"decoder", MIB, .handle = handle};
    struct decoders *decoders = *out = NEW(struct decoders);
    size_t wanted = MIN(MAX(cores / CORES_PER_DECODER, 1), DECODERS_MAX);
    int rc = 0;
    while (rc == 0 && decoders->count < wanted)
        rc = actor_start(decoders->actors[decoders->count++] = actor_new(&ops, decoders), err);
    return rc;
}

void decoders_free(struct decoders *decoders)
{
    for (size_t i = 0; decoders && i < decoders->count; i++)
        actor_free(decoders->actors[i]);
    free(decoders);
}

void decoders_begin(struct decoders *decoders, struct delivery *delivery)
{
    sync_call_begin(&delivery->decoding, decoders->actors[decoders->turn++ % decoders->count], 0,
                    delivery);
}

void decoders_finish(struct decoders *decoders, struct delivery *delivery)
{
    sync_call_wait(&delivery->decoding, NULL);
    decoders->waiting_bytes -= delivery->decoded_bytes;
    if (!delivery->decoded)
        decode(delivery);
}
