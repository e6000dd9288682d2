#include "probe/sampler/stack_classes.h"

struct known_class {
    struct stack_class stack_class;
    struct frame *held[3]; /* The frames that it points to. */
};

static struct known_class *classify(struct waits *waits, struct frame *const *frames, size_t depth,
                                    bool asleep)
{
    struct known_class *known = NEW(struct known_class);
    struct stack_class found = known->stack_class = waits_classify(waits, frames, depth, asleep);
    const struct frame *named[] = {found.wait, found.own, found.code};
    for (size_t i = 0; i < LENGTH(named); i++)
        known->held[i] = named[i] ? frame_retain((struct frame *)named[i]) : NULL;
    return known;
}

const struct stack_class *stack_classes_get(struct stack_classes *classes,
                                            const struct dictionary *dictionary,
                                            const struct assembly *assembly, uint64_t stack_id,
                                            bool asleep)
{
    uint64_t key = stack_id << 1 | asleep; /* An id has 63 bits. */
    struct known_class *known = index_find(&classes->by_stack, key);
    if (known)
        return &known->stack_class;
    if (classes->by_stack.count == STACK_CLASSES_MAX)
        stack_classes_clear(classes);
    struct frame *frames[STACK_DEPTH_MAX];
    size_t depth = assembly ? assembly->depth : dictionary_expand(dictionary, stack_id, frames);
    known = classify(classes->waits, assembly ? assembly->frames : frames, depth, asleep);
    index_put(&classes->by_stack, key, known);
    return &known->stack_class;
}

void stack_classes_clear(struct stack_classes *classes)
{
    INDEX_EACH (slot, &classes->by_stack) {
        struct known_class *known = slot->pointer;
        for (size_t i = 0; i < LENGTH(known->held); i++)
            frame_release(known->held[i]);
    }
    index_free_with_values(&classes->by_stack);
}
