#include "tests/fleet/replay.h"

#include "base/hash.h"
#include "base/text.h"
#include "metrics/series/histogram.h"

#include <math.h>

static uint32_t random_bits(struct replay *replay)
{
    replay->random = replay->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(replay->random >> 32);
}

static double random_fraction(struct replay *replay)
{
    return random_bits(replay) * 0x1p-32;
}

static const struct recorded_rank *cast(const struct replay_config *config, int32_t rank)
{
    size_t count = config->recording->ranks.count;
    size_t usual = config->odd_rank < 0 ? count : MAX(count - 1, 1);
    bool odd = rank == config->odd_rank && !config->mesh.skips;
    return &config->recording->ranks.items[odd ? count - 1 : rank % usual];
}

void replay_init(struct replay *replay, const struct replay_config *config, int32_t host)
{
    *replay = (struct replay){config, .random = hash_pair((uint64_t)host, 1),
                              .window_start_ns = config->start_ns};
    for (int32_t local = 0; local < RANKS_PER_HOST; local++) {
        int32_t number = host * RANKS_PER_HOST + local;
        if (number >= config->world_size)
            break;
        struct replayed_rank *rank = ARRAY_PUSH(&replay->ranks);
        rank->recorded = cast(config, number);
        rank->windows = random_bits(replay) % rank->recorded->takes.count;
        struct process *process = &rank->process;
        *process = rank->recorded->takes.items[0].batch.processes.items[0].process;
        process->id = process->rank_slot =
            hash_to_id(hash_pair(config->start_ns, (uint64_t)number));
        process->rank = number;
        process->local_rank = local;
        process->world_size = config->world_size;
        process->naming = JOB_NAMED;
        process->start_ns = config->start_ns;
        TEXT_COPY(process->job, config->job);
        if (config->mesh.sizes[0]) {
            rank->log = log_in_mesh(&config->mesh, number);
            rank->log->process_id = process->id;
        }
    }
}

/* Thins the take to the replay's rate. A row survives as often as that rate would catch it. */
static uint64_t add_samples(struct replay *replay, struct batch *batch, const struct take *take,
                            double seconds)
{
    const struct recording *recording = replay->config->recording;
    double recorded_ns = (double)(take->batch.end_ns - take->batch.start_ns);
    double per_ns[ORIGINS];
    per_ns[ORIGIN_CPU] = per_ns[ORIGIN_OFF_CPU] = seconds * replay->config->hz / recorded_ns;
    if (replay->config->busy && take->cpu_ns)
        per_ns[ORIGIN_CPU] = seconds * replay->config->hz / (double)take->cpu_ns;
    uint64_t total = 0;
    for (size_t i = 0; i < take->batch.samples.count; i++) {
        struct sample sample = take->batch.samples.items[i];
        double periods = (double)sample.ns * per_ns[sample.origin];
        uint64_t count = (uint64_t)(periods + random_fraction(replay));
        if (!count)
            continue;
        sample.thread += (uint32_t)batch->threads.count;
        if (sample.origin == ORIGIN_CPU) {
            total += sample.count = count;
            sample.ns = count * batch->period_ns;
        } else {
            sample.ns = (uint64_t)(MAX(periods, 1) * (double)batch->period_ns) +
                        random_bits(replay) % MILLISECOND;
        }
        if (take->rarities[i]) {
            /* Zipf's law, so that new stacks keep coming, ever more slowly. */
            double place = pow((double)recording->variants_each + 1, random_fraction(replay));
            sample.stack_id = recording->variants.items[take->rarities[i] + (size_t)place - 2];
        }
        *ARRAY_PUSH(&batch->samples) = sample;
    }
    return total;
}

static char *copy_text(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

/* Sums vary a little, or a host's ranks would compress better than real ones. */
static void add_series(struct replay *replay, struct batch *batch, const struct series *from,
                       uint64_t process_id)
{
    struct series *to = ARRAY_PUSH(&batch->series);
    *to = series_like(from);
    to->process_id = process_id;
    to->value = from->value;
    histogram_merge(&to->histogram, &from->histogram);
    to->histogram.sum *= 1 + random_fraction(replay) / 1000;
    to->histogram.min *= 1 - random_fraction(replay) / 1000;
    to->histogram.max *= 1 + random_fraction(replay) / 1000;
}

static void add_events(struct replay *replay, struct batch *batch, const struct batch *from,
                       uint64_t process_id, uint64_t lap)
{
    double stretch =
        (double)(batch->end_ns - batch->start_ns) / (double)(from->end_ns - from->start_ns);
    stretch *= 1 - random_fraction(replay) / 1000;
    for (size_t i = 0; i < from->events.count; i++) {
        struct event *event = ARRAY_PUSH(&batch->events);
        *event = from->events.items[i];
        uint64_t offset_ns = MAX(event->timestamp_ns, from->start_ns) - from->start_ns;
        event->process_id = process_id;
        event->timestamp_ns = batch->start_ns + (uint64_t)((double)offset_ns * stretch);
        event->sequence += lap << 20;
        event->scope_id += lap << 20;
        char **texts[] = {&event->type, &event->context, &event->metadata, &event->path,
                          &event->thread_name};
        for (size_t j = 0; j < LENGTH(texts); j++)
            *texts[j] = copy_text(*texts[j]);
    }
}

/* All ranks are at the same second of the recording, as ranks that train together are. */
static struct rank_heartbeat heartbeat_at(const struct replay *replay,
                                          const struct replayed_rank *rank, uint64_t now_ns)
{
    const struct rank_heartbeat *heartbeats = rank->recorded->heartbeats.items;
    size_t count = rank->recorded->heartbeats.count;
    size_t second = (now_ns - replay->config->start_ns) / SECOND, laps = second / count;
    struct rank_heartbeat heartbeat = heartbeats[second % count];
    uint64_t steps = heartbeats[count - 1].step - heartbeats[0].step;
    heartbeat.process_id = rank->process.id;
    heartbeat.samples = rank->samples;
    heartbeat.step += laps * steps;
    if (!steps) {
        uint32_t lapped_ms = (uint32_t)(laps * count * 1000);
        heartbeat.health.stalled_ms += lapped_ms;
        heartbeat.health.idle_ms += heartbeat.health.idle_ms > 1000 ? lapped_ms : 0;
        heartbeat.health.still_ms += heartbeat.health.still_ms > 1000 ? lapped_ms : 0;
    }
    if (rank->log)
        heartbeat.collectives = log_progress(rank->log, heartbeat.health.stalled_ms);
    return heartbeat;
}

static const struct take *next_take(const struct replayed_rank *rank)
{
    return &rank->recorded->takes.items[rank->windows % rank->recorded->takes.count];
}

static struct replayed_window add_window(struct replay *replay, struct batch *batch)
{
    struct replayed_window window = {0};
    double seconds = (double)(batch->end_ns - batch->start_ns) / SECOND;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        struct replayed_rank *rank = &replay->ranks.items[i];
        const struct take *take = next_take(rank);
        window.samples[i] = add_samples(replay, batch, take, seconds);
        ARRAY_EACH (recorded, &take->batch.threads) {
            struct batch_thread *thread = ARRAY_PUSH(&batch->threads);
            *thread = *recorded;
            thread->process_id = rank->process.id;
        }
        ARRAY_EACH (series, &take->batch.series)
            add_series(replay, batch, series, rank->process.id);
        add_events(replay, batch, &take->batch, rank->process.id,
                   rank->windows++ / rank->recorded->takes.count);
    }
    window.rows = batch->samples.count;
    window.series = batch->series.count;
    window.events = batch->events.count;
    return window;
}

static struct batch *new_batch(const struct replay *replay, uint64_t start_ns, uint64_t end_ns)
{
    struct batch *batch = NEW(struct batch);
    batch->start_ns = start_ns;
    batch->end_ns = end_ns;
    batch->period_ns = SECOND / replay->config->hz;
    return batch;
}

void replay_encode_in_advance(struct replay *replay)
{
    for (size_t i = 0; i < replay->config->encoded; i++) {
        uint64_t start_ns = replay->config->start_ns + i * WINDOW_NS;
        struct batch *batch = new_batch(replay, start_ns, start_ns + WINDOW_NS);
        struct replayed_window window = add_window(replay, batch);
        window.encoded = encoded_rows_of(batch);
        *ARRAY_PUSH(&replay->encoded) = window;
        batch_free(batch);
    }
}

struct batch *replay_batch(struct replay *replay, uint64_t now_ns, bool brief)
{
    struct batch *batch =
        new_batch(replay, brief ? now_ns : MIN(replay->window_start_ns, now_ns), now_ns);
    replay->window_start_ns = now_ns;
    ARRAY_EACH (rank, &replay->ranks) {
        struct batch_process *entry = ARRAY_PUSH(&batch->processes);
        entry->process = rank->process;
        entry->position = next_take(rank)->batch.processes.items[0].position;
        entry->position.step = heartbeat_at(replay, rank, now_ns).step;
    }
    if (brief)
        return batch;
    struct replayed_window window;
    if (replay->encoded.count) {
        size_t at = replay->next_encoded++ % replay->encoded.count;
        window = replay->encoded.items[at];
        encoded_rows_lend(batch, &replay->encoded.items[at].encoded);
    } else {
        window = add_window(replay, batch);
    }
    replay->rows += window.rows;
    replay->series += window.series;
    replay->events += window.events;
    for (size_t i = 0; i < replay->ranks.count; i++)
        replay->ranks.items[i].samples += window.samples[i];
    return batch;
}

struct heartbeat *replay_heartbeat(const struct replay *replay, uint64_t now_ns)
{
    struct heartbeat *heartbeat =
        xmemdup(&replay->config->recording->heartbeat, sizeof(*heartbeat));
    heartbeat->hz = replay->config->hz;
    heartbeat->logs = (typeof(heartbeat->logs)){0};
    ARRAY_EACH (rank, &replay->ranks) {
        *ARRAY_PUSH(&heartbeat->ranks) = heartbeat_at(replay, rank, now_ns);
        if (rank->log)
            *ARRAY_PUSH(&heartbeat->logs) = collective_log_retain(rank->log);
    }
    return heartbeat;
}

struct dump replay_dump(struct replay *replay, const struct dump_request *request)
{
    struct dump dump = {0};
    for (size_t i = 0; i < replay->ranks.count; i++) {
        const struct replayed_rank *rank = &replay->ranks.items[i];
        bool wanted = !request->rank_slots.count;
        for (size_t j = 0; j < request->rank_slots.count; j++)
            wanted |= request->rank_slots.items[j] == rank->process.rank_slot;
        if (!wanted)
            continue;
        struct process_dump *process = ARRAY_PUSH(&dump.processes);
        *process = rank->recorded->dumps.items[random_bits(replay) % rank->recorded->dumps.count];
        process->process = rank->process;
    }
    return dump;
}
