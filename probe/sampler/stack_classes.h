/* What each recent stack shows its thread to be doing. Stack ids outlast windows, and so do these.
 */
#pragma once

#include "health/activity/waits.h"
#include "probe/stack/assembler.h"

#define STACK_CLASSES_MAX 4096 /* Then they are forgotten. */

struct stack_classes {
    struct waits *waits; /* Borrowed. Its rules must not change. */
    struct index by_stack;
};

/*
 * A new stack is read from `assembly`, which must then be root first, or if that is NULL from the
 * dictionary. The result lasts until the next call.
 */
const struct stack_class *stack_classes_get(struct stack_classes *classes,
                                            const struct dictionary *dictionary,
                                            const struct assembly *assembly, uint64_t stack_id,
                                            bool asleep);
void stack_classes_clear(struct stack_classes *classes);
