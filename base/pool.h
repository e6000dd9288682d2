/* An arena: many small allocations that are freed together. It starts zeroed. */
#pragma once

#include <stddef.h>

struct pool {
    struct pool_block *blocks;
    char *next;
    size_t left, bytes;
};

/* Returns uninitialised memory, aligned to 8 bytes. */
void *pool_take(struct pool *pool, size_t size) __attribute__((returns_nonnull));

/* Moves all that `from` holds into `pool`. */
void pool_adopt(struct pool *pool, struct pool *from);
void pool_free(struct pool *pool);
