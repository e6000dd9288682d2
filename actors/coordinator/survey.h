/* Puts a status together: the stored jobs, cut to a selection, with the hub's live view on top. */
#pragma once

#include "mesh/actor.h"
#include "metrics/status.h"
#include "store/store.h"

/* With no hub, every rank that has not exited is unreachable. */
int survey(struct store *store, struct actor *hub, const struct selection *selection,
           size_t jobs_max, struct status *status, struct error *err);
