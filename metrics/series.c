#include "metrics/series.h"

void series_clear(struct series *series)
{
    for (size_t i = 0; i < series->labels.count; i++) {
        free(series->labels.items[i].key);
        free(series->labels.items[i].value);
    }
    free(series->labels.items);
    free(series->name);
    free(series->histogram.positive.used.items);
    free(series->histogram.negative.used.items);
    *series = (struct series){0};
}
