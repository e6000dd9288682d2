#include "mesh/runtime/actor.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "mesh/runtime/self_metrics.h"
#include "mesh/runtime/thread.h"
#include "mesh/runtime/watchdog.h"

#include <errno.h>
#include <stdatomic.h>

#define BACKOFF_FIRST_MS 50
#define BACKOFF_LAST_MS 5000
#define MESSAGES_PER_TURN 64 /* Then the loop serves its sockets and timers. */

struct mailbox_entry {
    struct mailbox_entry *next;
    struct message message;
};

struct actor {
    const struct actor_ops *ops;
    void *state;
    pthread_t thread;
    bool joinable;
    atomic_uint_fast64_t dropped;
    struct watchdog_entry watchdog;
    struct self_metrics *self_metrics;
    const char *(*name_of)(int type);

    uv_sem_t started; /* Posted once the actor's thread has set the result of `start`. */
    int start_rc;
    struct error start_error;

    pthread_mutex_t lock; /* Guards this group. */
    struct mailbox_entry *first, **end;
    size_t bytes;
    bool wakeable, stopping;

    uv_loop_t loop; /* This group belongs to the actor's thread. */
    uv_async_t wake;
    uv_timer_t tick, pause;
    uint64_t backoff_ms; /* Not 0 while degraded. */
    bool tick_deferred;  /* A tick fell due during a pause. */
};

static size_t mailbox_cost(const struct message *message)
{
    return sizeof(struct mailbox_entry) + message->bytes;
}

static void message_discard(struct message *message)
{
    if (message->payload && message->destroy)
        message->destroy(message->payload);
}

static bool mailbox_take(struct actor *actor, struct message *message)
{
    pthread_mutex_lock(&actor->lock);
    CLEANUP_FREE struct mailbox_entry *entry = actor->first;
    bool found = entry != NULL;
    if (found) {
        *message = entry->message;
        actor->bytes -= mailbox_cost(message);
        actor->first = entry->next;
        if (!actor->first)
            actor->end = &actor->first;
    }
    pthread_mutex_unlock(&actor->lock);
    return found;
}

static bool is_paused(struct actor *actor)
{
    return uv_is_active((uv_handle_t *)&actor->pause);
}

static void on_resume(uv_timer_t *timer)
{
    struct actor *actor = timer->data;
    if (actor->tick_deferred)
        actor_tick_in(actor, 0);
    uv_async_send(&actor->wake);
}

static void record_result(struct actor *actor, int rc, const struct error *err)
{
    if (rc >= 0) {
        if (actor->backoff_ms) {
            log_line("%s recovered", actor->ops->name);
            self_metrics_collector_event(actor->self_metrics, actor->ops->name, NULL);
        }
        actor->backoff_ms = 0;
        return;
    }
    if (!actor->backoff_ms) {
        struct error notice;
        fail_because(&notice, rc, "%s degraded: %s", actor->ops->name, err->message);
        error_advise(&notice, "%s", err->remedy);
        log_error(&notice);
        self_metrics_collector_event(actor->self_metrics, actor->ops->name, err->message);
    }
    actor->backoff_ms = MIN(MAX(actor->backoff_ms * 2, BACKOFF_FIRST_MS), BACKOFF_LAST_MS);
    uv_timer_start(&actor->pause, on_resume, actor->backoff_ms, 0);
}

/* Runs the handler, or with no message the tick. */
static void deliver(struct actor *actor, struct message *message)
{
    const struct actor_ops *ops = actor->ops;
    struct endpoint endpoint = {ops->name, "tick"};
    if (message && actor->self_metrics)
        endpoint.method = actor->name_of(message->type);
    struct error err = {0};
    watchdog_note_transition(&actor->watchdog);
    uint64_t began_ns = self_metrics_begin(actor->self_metrics, VERB_HANDLE, endpoint);
    int rc = message ? ops->handle(actor->state, message, &err) : ops->tick(actor->state, &err);
    self_metrics_end(actor->self_metrics, VERB_HANDLE, endpoint, began_ns, rc < 0);
    if (message)
        message_discard(message);
    watchdog_note_transition(&actor->watchdog);
    record_result(actor, rc, &err);
}

static void on_tick(uv_timer_t *timer)
{
    struct actor *actor = timer->data;
    actor->tick_deferred = is_paused(actor);
    if (!actor->tick_deferred && actor->ops->tick)
        deliver(actor, NULL);
}

static void on_wake(uv_async_t *wake)
{
    struct actor *actor = wake->data;
    pthread_mutex_lock(&actor->lock);
    bool stopping = actor->stopping;
    pthread_mutex_unlock(&actor->lock);
    if (stopping) {
        uv_stop(&actor->loop);
        return;
    }
    struct message message;
    for (int turn = 0; turn < MESSAGES_PER_TURN; turn++) {
        if (is_paused(actor) || !mailbox_take(actor, &message))
            return;
        deliver(actor, &message);
    }
    uv_async_send(wake);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void close_loop(struct actor *actor)
{
    uv_walk(&actor->loop, close_handle, NULL);
    while (uv_run(&actor->loop, UV_RUN_DEFAULT))
        continue;
    uv_loop_close(&actor->loop);
}

static void *run_actor(void *argument)
{
    struct actor *actor = argument;
    const struct actor_ops *ops = actor->ops;
    int rc = actor->start_rc =
        ops->start ? ops->start(actor->state, actor, &actor->start_error) : 0;
    pthread_mutex_lock(&actor->lock);
    actor->wakeable = rc >= 0;
    actor->stopping = rc < 0;
    pthread_mutex_unlock(&actor->lock);
    uv_sem_post(&actor->started);
    if (rc >= 0) {
        uv_async_send(&actor->wake);
        uv_run(&actor->loop, UV_RUN_DEFAULT);
        for (struct message message; mailbox_take(actor, &message);)
            deliver(actor, &message);
    }
    if (ops->stop)
        ops->stop(actor->state);
    close_loop(actor);
    return NULL;
}

struct actor *actor_new(const struct actor_ops *ops, void *state)
{
    struct actor *actor = NEW(struct actor);
    actor->ops = ops;
    actor->state = state;
    actor->end = &actor->first;
    pthread_mutex_init(&actor->lock, NULL);
    uv_sem_init(&actor->started, 0);
    return actor;
}

void actor_report_to(struct actor *actor, struct self_metrics *self_metrics,
                     const char *(*name_of)(int type))
{
    actor->self_metrics = actor->watchdog.self_metrics = self_metrics;
    actor->name_of = name_of;
}

struct self_metrics *actor_self_metrics(const struct actor *actor)
{
    return actor->self_metrics;
}

int actor_start(struct actor *actor, struct error *err)
{
    int rc = uv_loop_init(&actor->loop);
    if (rc < 0)
        return fail(err, rc, "cannot start %s", actor->ops->name);
    uv_timer_init(&actor->loop, &actor->tick);
    uv_timer_init(&actor->loop, &actor->pause);
    rc = uv_async_init(&actor->loop, &actor->wake, on_wake);
    actor->wake.data = actor->tick.data = actor->pause.data = actor;
    if (rc >= 0)
        rc = thread_start(&actor->thread, actor->ops->name, run_actor, actor);
    if (rc < 0) {
        close_loop(actor);
        return fail(err, rc, "cannot start %s", actor->ops->name);
    }
    actor->joinable = true;
    watchdog_add(&actor->watchdog, actor->ops->name);
    uv_sem_wait(&actor->started);
    if (actor->start_rc < 0 && err)
        *err = actor->start_error;
    return actor->start_rc;
}

static struct mailbox_entry *find_replaced(struct actor *actor, const struct message *message)
{
    for (struct mailbox_entry *at = message->replaces ? actor->first : NULL; at; at = at->next)
        if (at->message.type == message->type && at->message.tag == message->tag)
            return at;
    return NULL;
}

static int enqueue(struct actor *actor, struct message message, struct message *replaced)
{
    if (actor->stopping)
        return -EPIPE;
    struct mailbox_entry *entry = find_replaced(actor, &message);
    size_t others = actor->bytes - (entry ? mailbox_cost(&entry->message) : 0);
    /* An empty mailbox takes a message of any size, which could otherwise never be sent. */
    if (others && !message.always_fits &&
        others + mailbox_cost(&message) > actor->ops->mailbox_bytes)
        return -ENOBUFS;
    if (entry) {
        *replaced = entry->message;
    } else {
        *actor->end = entry = NEW(struct mailbox_entry);
        actor->end = &entry->next;
    }
    entry->message = message;
    actor->bytes = others + mailbox_cost(&message);
    if (actor->wakeable)
        uv_async_send(&actor->wake);
    return 0;
}

int actor_send(struct actor *actor, struct message message)
{
    struct message replaced = {0};
    pthread_mutex_lock(&actor->lock);
    int rc = enqueue(actor, message, &replaced);
    pthread_mutex_unlock(&actor->lock);
    message_discard(&replaced);
    return rc;
}

int actor_post(struct actor *actor, struct message message)
{
    int rc = actor_send(actor, message);
    if (rc < 0) {
        atomic_fetch_add(&actor->dropped, 1);
        message_discard(&message);
    }
    return rc;
}

uint64_t actor_dropped(const struct actor *actor)
{
    return atomic_load(&actor->dropped);
}

void actor_tick_in(struct actor *self, uint64_t delay_ns)
{
    self->tick_deferred = false;
    uv_update_time(&self->loop);
    /* libuv reruns a timer that is due at once before it polls, which would starve the mailbox. */
    uint64_t delay_ms = MAX((delay_ns + MILLISECOND - 1) / MILLISECOND, 1);
    uv_timer_start(&self->tick, on_tick, delay_ms, 0);
}

uv_loop_t *actor_loop(struct actor *self)
{
    return &self->loop;
}

void actor_stop(struct actor *actor)
{
    if (!actor)
        return;
    pthread_mutex_lock(&actor->lock);
    actor->stopping = true;
    if (actor->wakeable)
        uv_async_send(&actor->wake);
    actor->wakeable = false;
    pthread_mutex_unlock(&actor->lock);
    if (actor->joinable) {
        pthread_join(actor->thread, NULL);
        watchdog_remove(&actor->watchdog);
        actor->joinable = false;
    }
}

void actor_free(struct actor *actor)
{
    if (!actor)
        return;
    actor_stop(actor);
    for (struct message message; mailbox_take(actor, &message);)
        message_discard(&message);
    uv_sem_destroy(&actor->started);
    pthread_mutex_destroy(&actor->lock);
    free(actor);
}
