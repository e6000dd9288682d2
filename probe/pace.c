#include "probe/pace.h"

#include "base/hash.h"
#include "base/memory.h"

uint64_t pace_next(struct pace *pace, uint64_t cost_ns, uint64_t share, uint64_t shortest_ns)
{
    /* The odd scan that opens a library must not slow down those after it. */
    uint64_t ceiling_ns = 2 * pace->cost_ns + 100 * MICROSECOND;
    pace->cost_ns = (7 * pace->cost_ns + MIN(cost_ns, ceiling_ns)) / 8;
    uint64_t longest_ns = MIN(MAX(pace->cost_ns * PACE_SHARE_LEAST, SECOND / 2), SECOND);
    uint64_t mean_ns = MIN(MAX(pace->cost_ns * share, shortest_ns), longest_ns);
    return mean_ns * 3 / 4 + hash_pair(pace->turns++, 0) % (mean_ns / 2 + 1);
}
