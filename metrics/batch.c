#include "metrics/batch.h"

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    free(batch->processes.items);
    free(batch->threads.items);
    free(batch->samples.items);
    dictionary_free(&batch->dictionary);
    free(batch);
}
