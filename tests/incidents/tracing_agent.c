/*
 * Linked into rankscope with the linker's --wrap, this keeps a trace of what its trackers are
 * given. Once the file `save-trace` exists, it writes the file `trace`.
 */
#include "tests/incidents/trace.h"

#include "actors/agent/sender.h"
#include "health/activity/tracker_state.h"
#include "probe/sampler/health_monitor.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A helper thread that sleeps in one place is kept this often, which keeps traces small. */
#define HELPER_INTERVAL_NS (400 * MILLISECOND)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(name) typeof(name) __real_##name, __wrap_##name
WRAPPED(tracker_new);
WRAPPED(monitor_see);
WRAPPED(tracker_sp_poll);
WRAPPED(tracker_update);
WRAPPED(sender_heartbeat);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct trace trace;
static struct index last_samples; /* From a thread id to its place in the events, plus one. */

static void add_event(struct trace_event event)
{
    pthread_mutex_lock(&lock);
    *ARRAY_PUSH(&trace.events) = event;
    pthread_mutex_unlock(&lock);
}

/* The same frame, without the folder that the checkout was in. */
static struct frame *relocated(const struct frame *frame)
{
    struct frame content = *frame;
    content.filename = strstr(frame->filename, "/.peers/") ?: strstr(frame->filename, "/tests/") ?: frame->filename;
    return frame_new(&content);
}

static uint64_t add_stack(const struct dictionary *dictionary, uint64_t id, bool *python)
{
    struct frame *frames[STACK_DEPTH_MAX];
    uint64_t copy = 0;
    for (size_t i = 0, depth = dictionary_expand(dictionary, id, frames); i < depth; i++) {
        struct frame *frame = relocated(frames[i]);
        copy = dictionary_extend(&trace.stacks, copy, frame);
        *python |= frame->kind == FRAME_PYTHON;
        frame_release(frame);
    }
    return copy;
}

static void add_process(const struct process *process)
{
    ARRAY_EACH (known, &trace.processes) {
        if (known->id == process->id) {
            *known = *process;
            return;
        }
    }
    *ARRAY_PUSH(&trace.processes) = *process;
}

struct tracker *__wrap_tracker_new(int32_t pid, uint64_t now_ns)
{
    add_event((struct trace_event){TRACE_NEW, pid, .observation.at_ns = now_ns});
    return __real_tracker_new(pid, now_ns);
}

void __wrap_monitor_see(struct monitor *monitor, const struct process *process,
                        const struct dictionary *dictionary, const struct assembly *assembly,
                        struct observation observation)
{
    __real_monitor_see(monitor, process, dictionary, assembly, observation);
    pthread_mutex_lock(&lock);
    bool python = false;
    add_process(process);
    observation.stack_id = add_stack(dictionary, observation.stack_id, &python);
    size_t place = index_get(&last_samples, (uint32_t)observation.tid);
    const struct observation *last = place ? &trace.events.items[place - 1].observation : NULL;
    if (python || !last || last->stack_id != observation.stack_id ||
        last->at_ns + HELPER_INTERVAL_NS < observation.at_ns) {
        *ARRAY_PUSH(&trace.events) =
            (struct trace_event){TRACE_SAMPLE, process->pid, .observation = observation};
        index_set(&last_samples, (uint32_t)observation.tid, trace.events.count);
    }
    pthread_mutex_unlock(&lock);
}

void __wrap_tracker_sp_poll(struct tracker *tracker, uint64_t stack_pointer)
{
    add_event((struct trace_event){TRACE_SP_POLL, tracker->pid,
                                   .observation.stack_pointer = stack_pointer});
    __real_tracker_sp_poll(tracker, stack_pointer);
}

void __wrap_tracker_update(struct tracker *tracker, const struct counters *now,
                           struct tracker *const *workers, size_t worker_count)
{
    struct trace_event event = {TRACE_UPDATE, tracker->pid, .counters = *now};
    for (size_t i = 0; i < worker_count; i++)
        *ARRAY_PUSH(&event.workers) = (uint64_t)workers[i]->pid;
    add_event(event);
    __real_tracker_update(tracker, now, workers, worker_count);
}

static void save_trace(void)
{
    CLEANUP(buffer_free) struct buffer bytes = {0};
    pthread_mutex_lock(&lock);
    codec_encode(&trace_codec, &trace, &bytes);
    pthread_mutex_unlock(&lock);
    FILE *file = fopen("save-trace", "we");
    if (!file || fwrite(bytes.data, bytes.size, 1, file) != 1 || fclose(file) != 0 ||
        rename("save-trace", "trace") != 0)
        abort();
}

void __wrap_sender_heartbeat(struct sender *sender, struct heartbeat *heartbeat)
{
    struct trace_event event = {.kind = TRACE_HEARTBEAT};
    CLEANUP(buffer_free) struct buffer bytes = {0};
    codec_encode(&heartbeat_codec, heartbeat, &bytes);
    codec_decode(&heartbeat_codec, span_of(&bytes), &event.heartbeat);
    ARRAY_EACH (rank, &event.heartbeat.ranks)
        rank->health = (struct rank_health){0}; /* The replay must work it out. */
    ARRAY_EACH (log, &event.heartbeat.logs)
        ARRAY_EACH (call, &(*log)->calls)
            call->frame = call->frame ? relocated(call->frame) : NULL;
    add_event(event);
    if (access("save-trace", F_OK) == 0)
        save_trace();
    __real_sender_heartbeat(sender, heartbeat);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
