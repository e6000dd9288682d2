/* The call that a Monarch actor is handling, from the variables of its dispatcher. It may block. */
#pragma once

#include "probe/python/frames.h"

#define MONARCH_ACTOR_FILE "monarch/_src/actor/actor_mesh.py"

struct endpoint_call {
    uint64_t id;    /* Differs from that of the call before. 0 outside a call. */
    char name[160]; /* Such as "Trainer.step". */
};

/* Whether a code object, which is called `name`, is the one that calls endpoints. */
bool endpoint_code_is(const struct heap *heap, uint64_t code, const char *name);

/* `other_code` collects the code that is found to be no handler's, for the process's other stacks.
 */
struct endpoint_call endpoint_call_read(const struct heap *heap, const struct python_stack *stack,
                                        struct index *other_code);
