/*
 * The agent's link to the coordinator. It takes AGENT_BATCH, AGENT_PULSE and AGENT_DUMP_REPLY, and
 * sends AGENT_DUMP_REQUEST.
 *
 * Batches are numbered, and kept until the coordinator has committed them. When the queue is full
 * the oldest is dropped, and counted in status. The uplink dials for ever, and logs each new cause
 * of failure once.
 */
#pragma once

#include "mesh/actor.h"
#include "mesh/address.h"
#include "mesh/key.h"

#define UPLINK_QUEUE_BYTES ((size_t)32 << 20)

struct uplink_config {
    struct address coordinator;
    struct address (*locate)(void *locator); /* If set, it gives the address for each dial. */
    void *locator;
    struct key key;
    const char *host;   /* This host's name in status. It is copied. */
    size_t queue_bytes; /* 0 means UPLINK_QUEUE_BYTES. */
};

struct uplink;

/* Makes the mailbox. Nothing runs until uplink_start. */
struct uplink *uplink_new(const struct uplink_config *config);
struct actor *uplink_actor(struct uplink *uplink);

/* Has another of the agent's actors report under MESH_JOB. It must stop before the uplink does. */
void uplink_report_on(struct uplink *uplink, struct actor *actor);

/* Starts dialling, without waiting for an answer. Dump requests go to `inspector`. */
int uplink_start(struct uplink *uplink, struct actor *inspector, struct error *err);

/* Waits until every batch sent so far is committed. On -ETIMEDOUT, `err` says what is left. */
int uplink_drain(struct uplink *uplink, uint64_t timeout_ns, struct error *err);

/* Stops the actor. Call it before `inspector` is freed, but after that has stopped. Takes NULL. */
void uplink_free(struct uplink *uplink);
