#include "metrics/batch_builder.h"

#include "base/hash.h"
#include "base/text.h"

uint32_t batch_builder_add(struct batch_builder *window, uint64_t process_id, int32_t tid,
                           const char *thread_name, const char *phase, struct sample sample)
{
    struct batch *batch = &window->batch;
    uint64_t key = hash_text(process_id + (uint64_t)tid, thread_name);
    key = *phase ? hash_text(key, phase) : key;
    uint64_t thread = index_get(&window->thread_positions, key);
    if (!thread) {
        struct batch_thread *added = ARRAY_PUSH(&batch->threads);
        added->process_id = process_id;
        added->tid = tid;
        TEXT_COPY(added->name, thread_name);
        TEXT_COPY(added->phase, phase);
        thread = batch->threads.count;
        index_set(&window->thread_positions, key, thread);
    }
    sample.thread = (uint32_t)thread - 1;

    key = hash_pair(sample.stack_id, thread * ORIGINS + sample.origin);
    uint64_t position = index_get(&window->sample_positions, key);
    if (position) {
        batch_builder_add_to(window, (uint32_t)position, sample.count, sample.ns);
        return (uint32_t)position;
    }
    *ARRAY_PUSH(&batch->samples) = sample;
    index_set(&window->sample_positions, key, batch->samples.count);
    return (uint32_t)batch->samples.count;
}

void batch_builder_add_to(struct batch_builder *window, uint32_t row, uint64_t count, uint64_t ns)
{
    window->batch.samples.items[row - 1].count += count;
    window->batch.samples.items[row - 1].ns += ns;
}

bool batch_builder_is_full(const struct batch_builder *window)
{
    return MAX(window->batch.dictionary.stacks.count, window->batch.samples.count) >=
           WINDOW_STACKS_MAX;
}

struct batch *batch_builder_seal(struct batch_builder *window)
{
    struct batch *batch = xmemdup(&window->batch, sizeof(*batch));
    struct index sampled = {0};
    ARRAY_EACH (process, &batch->processes)
        if (role_is_sampled(process->process.role))
            index_set(&sampled, process->process.id, 1);

    uint32_t *moved_to = xcalloc(batch->threads.count, sizeof(*moved_to)); /* Plus one. */
    batch->threads.count = batch->samples.count = 0;
    for (size_t i = 0; i < window->batch.threads.count; i++) {
        if (index_get(&sampled, batch->threads.items[i].process_id)) {
            batch->threads.items[batch->threads.count++] = batch->threads.items[i];
            moved_to[i] = (uint32_t)batch->threads.count;
        }
    }
    for (size_t i = 0; i < window->batch.samples.count; i++) {
        struct sample sample = batch->samples.items[i];
        sample.thread = moved_to[sample.thread];
        if (sample.thread--)
            batch->samples.items[batch->samples.count++] = sample;
    }
    free(moved_to);
    index_free(&sampled);
    index_free(&window->thread_positions);
    index_free(&window->sample_positions);
    *window = (struct batch_builder){0};
    return batch;
}
