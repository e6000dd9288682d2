#include "base/index.h"

#include "base/memory.h"

static size_t home(const struct index *index, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15ull) >> (64 - __builtin_ctzll(index->capacity));
}

/* The slot that holds the key, or the free one where it belongs. */
static struct index_slot *probe(const struct index *index, uint64_t key)
{
    size_t at = home(index, key);
    while (index->slots[at].value && index->slots[at].key != key)
        at = (at + 1) & (index->capacity - 1);
    return &index->slots[at];
}

void index_reserve(struct index *index, size_t count)
{
    if (count * 4 <= index->capacity * 3)
        return;
    struct index old = *index;
    for (index->capacity = 16; count * 4 > index->capacity * 3;)
        index->capacity *= 2;
    index->slots = xcalloc(index->capacity, sizeof(*index->slots));
    INDEX_EACH (slot, &old)
        *probe(index, slot->key) = *slot;
    free(old.slots);
}

static struct index_slot *claim(struct index *index, uint64_t key)
{
    index_reserve(index, index->count + 1);
    struct index_slot *slot = probe(index, key);
    index->count += !slot->value;
    slot->key = key;
    return slot;
}

uint64_t index_get(const struct index *index, uint64_t key)
{
    return index->count ? probe(index, key)->value : 0;
}

void *index_find(const struct index *index, uint64_t key)
{
    return index->count ? probe(index, key)->pointer : NULL;
}

void index_prefetch(const struct index *index, uint64_t key)
{
    if (index->count)
        __builtin_prefetch(&index->slots[home(index, key)]);
}

void index_set(struct index *index, uint64_t key, uint64_t value)
{
    claim(index, key)->value = value;
}

void index_put(struct index *index, uint64_t key, void *pointer)
{
    claim(index, key)->pointer = pointer;
}

void index_remove(struct index *index, uint64_t key)
{
    if (!index_get(index, key))
        return;
    /* Entries that probed past the hole move back into it, so no tombstone is needed. */
    size_t mask = index->capacity - 1;
    size_t hole = (size_t)(probe(index, key) - index->slots);
    for (size_t at = (hole + 1) & mask; index->slots[at].value; at = (at + 1) & mask) {
        if (((at - home(index, index->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            index->slots[hole] = index->slots[at];
            hole = at;
        }
    }
    index->slots[hole].value = 0;
    index->count--;
}

void index_free(struct index *index)
{
    free(index->slots);
    *index = (struct index){0};
}

void index_free_with_values(struct index *index)
{
    INDEX_EACH (slot, index)
        free(slot->pointer);
    index_free(index);
}

struct index_slot *index_next(const struct index *index, struct index_slot *slot)
{
    for (size_t at = slot ? (size_t)(slot - index->slots) + 1 : 0; at < index->capacity; at++)
        if (index->slots[at].value)
            return &index->slots[at];
    return NULL;
}
