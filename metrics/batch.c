#include "metrics/batch.h"

#include <string.h>

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    ARRAY_EACH (entry, &batch->processes) {
        collective_log_release(entry->last_collectives);
        rank_error_clear(&entry->error);
    }
    free(batch->processes.items);
    free(batch->threads.items);
    free(batch->samples.items);
    for (size_t i = 0; !batch->pool.blocks && i < batch->series.count; i++)
        series_clear(&batch->series.items[i]);
    free(batch->series.items);
    for (size_t i = 0; !batch->pool.blocks && i < batch->events.count; i++)
        event_clear(&batch->events.items[i]);
    free(batch->events.items);
    host_devices_clear(&batch->devices);
    dictionary_free(&batch->dictionary);
    pool_free(&batch->pool);
    buffer_free(&batch->packed_samples);
    buffer_free(&batch->packed_series);
    free(batch);
}

#define BYTES_OF(array) ((array).count * sizeof(*(array).items))

static size_t text_bytes(const struct frame *frame)
{
    return strlen(frame->name) + strlen(frame->filename) + strlen(frame->short_filename) +
           strlen(frame->build_id);
}

size_t batch_memory_bytes(const struct batch *batch)
{
    size_t bytes = batch->pool.bytes + BYTES_OF(batch->processes) + BYTES_OF(batch->threads) +
                   BYTES_OF(batch->samples) + BYTES_OF(batch->series) + BYTES_OF(batch->events) +
                   BYTES_OF(batch->dictionary.stacks);
    ARRAY_EACH (frame, &batch->dictionary.frames)
        bytes += sizeof(**frame) + text_bytes(*frame);
    return bytes;
}
