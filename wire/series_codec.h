/* Series and events, each as one msgpack record. Unpacking fills a zeroed value; clear it anyway.
 */
#pragma once

#include "metrics/event.h"
#include "metrics/series.h"
#include "wire/pack.h"

#define PACKED_LABELS_MAX 64

/* A sum that has overflowed is sent as the largest finite number, and NaN as 0. */
void pack_histogram(struct buffer *out, const struct histogram *histogram);
void unpack_histogram(struct record *in, struct histogram *histogram);

void pack_series(struct buffer *out, const struct series *series);
void unpack_series(struct record *in, struct series *series);

void pack_event(struct buffer *out, const struct event *event);
void unpack_event(struct record *in, struct event *event);
