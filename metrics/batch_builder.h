/* Adds samples up into a batch. It starts zeroed. */
#pragma once

#include "metrics/batch.h"

#define WINDOW_STACKS_MAX (1 << 19) /* With this many stacks or rows, it is time to seal. */

struct batch_builder {
    struct batch batch;
    struct index thread_positions, sample_positions;
};

/* `sample.thread` is filled in here, and its stack must be in the batch's dictionary. Returns its
 * row. */
uint32_t batch_builder_add(struct batch_builder *window, uint64_t process_id, int32_t tid,
                           const char *thread_name, const char *phase, struct sample sample);

/* Adds to a row that batch_builder_add has returned since the last seal. A row is never 0. */
void batch_builder_add_to(struct batch_builder *window, uint32_t row, uint64_t count, uint64_t ns);
bool batch_builder_is_full(const struct batch_builder *window);

/* Returns the batch, less the samples of processes that it does not list as sampled. */
struct batch *batch_builder_seal(struct batch_builder *window);
