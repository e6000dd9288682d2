#include "probe/python/frames.h"

#include "bpf/python_walk.h"

#include <errno.h>
#include <string.h>

#define INTERPRETERS_MAX 256
#define RUNNING_READS_MAX 400
#define READS_TO_TRUST 2           /* A call that the caller's value stack confirms. */
#define READS_TO_TRUST_UNCHECKED 7 /* Any other. */
#define SEEN_MAX 65536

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

/* Walks without fingerprints. If given, confirmed[i] says whether frame i's caller vouches for it.
 */
static void climb(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                  struct python_stack *out, bool *confirmed)
{
    const struct python_layout *layout = &interpreter->layout;
    struct walk walk;
    struct reader reader;
    start_walk(&walk, &reader, pid, interpreter, layout->stack.minor >= 11);
    __u64 cframe, address = walk_first_frame(&walk, state, &cframe);
    out->cframe = cframe;
    out->frames.count = 0;
    out->outcome = PYTHON_WHOLE;
    for (uint64_t callee = 0; address;) {
        size_t depth = out->frames.count;
        struct python_frame frame;
        if (depth == PYTHON_FRAMES_MAX || walk_frame(&walk, address, &frame, &address)) {
            out->outcome = depth == PYTHON_FRAMES_MAX ? PYTHON_TRUNCATED : PYTHON_TORN;
            return;
        }
        *ARRAY_PUSH(&out->frames) = frame;
        if (!confirmed)
            continue;
        confirmed[depth] = false;
        if (layout->stack.minor <= 10) {
            /* A frame that has returned is no longer marked as running. */
            if ((uint8_t)walk_field(&walk, layout->frame_running) != (layout->stack.minor != 10))
                out->outcome = PYTHON_TORN;
            continue;
        }
        if (depth && frame.code)
            confirmed[depth - 1] = caller_confirms(&walk, layout, frame.address, callee);
        callee = frame.code ? walk_field(&walk, layout->frame_function) & ~3ull : 0;
    }
}

static void take_fingerprints(pid_t pid, const struct interpreter *interpreter,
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
    climb(pid, interpreter, state, out, NULL);
    take_fingerprints(pid, interpreter, out);
}

/*
 * Counts, from the root, for how many reads in a row each call has stood. The innermost frame may
 * move on, but its callers must not. Returns whether every call has stood long enough.
 */
static bool has_settled(const struct python_stack *now, const struct python_stack *before,
                        const bool *confirmed, uint16_t *streaks)
{
    size_t depth = now->frames.count, depth_before = before->frames.count;
    bool same = now->outcome == before->outcome, settled = now->outcome != PYTHON_TORN;
    for (size_t level = 0; level < depth; level++) {
        const struct python_frame *frame = &now->frames.items[depth - 1 - level];
        const struct python_frame *old =
            level < depth_before ? &before->frames.items[depth_before - 1 - level] : NULL;
        same = same && old && old->address == frame->address && old->code == frame->code;
        bool vouched = confirmed[depth - 1 - level];
        streaks[level] = same ? streaks[level] + 1 : 1;
        settled &= streaks[level] >= (vouched ? READS_TO_TRUST : READS_TO_TRUST_UNCHECKED);
        same = same && old->position == frame->position;
    }
    return settled;
}

/* Fingerprints are read late. Where an address holds new code, they may not be the frames' own. */
static bool code_was_replaced(const struct python_stack *stack, struct index *seen)
{
    bool replaced = false;
    if (seen->count > SEEN_MAX)
        index_free(seen);
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct python_frame *frame = &stack->frames.items[i];
        uint64_t known = index_get(seen, frame->code);
        replaced |= frame->code && (!frame->fingerprint || (known && known != frame->fingerprint));
        if (frame->fingerprint)
            index_set(seen, frame->code, frame->fingerprint);
    }
    return replaced;
}

void python_stack_read_running(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                               struct index *seen, struct python_stack *out)
{
    struct python_stack before = {0};
    bool confirmed[PYTHON_FRAMES_MAX] = {0}, consistent = false;
    uint16_t streaks[PYTHON_FRAMES_MAX] = {0};
    out->frames.count = 0;
    for (int reads = 0; reads < RUNNING_READS_MAX && !consistent; reads++) {
        struct python_stack spare = before;
        before = *out;
        *out = spare;
        climb(pid, interpreter, state, out, confirmed);
        if (has_settled(out, &before, confirmed, streaks)) {
            take_fingerprints(pid, interpreter, out);
            consistent = !code_was_replaced(out, seen);
        }
    }
    if (!consistent)
        out->outcome = PYTHON_TORN;
    free(before.frames.items);
}
