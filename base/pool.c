#include "base/pool.h"

#include "base/memory.h"

#define BLOCK_BYTES (32 * KIB)

struct pool_block {
    struct pool_block *older;
    char bytes[];
};

void *pool_take(struct pool *pool, size_t size)
{
    size = (size + 7) & ~(size_t)7;
    if (size > pool->left || !pool->blocks) {
        pool->left = MAX(size, BLOCK_BYTES);
        struct pool_block *block = xrealloc(NULL, 1, sizeof(*block) + pool->left);
        pool->bytes += pool->left;
        block->older = pool->blocks;
        pool->blocks = block;
        pool->next = block->bytes;
    }
    pool->left -= size;
    pool->next += size;
    return pool->next - size;
}

void pool_adopt(struct pool *pool, struct pool *from)
{
    for (struct pool_block *block = from->blocks, *older; block; block = older) {
        older = block->older;
        block->older = pool->blocks;
        pool->blocks = block;
    }
    pool->bytes += from->bytes;
    *from = (struct pool){0};
}

void pool_free(struct pool *pool)
{
    for (struct pool_block *block = pool->blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *pool = (struct pool){0};
}
