/* Request and reply between threads: the sender waits, so the request can live on its stack. */
#pragma once

#include "mesh/runtime/actor.h"

#include <semaphore.h>

/* The message's payload. */
struct sync_call {
    void *request;
    int rc;
    struct error error;
    sem_t finished;
};

/*
 * Sends a call, waits until it is finished, and returns its `rc` and `error`. A handler finishes it
 * by returning, or keeps the payload and calls sync_call_finish before its actor stops.
 */
int sync_call_run(struct actor *actor, int type, void *request, struct error *err);
void sync_call_finish(void *call);

/* The two halves of sync_call_run, for a sender that has other work in between. */
void sync_call_begin(struct sync_call *call, struct actor *actor, int type, void *request);
int sync_call_wait(struct sync_call *call, struct error *err);
