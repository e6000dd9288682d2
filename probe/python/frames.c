#include "probe/python/frames.h"

#include "bpf/python_walk.h"

#include <errno.h>
#include <string.h>

#define INTERPRETERS_MAX 256

/*
 * Reads of frames go through a copy of the memory just below the last one. From 3.11 that is where
 * its callers lie, so one system call takes them all at nearly the same instant.
 */
struct reader {
    pid_t pid;
    bool copying;
    uint64_t base;
    size_t size;
    uint8_t copy[2 * REMOTE_PAGE];
};

static bool from_copy(const struct reader *reader, void *to, size_t size, uint64_t address)
{
    if (reader->size < size || address - reader->base > reader->size - size)
        return false;
    memcpy(to, reader->copy + (address - reader->base), size);
    return true;
}

WALK_INLINE long walk_read(struct walk *walk, void *to, __u32 size, __u64 address)
{
    struct reader *reader = walk->context;
    if (!size || from_copy(reader, to, size, address))
        return 0;
    if (!reader->copying || size <= 8)
        return remote_read(reader->pid, address, to, size);
    reader->base = address & ~(REMOTE_PAGE - 1ull);
    reader->size = address + size - reader->base;
    if (remote_read(reader->pid, reader->base, reader->copy, reader->size) < 0)
        reader->size = 0;
    return from_copy(reader, to, size, address) ? 0 : -EFAULT;
}

static void start_walk(struct walk *walk, struct reader *reader, pid_t pid,
                       const struct interpreter *interpreter, bool copying)
{
    reader->pid = pid;
    reader->copying = copying;
    reader->base = reader->size = 0;
    *walk = (struct walk){.layout = interpreter->layout.stack, .context = reader};
}

uint32_t python_fingerprint(pid_t pid, const struct interpreter *interpreter, uint64_t code)
{
    struct walk walk;
    struct reader reader;
    start_walk(&walk, &reader, pid, interpreter, false);
    return walk_fingerprint(&walk, code);
}

int python_threads_read(pid_t pid, const struct interpreter *interpreter,
                        struct python_threads *out)
{
    const struct python_stack_layout *layout = &interpreter->layout.stack;
    struct remote in = {.pid = pid};
    out->threads.count = 0;
    uint64_t interp = remote_u64(&in, interpreter->runtime + layout->runtime_interpreters);
    for (int i = 0; interp && i < INTERPRETERS_MAX; i++) {
        uint64_t state = remote_u64(&in, interp + layout->interp_threads);
        while (state && out->threads.count < PYTHON_THREADS_MAX) {
            uint64_t words[64];
            size_t id_at = MIN(layout->thread_id / 8, LENGTH(words) - 1);
            if (!remote_take(&in, state, words, 8 * (id_at + 1)))
                break;
            *ARRAY_PUSH(&out->threads) = (struct python_thread){state, words[id_at], interp};
            state = words[MIN(layout->thread_next / 8, id_at)];
        }
        interp = remote_u64(&in, interp + layout->interp_next);
    }
    return in.error;
}

bool python_thread_is(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                      uint64_t ident)
{
    struct remote in = {.pid = pid};
    return remote_u64(&in, state + interpreter->layout.stack.thread_id) == ident;
}

/*
 * A call leaves the function on the caller's value stack, just past its top. `walk` holds the
 * caller, at `address`.
 */
static bool caller_confirms(struct walk *walk, const struct python_layout *layout, uint64_t address,
                            uint64_t function)
{
    uint64_t top = walk_field(walk, layout->frame_top), slots[2];
    if (layout->stack.minor < 14) {
        if ((int32_t)top < 0)
            return false;
        top = address + layout->stack.frame_locals + 8ull * (uint32_t)top;
    }
    return function && from_copy(walk->context, slots, sizeof(slots), top) &&
           ((slots[0] & ~3ull) == function || (slots[1] & ~3ull) == function);
}

/* Before 3.11, a frame that has started and not yet returned or yielded is marked as running. */
static bool has_returned(const struct walk *walk, const struct python_layout *layout,
                         const struct python_frame *frame)
{
    uint8_t running = layout->stack.minor == 10 ? 0 : 1;
    return frame->position >= 0 && (uint8_t)walk_field(walk, layout->frame_running) != running;
}

void python_stack_climb(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                        struct python_stack *out, bool confirmed[PYTHON_FRAMES_MAX])
{
    const struct python_layout *layout = &interpreter->layout;
    struct walk walk;
    struct reader reader;
    start_walk(&walk, &reader, pid, interpreter, layout->stack.minor >= 11);
    walk_begin(&walk, state);
    bool returned;
    do {
        out->frames.count = 0;
        returned = false;
        struct python_frame frame;
        for (uint64_t callee = 0; walk.depth < PYTHON_FRAMES_MAX && walk_step(&walk, &frame);) {
            size_t depth = out->frames.count;
            *ARRAY_PUSH(&out->frames) = frame;
            if (!confirmed)
                continue;
            confirmed[depth] = false;
            if (layout->stack.minor <= 10) {
                returned |= has_returned(&walk, layout, &frame);
                continue;
            }
            if (depth && frame.code)
                confirmed[depth - 1] = caller_confirms(&walk, layout, frame.address, callee);
            callee = frame.code ? walk_field(&walk, layout->frame_function) & ~3ull : 0;
        }
    } while (walk_retreat(&walk));
    out->cframe = walk.cframe;
    out->outcome = returned ? PYTHON_TORN : walk_outcome(&walk);
}

void python_stack_fingerprint(pid_t pid, const struct interpreter *interpreter,
                              struct python_stack *stack)
{
    struct index known = {0};
    for (size_t i = 0; i < stack->frames.count; i++) {
        struct python_frame *frame = &stack->frames.items[i];
        uint32_t fingerprint = (uint32_t)index_get(&known, frame->code);
        if (frame->code && !fingerprint) {
            fingerprint = python_fingerprint(pid, interpreter, frame->code);
            if (fingerprint)
                index_set(&known, frame->code, fingerprint);
        }
        frame->fingerprint = fingerprint;
    }
    index_free(&known);
}

void python_stack_read(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                       struct python_stack *out)
{
    python_stack_climb(pid, interpreter, state, out, NULL);
    python_stack_fingerprint(pid, interpreter, out);
}
