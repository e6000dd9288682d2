#include "probe/python/endpoint.h"

#include "base/hash.h"
#include "base/text.h"
#include "probe/python/lookup.h"

#include <string.h>

#define OUTER_FRAMES_MAX 16 /* The dispatcher is this near the root of its stack. */

bool endpoint_code_is(const struct heap *heap, uint64_t code, const char *name)
{
    if (!strcmp(name, "_run_endpoint"))
        return heap_code_is(heap, code, "monarch/_src/actor/concurrent.py", name);
    return (!strcmp(name, "handle") || !strcmp(name, "handle_sync")) &&
           heap_code_is(heap, code, MONARCH_ACTOR_FILE, name);
}

static bool read_name(struct heap heap, const struct python_frame *frame, char *name, size_t size)
{
    return frame->code &&
           heap_to_text(&heap, remote_u64(&heap.in, frame->code + heap.layout->stack.code_name),
                        name, size);
}

/* The `self` of the method, which `handler` has called through whatever wrappers. */
static uint64_t find_actor(struct heap heap, const struct python_stack *stack, size_t handler,
                           const char *method)
{
    uint64_t actor =
        heap_attribute(&heap, heap_local(&heap, &stack->frames.items[handler], "self"), "instance");
    if (actor && !heap_is(&heap, actor, "NoneType"))
        return actor;
    for (size_t i = handler; i-- && handler - i <= OUTER_FRAMES_MAX;)
        if (heap_code_is(&heap, stack->frames.items[i].code, "", method))
            return heap_local(&heap, &stack->frames.items[i], "self");
    return 0;
}

static struct endpoint_call describe(struct heap heap, const struct python_stack *stack,
                                     size_t handler)
{
    const struct python_frame *frame = &stack->frames.items[handler];
    char method[80] = "";
    int64_t token = 0;
    heap_to_text(&heap, heap_local(&heap, frame, "method_name"), method, sizeof(method));
    heap_to_int(&heap, heap_local(&heap, frame, "token"), &token);
    CLEANUP(buffer_free) struct buffer name = {0};
    uint64_t actor = find_actor(heap, stack, handler, method);
    if (actor)
        heap_type_name(&heap, heap_type(&heap, actor), &name);
    buffer_printf(&name, "%s%s", name.size ? "." : "", method);
    struct endpoint_call call = {.id = hash_pair((uint64_t)token, 0) | 1};
    TEXT_COPY(call.name, buffer_text(&name));
    return call;
}

struct endpoint_call endpoint_call_read(const struct heap *heap, const struct python_stack *stack,
                                        struct index *other_code)
{
    for (size_t i = stack->frames.count; i-- && stack->frames.count - i <= OUTER_FRAMES_MAX;) {
        const struct python_frame *frame = &stack->frames.items[i];
        uint64_t key = hash_pair(frame->code, frame->fingerprint);
        if (index_get(other_code, key))
            continue;
        char name[16];
        if (read_name(*heap, frame, name, sizeof(name)) &&
            endpoint_code_is(heap, frame->code, name))
            return describe(*heap, stack, i);
        index_set(other_code, key, 1);
    }
    return (struct endpoint_call){0};
}
