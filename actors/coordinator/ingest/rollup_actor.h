/*
 * Sums windows into rollups, from a snapshot of the store, so that the writer has only to store
 * the result. It has one task at a time, which it returns in a WRITER_ROLLUP_SUMMED.
 */
#pragma once

#include "mesh/runtime/actor.h"
#include "store/retention/rollups.h"

struct rollup_actor;

int rollup_actor_start(const struct store *store, struct actor *writer, struct rollup_actor **out,
                       struct error *err);

/* Takes the task. It fits maintenance_delegate_rollups. */
void rollup_actor_sum(void *rollup_actor, struct rollup_task *task);

/* Gives up the task in hand. Accepts NULL. */
void rollup_actor_free(struct rollup_actor *rollups);
