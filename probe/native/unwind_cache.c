#include "probe/native/unwind_cache.h"

void unwind_cache_add(struct unwind_cache *unwind_cache, uint64_t return_address, struct site site)
{
    if (!site.row || index_get(&unwind_cache->numbers, return_address))
        return;
    if (unwind_cache->steps.count == UNWIND_CACHE_STEPS_MAX)
        unwind_cache_clear(unwind_cache);
    *ARRAY_PUSH(&unwind_cache->steps) =
        (struct unwind_cache_step){return_address, site, .rule = site.row->common};
    index_set(&unwind_cache->numbers, return_address, unwind_cache->steps.count);
}

static struct unwind_cache_step *find_caller(struct unwind_cache *unwind_cache,
                                             struct unwind_cache_step *step, uint64_t address)
{
    struct unwind_cache_step *steps = unwind_cache->steps.items;
    for (size_t i = 0; i < LENGTH(step->callers); i++)
        if (steps[step->callers[i]].address == address)
            return &steps[step->callers[i]];
    uint64_t number = index_get(&unwind_cache->numbers, address);
    if (!number)
        return NULL;
    step->callers[1] = step->callers[0];
    step->callers[0] = (uint32_t)number - 1;
    return &steps[number - 1];
}

size_t unwind_cache_follow(struct unwind_cache *unwind_cache, const struct stack_copy *stack,
                           struct registers *registers, struct native_frame *frames, size_t room)
{
    uint64_t number = index_get(&unwind_cache->numbers, registers->values[CPU_PC]);
    if (!number)
        return 0;
    const struct stack_copy copy = *stack;
    const struct cfi_common *rules[NATIVE_FRAMES_MAX];
    struct cfi_pointers now = cfi_pointers_of(registers);
    size_t count = 0;
    for (struct unwind_cache_step *step = &unwind_cache->steps.items[number - 1]; count < room;) {
        uint64_t cfa = cfi_common_cfa(&step->rule, &copy, now), address;
        if (cfa <= now.sp ||
            !stack_copy_read(&copy, cfa - cfi_common_return_offset(&step->rule), &address))
            break;
        struct unwind_cache_step *caller =
            find_caller(unwind_cache, step, address & CODE_ADDRESS_MASK);
        if (!caller)
            break;
        rules[count] = &step->rule;
        frames[count++] = (struct native_frame){step->site, step->address, cfa};
        now = cfi_common_step_pointers(&step->rule, cfa, &copy, now);
        step = caller;
    }
    /* The other registers are restored only by the last steps, from which all their values come. */
    size_t first = count;
    for (uint32_t saved = 0; first && saved != CALLEE_SAVED_MASK;)
        saved |= rules[--first]->saved;
    for (size_t i = first; i < count; i++)
        cfi_common_step(rules[i], frames[i].top, &copy, registers);
    return count;
}

void unwind_cache_clear(struct unwind_cache *unwind_cache)
{
    free(unwind_cache->steps.items);
    index_free(&unwind_cache->numbers);
    *unwind_cache = (struct unwind_cache){0};
}
