/* A job's memory: its shared region, its Python objects and their line tables. */
#include "probe/client/client.h"
#include "probe/collectives/reader.h"
#include "probe/python/code.h"
#include "probe/python/endpoint.h"
#include "probe/python/framework.h"
#include "probe/python/lines.h"
#include "probe/python/running.h"
#include "probe/python/tasks.h"
#include "probe/python/threading.h"
#include "probe/python/values.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/inputs.h"
#include "wire/formats/collectives_json.h"
#include "wire/messages/batch_codec.h"
#include "wire/messages/codecs.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>

static void load_snapshot(struct rs_region *region, struct cursor *in)
{
    for (const struct region_part *part = region_parts; part < region_parts + LENGTH(region_parts);
         part++) {
        for (size_t i = 0; i < part->count; i++) {
            char *to = (char *)region + part->offset + i * part->stride;
            size_t size = MIN(part->size, cursor_left(in));
            memset(to, 0, part->size);
            if (size)
                memcpy(to, cursor_take(in, size), size);
        }
    }
}

/* Whatever a region holds, its batch must be one that the coordinator takes. */
static void report(struct client *client, bool ended)
{
    struct batch *batch = NEW(struct batch), *decoded = NEW(struct batch);
    struct buffer bytes = {0};
    client_report(client, ended, batch);
    for (size_t i = 0; i < batch->series.count; i++) {
        const struct series *series = &batch->series.items[i];
        REQUIRE(series->value >= 0 && series->histogram.min <= series->histogram.max);
    }
    batch_encode(batch, &bytes);
    REQUIRE(batch_decode(span_of(&bytes), decoded) == 0);
    buffer_free(&bytes);
    batch_free(batch);
    batch_free(decoded);
}

FUZZ(region)
{
    struct attachment *attachment = NEW(struct attachment);
    attachment->region = mmap(NULL, sizeof(struct rs_region), PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    attachment->references = attachment->origin.pid = 1;
    struct cursor in = cursor_over(input.data, input.size);
    struct client *client = NULL;
    do {
        load_snapshot(attachment->region, &in);
        if (!client)
            client_attach(&client, &(struct process){.id = 1, .pid = 1}, attachment);
        client_poll(client);
        REQUIRE(strlen(client_phase_at(client, 1, 0)) < PHASE_NAME_SIZE);
        report(client, !cursor_left(&in));
    } while (cursor_left(&in));
    client_free(client);
}

static struct cursor reads;

ssize_t replay_read(pid_t pid, const struct iovec *local,
                    unsigned long count) __asm__("__wrap_process_vm_readv");

/* No two reads need agree, which is true of a running process too. */
ssize_t replay_read(pid_t pid, const struct iovec *local, unsigned long count)
{
    (void)pid;
    size_t got = 0;
    for (size_t i = 0; i < count; i++) {
        size_t size = MIN(local[i].iov_len, cursor_left(&reads));
        if (size)
            memcpy(local[i].iov_base, cursor_take(&reads, size), size);
        got += size;
    }
    errno = EFAULT;
    return got ? (ssize_t)got : -1;
}

#define STATED(field, place)                                                                       \
    {                                                                                              \
        offsetof(struct python_layout, field), place                                               \
    }
static const struct python_layout layouts[] = {
#include "probe/python/layouts.inc"
};

static void read_locals(const struct interpreter *interpreter, const struct python_frame *frame)
{
    struct dump_frame shown = {0};
    python_locals_read(heap_of(1, interpreter), frame, &shown);
    for (size_t i = 0; i < shown.locals.count; i++) {
        free(shown.locals.items[i].name);
        free(shown.locals.items[i].repr);
    }
    free(shown.locals.items);
}

static void read_threads(const struct interpreter *interpreter)
{
    struct python_threads threads = {0};
    struct index names = {0};
    python_threads_read(1, interpreter, &threads);
    python_thread_names(1, interpreter, &threads, &names);
    index_free_with_values(&names);
    free(threads.threads.items);
}

/* The registry and the modules are given, since no input would spell out the way to them. */
static void read_tasks(const struct interpreter *interpreter, struct python_stack *stack)
{
    struct task_registry registry = {.sets = {8, 8}, .thread_head = 8, .task_context = 64};
    struct python_tasks tasks = {0};
    struct heap heap = heap_of(1, interpreter);
    python_tasks_read(1, interpreter, &registry, 16, &tasks);
    struct task_path path = python_tasks_follow(&heap, &tasks, 0, stack);
    task_path_stack(&path, stack);
    CLEANUP(index_free) struct index other_code = {0};
    endpoint_call_read(&heap, stack, &other_code);
    python_tasks_clear(&tasks);
}

FUZZ(heap)
{
    struct heap_input head;
    if (input.size < sizeof(head))
        return;
    reads = cursor_over(input.data, input.size);
    memcpy(&head, cursor_take(&reads, sizeof(head)), sizeof(head));
    struct interpreter interpreter = {head.frame.address,
                                      .layout = layouts[head.minor % LENGTH(layouts)]};
    for (size_t i = 0; i < LENGTH(layouts); i++)
        if (layouts[i].stack.minor == head.minor && !layouts[i].free_threaded)
            interpreter.layout = layouts[i];
    struct python_stack stack = {0};
    struct stack_history memory = {0};
    struct code *code = NULL;
    switch (head.reader % HEAP_READERS) {
    case READ_LOCALS:
        read_locals(&interpreter, &head.frame);
        break;
    case READ_CODE:
        code = code_read(1, &interpreter, head.frame.address, head.frame.fingerprint);
        break;
    case READ_STACK:
        python_stack_read(1, &interpreter, head.frame.address, &stack);
        break;
    case READ_RUNNING_STACK:
        python_stack_read_running(1, &interpreter, head.frame.address, &memory, &stack);
        break;
    case READ_TASKS:
        read_tasks(&interpreter, &stack);
        break;
    case READ_FRAMEWORK:
        framework_state_read(1, &interpreter, &(struct framework_modules){{8, 8, 8}, 0});
        break;
    default:
        read_threads(&interpreter);
    }
    if (code) {
        code_frame_at(code, head.frame.position);
        code_release(code);
    }
    stack_history_free(&memory);
    free(stack.frames.items);
}

FUZZ(lines)
{
    struct cursor in = cursor_over(input.data, input.size);
    int32_t first_line = (int32_t)cursor_int(&in, 4), position = (int32_t)cursor_int(&in, 4);
    for (unsigned minor = 9; minor <= 11; minor++)
        REQUIRE(python_line_at(minor, in, first_line, position) >= 0);
}

/* Whatever PyTorch's Flight Recorder holds, its log and metrics must reach a user intact. */
FUZZ(recorder)
{
    reads = cursor_over(input.data, input.size);
    struct collective_reader *reader =
        collective_reader_new(1, 1, 0, &(struct recorder_roots){.pointers = {8}});
    struct interpreter interpreter = {.layout = layouts[4]};
    for (uint64_t now_ns = SECOND; now_ns < 8 * SECOND && cursor_left(&reads); now_ns += SECOND) {
        interpreter.runtime = now_ns > 2 * SECOND;
        struct blocking_read *job = collective_reader_prepare(
            reader,
            &(struct collective_poll){1, &interpreter, .now_ns = now_ns, .wall_ns = now_ns});
        job->run(job);
    }
    struct batch *batch = NEW(struct batch), *decoded = NEW(struct batch);
    *ARRAY_PUSH(&batch->processes) =
        (struct batch_process){{.id = 1, .rank_slot = 1, .pid = 1},
                               .last_collectives = collective_reader_log(reader, 100)};
    collective_reader_report(reader, batch);
    struct buffer bytes = {0};
    batch_encode(batch, &bytes);
    REQUIRE(batch_view(span_of(&bytes), decoded) == 0);
    buffer_free(&bytes);
    struct rank_collectives rank = {.log = decoded->processes.items->last_collectives};
    collectives_write_json(&(struct job_collectives){.ranks = {&rank, 1, 1}}, 100, &bytes);
    fuzz_require_json(&bytes);
    batch_free(batch);
    batch_free(decoded);
    collective_reader_free(reader);
}
