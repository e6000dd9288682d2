#include "tests/fleet/hosts.h"

#include "actors/agent/sender.h"
#include "wire/messages/codecs.h"

#include <inttypes.h>
#include <stdio.h>

#define TICK_MS 2

struct host {
    struct replay replay;
    struct sender *sender;
    struct self_metrics *self_metrics;
    uint64_t heartbeats;
    struct buffer dump; /* Of all its ranks. Real hosts encode theirs side by side, in no time. */
};

struct fleet {
    const struct hosts_config *config;
    struct tls *tls;
    struct host *hosts;
    uint64_t began_ns, turns; /* Hosts take turns, evenly spread over each second. */
    uint64_t batches;
    bool stopping;
};

static void encode_dump(struct host *host, const struct dump_request *request, struct buffer *out)
{
    struct dump dump = replay_dump(&host->replay, request);
    dump_encode(&dump, out);
    free(dump.processes.items);
}

static void on_dump(void *owner, uint64_t tag, struct dump_request *request)
{
    struct host *host = owner;
    struct buffer part = {0};
    if (request->rank_slots.count < host->replay.ranks.count)
        encode_dump(host, request, &part);
    sender_reply(host->sender, tag, span_of(part.size ? &part : &host->dump));
    buffer_free(&part);
    sender_request_free(request);
}

static void seal(struct fleet *fleet, struct host *host, bool brief)
{
    struct batch *batch = replay_batch(&host->replay, clock_wall_ns(), brief);
    fleet->batches++;
    if (self_metrics_is_due(host->self_metrics))
        self_metrics_report(host->self_metrics, batch);
    sender_add(host->sender, batch);
}

static void start_host(struct fleet *fleet, struct host *host, int32_t number)
{
    char name[HOST_NAME_SIZE];
    snprintf(name, sizeof(name), "node-%05d", number);
    encode_dump(host, &(struct dump_request){0}, &host->dump);
    struct sender_config config = {.tls = fleet->tls,
                                   .coordinator = fleet->config->coordinator,
                                   .hello = sender_hello(name),
                                   .stacks = &fleet->config->replay.recording->stacks,
                                   .owner = host,
                                   .on_dump = on_dump};
    config.self_metrics = host->self_metrics = self_metrics_new(config.hello.id);
    host->sender = sender_new(uv_default_loop(), &config);
    seal(fleet, host, true);
}

/* Returns whether everything is delivered. */
static bool report(const struct fleet *fleet)
{
    uint64_t connected = 0, queued = 0, dropped = 0, samples = 0, rows = 0, series = 0, events = 0;
    for (const struct host *host = fleet->hosts;
         host < fleet->hosts + fleet->config->count && host->sender; host++) {
        connected += sender_is_welcomed(host->sender);
        queued += sender_queued(host->sender);
        dropped += sender_outbox(host->sender)->dropped;
        rows += host->replay.rows;
        series += host->replay.series;
        events += host->replay.events;
        for (size_t i = 0; i < host->replay.ranks.count; i++)
            samples += host->replay.ranks.items[i].samples;
    }
    printf("{\"connected\": %" PRIu64 ", \"queued\": %" PRIu64 ", \"dropped\": %" PRIu64
           ", \"batches\": %" PRIu64 ", \"samples\": %" PRIu64 ", \"rows\": %" PRIu64
           ", \"series\": %" PRIu64 ", \"events\": %" PRIu64 "}\n",
           connected, queued, dropped, fleet->batches, samples, rows, series, events);
    fflush(stdout);
    return !queued;
}

static void take_turn(struct fleet *fleet, uint64_t position)
{
    struct host *host = &fleet->hosts[position];
    if (!host->sender)
        start_host(fleet, host, fleet->config->first + (int32_t)position);
    else if (!fleet->stopping && (++host->heartbeats + position) % (WINDOW_NS / SECOND) == 0)
        seal(fleet, host, false);
    sender_heartbeat(host->sender, replay_heartbeat(&host->replay, clock_wall_ns()));
}

static void on_tick(uv_timer_t *timer)
{
    struct fleet *fleet = timer->data;
    uint64_t count = (uint64_t)fleet->config->count, now_ns = clock_monotonic_ns();
    uint64_t due = (now_ns - fleet->began_ns) / MILLISECOND * count / 1000;
    /* When it falls behind, the sockets still get their turn. */
    while (fleet->turns < due && clock_monotonic_ns() - now_ns < 10 * MILLISECOND) {
        take_turn(fleet, fleet->turns++ % count);
        if (fleet->turns % count == 0 && report(fleet) && fleet->stopping) {
            uv_stop(timer->loop);
            uv_timer_stop(timer);
            return;
        }
    }
    uv_update_time(timer->loop);
    uv_timer_start(timer, on_tick, fleet->turns < due ? 1 : TICK_MS, 0);
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    ((struct fleet *)signal->data)->stopping = true;
}

int hosts_run(const struct hosts_config *config, struct error *err)
{
    static struct fleet fleet;
    static uv_timer_t timer = {.data = &fleet};
    static uv_signal_t signal = {.data = &fleet};
    fleet = (struct fleet){config, .hosts = xcalloc((size_t)config->count, sizeof(struct host))};
    for (int32_t i = 0; i < config->count; i++) {
        replay_init(&fleet.hosts[i].replay, &config->replay, config->first + i);
        replay_encode_in_advance(&fleet.hosts[i].replay);
    }
    fleet.began_ns = clock_monotonic_ns();
    int rc = tls_new_client(&config->key, KEY_AGENT, &fleet.tls, err);
    if (rc < 0)
        return rc;
    uv_timer_init(uv_default_loop(), &timer);
    uv_timer_start(&timer, on_tick, TICK_MS, 0);
    uv_signal_init(uv_default_loop(), &signal);
    uv_signal_start(&signal, on_signal, SIGTERM);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return 0;
}
