/* Walks a copied native stack to its root. */
#pragma once

#include "probe/native/unwind_cache.h"

/* Where an address lies. `module` is NULL in generated code and in a file that cannot be read. */
struct code_location {
    struct module *module;
    uint64_t address; /* Within the module, or without one in the process. */
};

struct code_map {
    /* Returns false if no code is mapped at the address. */
    bool (*locate)(void *context, uint64_t address, struct code_location *location);
    /* For an address that is in no module. The site always has a frame. */
    struct site (*site_outside)(void *context, uint64_t address);
    void *context;
    struct unwind_cache *unwind_cache; /* To be cleared when the mappings or their sites change. */
};

struct native_stack {
    size_t depth;
    bool whole;                                    /* It reaches the thread's first function. */
    struct native_frame frames[NATIVE_FRAMES_MAX]; /* Innermost first. */
};

void unwind(const struct code_map *map, const struct stack_copy *stack, struct registers registers,
            struct native_stack *out);
