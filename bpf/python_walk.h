/*
 * The steps of a walk up a CPython stack, compiled both into the BPF program and into the agent.
 * The includer defines walk_read(), which returns 0 on success.
 */
#pragma once

#include "bpf/shared.h"

#define WALK_INLINE static inline __attribute__((always_inline))
#define WALK_OWNED_BY_C 3 /* From this owner up, a frame is a shim. */
#define WALK_TAIL 32      /* Bytes hashed of a string. */
#define WALK_TEXT_MAX 96
#define WALK_MULTIPLIER 0x9e3779b97f4a7c15ull

struct walk {
    struct python_stack_layout layout;
    void *context;
    __u64 next;   /* The frame to read, or 0 at the end. */
    __u64 cframe; /* In 3.10 to 3.12, the innermost one. */
    __u64 outer;  /* A frame that the walk must still pass through, or 0. */
    __u64 mark;   /* A frame that it has passed, and meets again only in a cycle. */
    __u64 filename, filename_hash; /* Of the last code object that was fingerprinted. */
    __u32 depth, torn, ends_at_entry;
    __u32 preloaded; /* The includer has put the next frame into `object`. */
    _Alignas(8) __u8 object[WALK_OBJECT_MAX + 9];
};

WALK_INLINE long walk_read(struct walk *walk, void *to, __u32 size, __u64 address);

/* A pointer in the target, or 0. */
WALK_INLINE __u64 walk_pointer(struct walk *walk, __u64 address)
{
    __u64 value = 0;
    return walk_read(walk, &value, sizeof(value), address) ? 0 : value;
}

WALK_INLINE long walk_load(struct walk *walk, __u64 address, __u32 size)
{
    return walk_read(walk, walk->object, size & WALK_OBJECT_MAX, address);
}

/* Eight bytes of the object last loaded. */
WALK_INLINE __u64 walk_field(const struct walk *walk, __u32 offset)
{
    typedef __u64 __attribute__((aligned(1), may_alias)) loose_u64;
    return *(const loose_u64 *)(walk->object + (offset & WALK_OBJECT_MAX));
}

WALK_INLINE void walk_from(struct walk *walk, __u64 frame)
{
    walk->next = frame;
    walk->outer = walk->mark = walk->filename = 0;
    walk->depth = walk->torn = 0;
    walk->ends_at_entry = 1;
}

/* Loads the part of a thread state that a walk needs. Returns 0 on success. */
WALK_INLINE long walk_load_thread(struct walk *walk, __u64 thread)
{
    return walk_load(walk, thread, walk->layout.thread_id + 8);
}

/* Starts at the innermost frame of the thread state that is loaded. */
WALK_INLINE void walk_begin(struct walk *walk)
{
    const struct python_stack_layout *layout = &walk->layout;
    walk->cframe = layout->thread_cframe ? walk_field(walk, layout->thread_cframe) : 0;
    int in_cframe = layout->minor == 11 || layout->minor == 12;
    if (in_cframe && walk_load(walk, walk->cframe, layout->cframe_previous + 8))
        return walk_from(walk, 0);
    walk_from(walk, walk_field(walk, layout->thread_frame));
    __u64 outer_cframe = in_cframe ? walk_field(walk, layout->cframe_previous) : 0;
    if (outer_cframe)
        walk->outer = walk_pointer(walk, outer_cframe + layout->thread_frame);
}

WALK_INLINE int walk_has_frames(const struct walk *walk)
{
    return walk->next || walk->outer;
}

/* Reads a frame, all but its fingerprint, and leaves it loaded. Returns 0 on success. */
WALK_INLINE long walk_frame(struct walk *walk, __u64 address, struct python_frame *frame,
                            __u64 *previous)
{
    const struct python_stack_layout *layout = &walk->layout;
    if (!walk->preloaded && walk_load(walk, address, layout->frame_size))
        return -1;
    *previous = walk_field(walk, layout->frame_previous);
    *frame = (struct python_frame){.address = address};
    if (layout->minor >= 12 && (__u8)walk_field(walk, layout->frame_owner) >= WALK_OWNED_BY_C)
        return 0;

    frame->code = walk_field(walk, layout->frame_code) & ~3ull; /* Tagged from 3.14. */
    __u64 position = walk_field(walk, layout->frame_position);
    if (layout->minor <= 10) {
        frame->position = (__s32)(layout->minor == 10 ? position * 2 : position);
        frame->is_entry = 1;
    } else {
        __u64 bytecode = frame->code + layout->code_size;
        __u64 copy = layout->frame_copy ? (__u32)walk_field(walk, layout->frame_copy) : 0;
        if (copy) {
            __u64 copies = walk_pointer(walk, frame->code + layout->code_copies);
            bytecode = walk_pointer(walk, copies + 8 + 8 * copy);
        }
        frame->position = (__s32)(position - bytecode);
        if (layout->frame_is_entry)
            frame->is_entry = walk_field(walk, layout->frame_is_entry) & 1;
    }
    return frame->code ? 0 : -1;
}

/* Reads the next frame, and returns whether there was one. */
WALK_INLINE int walk_step(struct walk *walk, struct python_frame *frame)
{
    __u64 address = walk->next;
    if (!address || walk->torn)
        return 0;
    walk->torn = address == walk->mark || walk_frame(walk, address, frame, &walk->next);
    if (walk->torn)
        return 0;
    if (address == walk->outer)
        walk->outer = 0;
    if (!(walk->depth & (walk->depth - 1)))
        walk->mark = address;
    walk->depth++;
    walk->ends_at_entry = frame->is_entry || !frame->code;
    return 1;
}

WALK_INLINE enum python_outcome walk_outcome(const struct walk *walk)
{
    if (walk->torn || (!walk->next && (walk->outer || !walk->ends_at_entry)))
        return PYTHON_TORN;
    return walk->next ? PYTHON_TRUNCATED : PYTHON_WHOLE;
}

/*
 * 3.11 and 3.12 publish a cframe a few instructions before they fill it in. A walk that was torn
 * by that starts again from the caller's cframe. Returns whether it does.
 */
WALK_INLINE int walk_restart(struct walk *walk)
{
    if (!walk->outer || walk_outcome(walk) != PYTHON_TORN)
        return 0;
    walk->cframe = walk_pointer(walk, walk->cframe + walk->layout.cframe_previous);
    walk_from(walk, walk->outer);
    return 1;
}

WALK_INLINE __u64 walk_mix(__u64 hash, __u64 value)
{
    hash = (hash ^ value) * WALK_MULTIPLIER;
    return hash ^ hash >> 32;
}

/*
 * Hashes a string's length and its last 32 bytes, where generated names tend to differ. One read
 * takes the first WALK_TEXT_MAX bytes and the length, which lies within WALK_TAIL before them.
 * That read fails if it passes the last page.
 */
WALK_INLINE __u64 walk_hash_string(struct walk *walk, __u64 string)
{
    __u64 text = string + walk->layout.string_ascii;
    long failed = walk_load(walk, text - WALK_TAIL, WALK_TAIL + WALK_TEXT_MAX);
    __u64 length =
        failed
            ? walk_pointer(walk, string + walk->layout.string_length)
            : walk_field(walk, WALK_TAIL + walk->layout.string_length - walk->layout.string_ascii);
    __u32 tail = (__u32)length;
    __builtin_memset(walk->object, 0, WALK_TAIL); /* What a short string's tail starts with. */
    if (failed || length > WALK_TEXT_MAX) {
        __u64 size = length < WALK_TAIL ? length : WALK_TAIL;
        __asm__ volatile("" : "+r"(size)); /* The verifier must see the bound on this register. */
        if (size > WALK_TAIL ||
            walk_read(walk, walk->object + WALK_TAIL, (__u32)size, text + length - size))
            return length;
        tail = (__u32)size;
    }
    __u64 hash = walk_mix(0, length);
    for (__u32 at = 0; at < WALK_TAIL; at += 8)
        hash = walk_mix(hash, walk_field(walk, tail + at));
    return hash;
}

/*
 * Tells a code object from a later one at the same address. The addresses of its strings are
 * reused too, so the hash includes its version, or before 3.12 the strings' text. Never 0.
 */
WALK_INLINE __u32 walk_fingerprint_loaded(struct walk *walk)
{
    const struct python_stack_layout *layout = &walk->layout;
    __u64 name = walk_field(walk, layout->code_name);
    __u64 filename = walk_field(walk, layout->code_filename);
    __u64 hash = walk_mix(walk_mix(name, filename << 16), walk_field(walk, layout->code_lines));
    hash = walk_mix(hash, (__u32)walk_field(walk, layout->code_first_line));
    if (layout->code_version) {
        hash = walk_mix(hash, (__u32)walk_field(walk, layout->code_version));
    } else {
        if (filename != walk->filename)
            walk->filename_hash = walk_hash_string(walk, filename);
        walk->filename = filename;
        hash = walk_mix(walk_mix(hash, walk->filename_hash), walk_hash_string(walk, name));
    }
    return (__u32)(hash >> 33) | 1;
}

/* Returns 0 on failure. */
WALK_INLINE __u32 walk_fingerprint(struct walk *walk, __u64 code)
{
    return walk_load(walk, code, walk->layout.code_size) ? 0 : walk_fingerprint_loaded(walk);
}
