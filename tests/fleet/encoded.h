/*
 * The parts of a batch that are encoded in advance, since making them anew costs the simulator more
 * than they cost the coordinator. The linker's --wrap puts them in as the sender encodes the rest.
 */
#pragma once

#include "metrics/batch.h"

struct encoded_rows {
    struct buffer events;  /* As msgpack. */
    struct buffer windows; /* The zstd frames of the samples and the series. */
};

struct encoded_rows encoded_rows_of(const struct batch *batch);

/* Has the rows sent with a batch that has none. */
void encoded_rows_lend(struct batch *batch, const struct encoded_rows *rows);
