#include "probe/python/frames.h"

#include "bpf/python_walk.h"

#include <errno.h>
#include <string.h>

#define INTERPRETERS_MAX 256

#define COPIES 4
#define CODES_AT_ONCE 32

struct copy {
    uint64_t base;
    size_t size;
    uint8_t bytes[2 * PAGE_SIZE_MIN];
};

/*
 * Reads of frames go through copies of whole pages. From 3.11 a frame's callers lie just below it,
 * so one system call takes them all at nearly the same instant. Shims lie on the C stack.
 */
struct frame_reader {
    pid_t pid;
    bool copying;
    size_t taken;
    struct copy copies[COPIES];
};

static bool from_copy(const struct frame_reader *reader, void *to, size_t size, uint64_t address)
{
    for (size_t i = 0; i < MIN(reader->taken, COPIES); i++) {
        const struct copy *copy = &reader->copies[i];
        if (copy->size >= size && address - copy->base <= copy->size - size) {
            memcpy(to, copy->bytes + (address - copy->base), size);
            return true;
        }
    }
    return false;
}

WALK_INLINE long walk_read(struct walk *walk, void *to, __u32 size, __u64 address)
{
    struct frame_reader *reader = walk->context;
    if (!size || from_copy(reader, to, size, address))
        return 0;
    if (!reader->copying || size <= 8)
        return remote_read(reader->pid, address, to, size);
    struct copy *copy = &reader->copies[reader->taken++ % COPIES];
    copy->base = address & ~(PAGE_SIZE_MIN - 1ull);
    copy->size = ((address + size - 1) | (PAGE_SIZE_MIN - 1)) + 1 - copy->base;
    if (remote_read(reader->pid, copy->base, copy->bytes, copy->size) < 0)
        copy->size = 0;
    return from_copy(reader, to, size, address) ? 0 : -EFAULT;
}

static void start_walk(struct walk *walk, struct frame_reader *reader, pid_t pid,
                       const struct interpreter *interpreter, bool copying)
{
    reader->pid = pid;
    reader->copying = copying;
    reader->taken = 0;
    *walk = (struct walk){.layout = interpreter->layout.stack, .context = reader};
}

uint32_t python_fingerprint(pid_t pid, const struct interpreter *interpreter, uint64_t code)
{
    struct walk walk;
    struct frame_reader reader;
    start_walk(&walk, &reader, pid, interpreter, false);
    return walk_fingerprint(&walk, code);
}

bool python_frame_read(pid_t pid, const struct interpreter *interpreter, uint64_t address,
                       struct python_frame *frame)
{
    struct walk walk;
    struct frame_reader reader;
    __u64 previous;
    start_walk(&walk, &reader, pid, interpreter, false);
    return walk_frame(&walk, address, frame, &previous) == 0 && frame->code;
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
        uint64_t next = remote_u64(&in, interp + layout->interp_next);
        while (state && out->threads.count < PYTHON_THREADS_ALL) {
            uint64_t words[64];
            size_t id_at = MIN(layout->thread_id / 8, LENGTH(words) - 1);
            if (!remote_take(&in, state, words, 8 * (id_at + 1)))
                break;
            uint64_t cframe =
                next && layout->thread_cframe ? words[MIN(layout->thread_cframe / 8, id_at)] : 0;
            *ARRAY_PUSH(&out->threads) =
                (struct python_thread){state, words[id_at], interp, cframe};
            state = words[MIN(layout->thread_next / 8, id_at)];
        }
        interp = next;
    }
    return in.error;
}

bool python_thread_runs(const struct python_threads *threads, const struct python_thread *state,
                        uint64_t thread_pointer, bool is_first_thread)
{
    if (!state->cframe)
        return ARCH_IS_THREAD(thread_pointer, state->ident);
    /* A thread's descriptor tops its stack, and the first thread's stack lies above them all. */
    uint64_t top = UINT64_MAX;
    ARRAY_EACH (other, &threads->threads)
        if (other->ident > state->cframe)
            top = MIN(top, other->ident);
    return top == UINT64_MAX ? is_first_thread : ARCH_IS_THREAD(thread_pointer, top);
}

bool python_thread_is(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                      uint64_t thread_pointer)
{
    struct remote in = {.pid = pid};
    return ARCH_IS_THREAD(thread_pointer,
                          remote_u64(&in, state + interpreter->layout.stack.thread_id));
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

/*
 * From 3.11 to 3.13 a frame notes the top of its value stack while the same loop runs its callee,
 * and has -1 there while it runs itself or C. `walk` holds the caller.
 */
static bool caller_denies(const struct walk *walk, const struct python_layout *layout,
                          const struct python_frame *callee)
{
    return layout->stack.minor < 14 && callee->code && !callee->is_entry &&
           (int32_t)walk_field(walk, layout->frame_top) < 0;
}

/* Before 3.11, a frame that has started and not yet returned or yielded is marked as running. */
static bool has_returned(const struct walk *walk, const struct python_layout *layout,
                         const struct python_frame *frame)
{
    uint8_t running = layout->stack.minor == 10 ? 0 : 1;
    return frame->position >= 0 && (uint8_t)walk_field(walk, layout->frame_running) != running;
}

void python_stack_walk(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                       struct python_stack *out, bool confirmed[PYTHON_FRAMES_MAX])
{
    const struct python_layout *layout = &interpreter->layout;
    struct walk walk;
    struct frame_reader reader;
    start_walk(&walk, &reader, pid, interpreter, false);
    if (walk_load_thread(&walk, state))
        walk_from(&walk, 0);
    else
        walk_begin(&walk);
    reader.copying = layout->stack.minor >= 11;
    bool returned;
    out->restarted = false;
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
            if (depth && frame.code) {
                confirmed[depth - 1] = caller_confirms(&walk, layout, frame.address, callee);
                returned |= caller_denies(&walk, layout, &out->frames.items[depth - 1]);
            }
            callee = frame.code ? walk_field(&walk, layout->frame_function) & ~3ull : 0;
        }
    } while (walk_restart(&walk) && (out->restarted = true));
    out->cframe = walk.cframe;
    out->outcome = returned ? PYTHON_TORN : walk_outcome(&walk);
}

/* One system call reads the code objects of up to CODES_AT_ONCE frames. */
static void fingerprint_some(pid_t pid, const struct interpreter *interpreter,
                             struct python_frame *const *frames, size_t count)
{
    uint8_t objects[CODES_AT_ONCE * WALK_OBJECT_MAX];
    uint64_t addresses[CODES_AT_ONCE] = {0};
    size_t size = interpreter->layout.stack.code_size & WALK_OBJECT_MAX;
    for (size_t i = 0; i < count; i++)
        addresses[i] = frames[i]->code;
    size_t read = remote_gather(pid, addresses, count, size, objects);
    struct walk walk;
    struct frame_reader reader;
    start_walk(&walk, &reader, pid, interpreter, false);
    for (size_t i = 0; i < count; i++) {
        if (i < read)
            memcpy(walk.object, objects + i * size, size);
        frames[i]->fingerprint =
            i < read ? walk_fingerprint_loaded(&walk) : walk_fingerprint(&walk, addresses[i]);
    }
}

void python_stack_fingerprint(pid_t pid, const struct interpreter *interpreter,
                              struct python_stack *stack)
{
    CLEANUP(index_free) struct index firsts = {0}; /* By code, the first frame that runs it. */
    struct python_frame *frames = stack->frames.items, *wanted[CODES_AT_ONCE];
    size_t count = 0;
    for (size_t i = 0; i < stack->frames.count; i++) {
        if (frames[i].code && !index_find(&firsts, frames[i].code))
            index_put(&firsts, frames[i].code, wanted[count++] = &frames[i]);
        if (count == CODES_AT_ONCE || (count && i + 1 == stack->frames.count)) {
            fingerprint_some(pid, interpreter, wanted, count);
            count = 0;
        }
    }
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct python_frame *first = index_find(&firsts, frames[i].code);
        frames[i].fingerprint = first ? first->fingerprint : 0;
    }
}

bool python_stack_has_code(const struct python_stack *stack)
{
    ARRAY_EACH (frame, &stack->frames)
        if (frame->code)
            return true;
    return false;
}

void python_stack_join(struct python_stack *stack, const struct python_stack *caller)
{
    size_t count = MIN(caller->frames.count, PYTHON_FRAMES_MAX - stack->frames.count);
    for (size_t i = 0; i < count; i++)
        *ARRAY_PUSH(&stack->frames) = caller->frames.items[i];
    stack->cframe = CFRAME_JOINED;
    stack->outcome = count < caller->frames.count ? PYTHON_TRUNCATED : caller->outcome;
}

void python_stack_read(pid_t pid, const struct interpreter *interpreter, uint64_t state,
                       struct python_stack *out)
{
    python_stack_walk(pid, interpreter, state, out, NULL);
    python_stack_fingerprint(pid, interpreter, out);
}
