#include "actors/agent/discovery.h"

#include "base/clock.h"
#include "probe/discovery/survey.h"

#include <string.h>

#define POLL_NS (500 * MILLISECOND)
#define RESCAN_NS (20 * MILLISECOND)
#define REST_PER_WORK 50 /* However often a job forks, looking takes a fiftieth of the time. */

struct discovery {
    struct scope scope;
    struct actor *self, *sampler;
    struct survey *survey;
    struct roster *sent;
    uint64_t rested_ns; /* The earliest time for the next look. */
    bool rescan_due;
};

static struct roster *roster_from(const struct survey *survey)
{
    struct roster *roster = NEW(struct roster);
    size_t position = 0;
    for (const struct process *process; (process = survey_next(survey, &position));)
        memcpy(ARRAY_PUSH(&roster->processes), process, sizeof(*process));
    return roster;
}

static size_t roster_bytes(const struct roster *roster)
{
    return roster->processes.count * sizeof(struct process);
}

static bool roster_equal(const struct roster *a, const struct roster *b)
{
    return a->processes.count == b->processes.count &&
           (!a->processes.count ||
            !memcmp(a->processes.items, b->processes.items, roster_bytes(a)));
}

/* A roster that the sampler refuses is offered again after the next look. */
static void send_if_changed(struct discovery *discovery)
{
    struct roster *roster = roster_from(discovery->survey);
    if (!discovery->sent || !roster_equal(roster, discovery->sent)) {
        struct message message = {.type = AGENT_ROSTER,
                                  .payload = roster_from(discovery->survey),
                                  .destroy = roster_free,
                                  .bytes = roster_bytes(roster),
                                  .replaces = true};
        if (actor_post(discovery->sampler, message) == 0) {
            roster_free(discovery->sent);
            discovery->sent = roster;
            return;
        }
    }
    roster_free(roster);
}

static int discovery_tick(void *state, struct error *err)
{
    (void)err;
    struct discovery *discovery = state;
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    bool settled = survey_update(discovery->survey);
    if (settled)
        send_if_changed(discovery);
    uint64_t work_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    uint64_t rest_ns = MIN(MAX(RESCAN_NS, REST_PER_WORK * work_ns), POLL_NS);
    discovery->rested_ns = clock_monotonic_ns() + rest_ns;
    discovery->rescan_due = !settled;
    actor_tick_in(discovery->self, settled ? POLL_NS : rest_ns);
    return 0;
}

static int discovery_start(void *state, struct actor *self, struct error *err)
{
    (void)self;
    struct discovery *discovery = state;
    int rc = survey_new(&discovery->scope, &discovery->survey, err);
    if (rc == 0)
        rc = discovery_tick(discovery, err);
    discovery->rested_ns = 0; /* The first look costs the most, and `run` executes right after. */
    return rc;
}

static int discovery_handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct discovery *discovery = state;
    if (message->type == AGENT_RESCAN && !discovery->rescan_due) {
        uint64_t now_ns = clock_monotonic_ns();
        discovery->rescan_due = true;
        actor_tick_in(discovery->self, MAX(discovery->rested_ns, now_ns) - now_ns);
    }
    return 0;
}

/* A last look, so that the last window knows who has exited. */
static void discovery_stop(void *state)
{
    struct discovery *discovery = state;
    if (!discovery->survey)
        return;
    survey_update(discovery->survey);
    send_if_changed(discovery);
}

static const struct actor_ops discovery_ops = {
    .name = "discovery",
    .mailbox_bytes = 64 * KIB,
    .start = discovery_start,
    .handle = discovery_handle,
    .tick = discovery_tick,
    .stop = discovery_stop,
};

struct discovery *discovery_new(const struct scope *scope, struct actor *sampler)
{
    struct discovery *discovery = NEW(struct discovery);
    discovery->scope = *scope;
    discovery->sampler = sampler;
    discovery->self = actor_new(&discovery_ops, discovery);
    return discovery;
}

struct actor *discovery_actor(struct discovery *discovery)
{
    return discovery->self;
}

void discovery_free(struct discovery *discovery)
{
    if (!discovery)
        return;
    actor_free(discovery->self);
    survey_free(discovery->survey);
    roster_free(discovery->sent);
    free(discovery);
}

int discovery_once(const struct scope *scope, struct roster **roster, struct error *err)
{
    struct survey *survey;
    int rc = survey_new(scope, &survey, err);
    if (rc < 0)
        return rc;
    survey_update(survey);
    *roster = roster_from(survey);
    for (size_t i = 0; i < (*roster)->processes.count; i++) {
        /* It only looks like a launcher's helper, and may be the very rank that hangs. */
        struct process *process = &(*roster)->processes.items[i];
        if (process->role == ROLE_LAUNCHER && survey_is_opaque(survey, process)) {
            process->role = ROLE_RANK;
            process->naming = JOB_IMPLICIT;
            process->seat = process->id;
        }
    }
    survey_free(survey);
    return 0;
}
