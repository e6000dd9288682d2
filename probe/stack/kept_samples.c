#include "probe/stack/kept_samples.h"

#include "base/memory.h"

/* Pages of it that no stack reaches are never touched. */
struct kept_sample {
    uint8_t stack[KEPT_STACK_MAX]; /* A stack's top is at the end. */
    struct python_frame python[PYTHON_FRAMES_MAX];
};

struct capture kept_samples_complete(struct kept_samples *kept, const struct sample_record *record)
{
    struct capture capture = capture_of_sample(record);
    if (!record->keep)
        return capture;
    struct kept_sample *sample = index_find(&kept->by_cpu, record->cpu);
    if (!sample)
        index_put(&kept->by_cpu, record->cpu, sample = xrealloc(NULL, 1, sizeof(*sample)));
    if (!record->stack_unchanged)
        memcpy(sample->python, capture.python, capture.python_depth * sizeof(*capture.python));
    capture.python = sample->python;
    capture.stack.bytes = memcpy(sample->stack + KEPT_STACK_MAX - record->stack_size,
                                 capture.stack.bytes, record->stack_size - record->stack_unchanged);
    return capture;
}

void kept_samples_free(struct kept_samples *kept)
{
    index_free_with_values(&kept->by_cpu);
}
