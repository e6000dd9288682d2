/*
 * An actor is private state, a mailbox and a handler, on a thread with a libuv loop of its own.
 *
 * A mailbox is bounded in bytes. A full one refuses the message, and the sender decides whether to
 * hold back, fail as busy or drop. A handler or tick that returns an error marks its actor as
 * degraded and pauses it with backoff; the next success marks it as recovered. A watchdog names a
 * handler that is stuck. Actor threads run with every signal but faults blocked.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <uv.h>

struct actor;
struct self_metrics;

struct message {
    int type;
    uint64_t tag;                   /* A handle or number; `type` defines its meaning. */
    void *payload;                  /* A handler that keeps it sets this to NULL. */
    void (*destroy)(void *payload); /* Called on a payload that nobody kept. May be NULL. */
    size_t bytes;                   /* The payload's size, counted against mailbox_bytes. */
    bool replaces;                  /* Takes the place of a waiting message of this type and tag. */
    bool always_fits;               /* For a sender that has only one such message at a time. */
};

struct actor_ops {
    const char *name;
    size_t mailbox_bytes;
    /* All of these run on the actor's thread, and only `handle` is required. */
    int (*start)(void *state, struct actor *self, struct error *err);
    int (*handle)(void *state, struct message *message, struct error *err);
    int (*tick)(void *state, struct error *err);
    /* After the last message, also if `start` failed. It closes the handles that it opened. */
    void (*stop)(void *state);
};

/* Makes the mailbox, so that actors can be given each other's handles before any of them runs. */
struct actor *actor_new(const struct actor_ops *ops, void *state);

/*
 * Call before actor_start. Records the actor's health, and each handler's count and latency under
 * the name that `name_of` gives its message type.
 */
void actor_report_to(struct actor *actor, struct self_metrics *self_metrics,
                     const char *(*name_of)(int type));

/* What actor_report_to was given, or NULL. */
struct self_metrics *actor_self_metrics(const struct actor *actor);

/* Starts the thread, and returns what `start` returned. */
int actor_start(struct actor *actor, struct error *err);

/* Takes the payload on success. Returns -ENOBUFS if the mailbox is full, -EPIPE after a stop. */
int actor_send(struct actor *actor, struct message message);

/* Like actor_send, but always takes the payload: a refused message is destroyed and counted. */
int actor_post(struct actor *actor, struct message message);
uint64_t actor_dropped(const struct actor *actor);

/* Only for the actor's own thread. Schedules one tick, replacing any that is scheduled. */
void actor_tick_in(struct actor *self, uint64_t delay_ns);
uv_loop_t *actor_loop(struct actor *self);

/* Handles what is in the mailbox, calls `stop` and joins the thread. Idempotent; accepts NULL. */
void actor_stop(struct actor *actor);

/* Stops and frees the actor, but not its state. Call it once no other actor can send to it. */
void actor_free(struct actor *actor);
