/*
 * The store's only writer. It gives each batch one reply, and an ACK only after the commit, which
 * batches that arrive together share. A batch that cannot be stored just now stays with its agent,
 * which tries again. Between commits it stores rollups and deletes old data. Its own actors decode
 * the batches and sum the rollups.
 */
#pragma once

#include "mesh/runtime/actor.h"
#include "mesh/runtime/self_metrics.h"
#include "metrics/dump/job_dump.h"
#include "store/retention/maintenance.h"
#include "wire/messages/protocol.h"

#define COORDINATOR_AGENT_ID 0 /* Under which it stores its own batches. No agent may use it. */

struct writer;

/* Something to store, which only the writer's thread may do. */
struct write_task {
    int (*run)(struct store *store, void *argument, struct error *err);
    void *argument;
};

/* For a write task: stores a dump as part of a request. */
int writer_store_dump(struct store *store, const char *request_id, const struct job_dump *dump,
                      struct error *err);

/* From any thread: whether its last write failed, or the present one has taken seconds. */
bool writer_is_stalled(const struct writer *writer);

/* The store stays the caller's, and is not to be used until the writer is freed. */
struct writer *writer_new(struct store *store, struct store_limits limits);
struct actor *writer_actor(struct writer *writer);

/* The coordinator's own metrics, which the writer stores. It is freed with the writer. */
struct self_metrics *writer_self_metrics(struct writer *writer);
int writer_start(struct writer *writer, struct actor *hub, struct error *err);

/* Copies a BATCH packet and its agent's rules. The reply goes to `peer`. -ENOBUFS pushes back. */
int writer_offer(struct actor *writer, uint64_t peer, const struct stored_agent *from,
                 const struct packet *batch, const char *wait_frames);

/* Stores what is in its mailbox first. Accepts NULL. */
void writer_free(struct writer *writer);
