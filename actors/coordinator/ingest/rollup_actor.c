#include "actors/coordinator/ingest/rollup_actor.h"

#include "actors/coordinator/messages.h"

struct rollup_actor {
    struct actor *actor, *writer;
    struct store *reader;
};

static void destroy_task(void *task)
{
    rollup_task_free(task);
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct rollup_actor *rollups = state;
    rollups_sum(rollups->reader, message->payload);
    /* The writer's mailbox may be full of batches, and no rollup is made until this one is back. */
    actor_post(rollups->writer, (struct message){.type = WRITER_ROLLUP_SUMMED,
                                                 .payload = message->payload,
                                                 .destroy = destroy_task,
                                                 .always_fits = true});
    message->payload = NULL;
    return 0;
}

int rollup_actor_start(const struct store *store, struct actor *writer, struct rollup_actor **out,
                       struct error *err)
{
    static const struct actor_ops ops = {"rollups", KIB, .handle = handle};
    struct rollup_actor *rollups = *out = NEW(struct rollup_actor);
    rollups->actor = actor_new(&ops, rollups);
    rollups->writer = writer;
    int rc = store_open_reader(store, &rollups->reader, err);
    return rc < 0 ? rc : actor_start(rollups->actor, err);
}

void rollup_actor_sum(void *rollup_actor, struct rollup_task *task)
{
    struct rollup_actor *rollups = rollup_actor;
    actor_post(rollups->actor, (struct message){.payload = task, .destroy = destroy_task});
}

void rollup_actor_free(struct rollup_actor *rollups)
{
    if (!rollups)
        return;
    if (rollups->reader)
        store_cancel(rollups->reader);
    actor_free(rollups->actor);
    store_close(rollups->reader);
    free(rollups);
}
