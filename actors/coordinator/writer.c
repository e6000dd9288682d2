#include "actors/coordinator/writer.h"

#include "actors/coordinator/messages.h"
#include "base/log.h"
#include "base/uuid.h"
#include "mesh/errand.h"
#include "metrics/job_dump.h"
#include "store/dumps.h"
#include "wire/agent_codec.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

struct writer {
    struct actor *actor, *hub;
    struct store *store;
    bool failing;
};

struct delivery {
    struct stored_agent from;
    size_t body_size, definitions_size;
    char bytes[];
};

int writer_offer(struct actor *writer, uint64_t peer, const struct stored_agent *from,
                 const struct packet *batch)
{
    size_t size = sizeof(struct delivery) + batch->body.size + batch->extra.size;
    struct delivery *delivery = xcalloc(1, size);
    *delivery = (struct delivery){*from, batch->body.size, batch->extra.size};
    memcpy(delivery->bytes, batch->body.data, batch->body.size);
    memcpy(delivery->bytes + batch->body.size, batch->extra.data, batch->extra.size);
    return actor_post(writer, (struct message){.type = WRITER_INGEST,
                                               .tag = peer,
                                               .payload = delivery,
                                               .destroy = free,
                                               .bytes = size});
}

static int store_delivery(struct store *store, const struct delivery *delivery,
                          struct stack_ids *missing, struct error *err)
{
    struct span definitions = {delivery->bytes + delivery->body_size, delivery->definitions_size};
    struct batch *batch = NEW(struct batch);
    int rc = batch_decode((struct span){delivery->bytes, delivery->body_size}, batch);
    if (rc == 0 && definitions.size)
        rc = definitions_decode(definitions, &batch->dictionary);
    if (rc < 0)
        fail_because(err, rc, "it is malformed or past the protocol's limits");
    else
        rc = store_ingest(store, &delivery->from, batch, missing, err);
    batch_free(batch);
    return rc;
}

/* The actor is not paused for a failed commit: agents wait anyway, and dumps wait on this actor. */
static void note_health(struct writer *writer, int rc, const struct error *why)
{
    if (rc < 0 && !writer->failing)
        log_error(why);
    if (rc == INGEST_STORED && writer->failing)
        log_line("the store is taking samples again");
    if (rc < 0 || rc == INGEST_STORED)
        writer->failing = rc < 0;
}

static void ingest(struct writer *writer, uint64_t peer, const struct delivery *delivery)
{
    uint64_t number = delivery->from.sequence;
    struct stack_ids missing = {0};
    struct buffer frame = {0}, body = {0};
    struct error cause = {0}, why = {0};
    int rc = store_delivery(writer->store, delivery, &missing, &cause);
    if (rc < 0) {
        fail_because(&why, rc, "the coordinator %s batch %" PRIu64 " of %s: %s",
                     rc == -EBADMSG ? "dropped" : "cannot store", number, delivery->from.host,
                     cause.message);
        error_advise(&why, "%s", cause.remedy);
        packet_encode_failure(rc == -EBADMSG ? PACKET_REJECT : PACKET_RETRY, number, rc, &why,
                              &frame);
    } else {
        bool needs = rc == INGEST_NEEDS_STACKS;
        if (needs)
            id_list_encode(missing.ids.items, missing.ids.count, &body);
        packet_encode(&(struct packet){.type = needs ? PACKET_NEED : PACKET_ACK,
                                       .number = number,
                                       .body = span_of(&body)},
                      &frame);
    }
    if (rc != -EBADMSG)
        note_health(writer, rc, &why);
    post_frame(writer->hub, HUB_SEND, peer, &frame);
    buffer_free(&body);
    free(missing.ids.items);
}

static int add_dump(struct store *store, const struct job_dump *dump, struct error *err)
{
    struct dump_entry *entries = xcalloc(dump->processes.count, sizeof(*entries));
    for (size_t i = 0; i < dump->processes.count; i++) {
        const struct host_process *process = &dump->processes.items[i];
        entries[i] = (struct dump_entry){
            .dump_id = process->dump_id, .host = process->host, .process = &process->dump};
    }
    char request_id[UUID_SIZE];
    uuid_make(request_id);
    int rc = store_add_dumps(store, request_id, entries, dump->processes.count, err);
    free(entries);
    return rc;
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct writer *writer = state;
    if (message->type == WRITER_INGEST) {
        ingest(writer, message->tag, message->payload);
        return 0;
    }
    struct errand *errand = message->payload;
    if (message->type == WRITER_ADD_DUMP) {
        errand->rc = add_dump(writer->store, errand->request, &errand->error);
    } else {
        const struct span *import = errand->request;
        errand->rc = store_import(writer->store, import->data, import->size, &errand->error);
    }
    return 0;
}

struct writer *writer_new(struct store *store)
{
    static const struct actor_ops ops = {
        .name = "store", .mailbox_bytes = 64 * MIB, .handle = handle};
    struct writer *writer = NEW(struct writer);
    writer->store = store;
    writer->actor = actor_new(&ops, writer);
    return writer;
}

struct actor *writer_actor(struct writer *writer)
{
    return writer->actor;
}

int writer_start(struct writer *writer, struct actor *hub, struct error *err)
{
    writer->hub = hub;
    return actor_start(writer->actor, err);
}

void writer_free(struct writer *writer)
{
    if (writer)
        actor_free(writer->actor);
    free(writer);
}
