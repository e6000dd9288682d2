/* Each CPU's previous sample, which completes a record that has only what has changed since. */
#pragma once

#include "base/index.h"
#include "probe/stack/capture.h"

/* It starts zeroed, and holds at most KEPT_STACK_MAX and one Python stack for each CPU. */
struct kept_samples {
    struct index by_cpu;
};

/* Must see every record of a sample, in order. The capture lasts until the next call. */
struct capture kept_samples_complete(struct kept_samples *kept, const struct sample_record *record);
void kept_samples_free(struct kept_samples *kept);
