/*
 * The return addresses in one process's stacks, each with its unwind rule and its likely callers.
 * They are stored in the order first seen, so a walk reads memory in order. It starts zeroed.
 */
#pragma once

#include "base/memory.h"
#include "probe/native/module.h"

#define NATIVE_FRAMES_MAX 2048
#define UNWIND_CACHE_STEPS_MAX 16384 /* Then it is emptied. */

struct native_frame {
    struct site site;
    uint64_t address; /* Of the next instruction to run. */
    uint64_t top;     /* Its locals lie below this. */
};

struct unwind_cache_step {
    uint64_t address;
    struct site site;
    struct cfi_common rule;
    uint32_t callers[2]; /* Positions in `steps` of the last two that called it. */
};

struct unwind_cache {
    ARRAY(struct unwind_cache_step) steps;
    struct index numbers; /* From an address to its position in `steps` plus one. */
};

/* Only for sites in modules: generated code can be replaced while its mapping stays. */
void unwind_cache_add(struct unwind_cache *unwind_cache, uint64_t return_address, struct site site);

/*
 * Steps up from a return address for as long as the next one is known too, and returns how many
 * frames it filled. The registers are left at the first frame that it did not take.
 */
size_t unwind_cache_follow(struct unwind_cache *unwind_cache, const struct stack_copy *stack,
                           struct registers *registers, struct native_frame *frames, size_t room);

/* Leaves it zeroed. */
void unwind_cache_clear(struct unwind_cache *unwind_cache);
