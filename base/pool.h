/* Many small allocations that are freed together, far faster than one by one. It starts zeroed. */
#pragma once

#include <stddef.h>

struct pool {
    struct pool_block *blocks;
    char *next;
    size_t left;
};

/* Not zeroed, and aligned for any field of eight bytes. */
void *pool_take(struct pool *pool, size_t size) __attribute__((returns_nonnull));
void pool_free(struct pool *pool);
