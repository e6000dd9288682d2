/* Turns a region's running totals into how much each series has changed. It starts zeroed. */
#pragma once

#include "client/region.h"
#include "metrics/batch.h"

#define TALLY_BUCKETS_MAX (1 << 18) /* In one report. The rest wait for the next. */

struct tally_block {
    uint64_t words[BLOCK_WORDS];
};

struct tally {
    bool resumes; /* From where an earlier agent left off. */
    ARRAY(struct tally_block) reported;
};

/* Appends the series that changed, and counts what is unreadable. Returns whether that was all. */
bool tally_report(struct tally *tally, struct rs_region *region, uint64_t process_id,
                  struct batch *batch, uint64_t *corrupt);

void tally_free(struct tally *tally);
