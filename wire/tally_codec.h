#pragma once

#include "metrics/tally.h"
#include "wire/pack.h"

void pack_tally(struct buffer *out, const struct tally *tally);

/* Adds to what `tally` holds. */
void unpack_tally(struct record *in, struct tally *tally);
