#include "mesh/runtime/sync_call.h"

#include <errno.h>

void sync_call_finish(void *call)
{
    sem_post(&((struct sync_call *)call)->finished);
}

void sync_call_begin(struct sync_call *call, struct actor *actor, int type, void *request)
{
    *call = (struct sync_call){.request = request};
    sem_init(&call->finished, 0, 0);
    int rc = actor_send(
        actor, (struct message){.type = type, .payload = call, .destroy = sync_call_finish});
    if (rc == -EPIPE) {
        call->rc = fail_because(&call->error, -ESHUTDOWN, "rankscope is shutting down");
    } else if (rc < 0) {
        call->rc = fail_because(&call->error, -EAGAIN, "rankscope is too busy to answer");
        error_advise(&call->error, "Try again in a moment.");
    }
    if (rc < 0)
        sync_call_finish(call);
}

int sync_call_wait(struct sync_call *call, struct error *err)
{
    while (sem_wait(&call->finished) < 0)
        continue;
    sem_destroy(&call->finished);
    if (call->rc < 0 && err)
        *err = call->error;
    return call->rc;
}

int sync_call_run(struct actor *actor, int type, void *request, struct error *err)
{
    struct sync_call call;
    sync_call_begin(&call, actor, type, request);
    return sync_call_wait(&call, err);
}
