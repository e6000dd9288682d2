#include "probe/sampler/scan_schedule.h"

#include "base/hash.h"
#include "base/memory.h"

/* Scans take one part in this many of a CPU. */
#define SHARE 800
#define SHARE_EARLY 80 /* If the job leaves a CPU for them. */
#define SHARE_URGENT 100
#define SHARE_TWICE_A_SECOND 500 /* Past this, they slow down to once a second. */
#define EARLY_NS (30 * SECOND)
#define URGENT_NS (20 * SECOND)

/* Times vary around their mean, so as not to fall in step with the job. */
static uint64_t vary(struct scan_schedule *schedule, uint64_t mean_ns)
{
    return mean_ns * 3 / 4 + hash_pair(schedule->turns++, 0) % (mean_ns / 2 + 1);
}

void scan_schedule_restart(struct scan_schedule *schedule, uint64_t now_ns)
{
    schedule->early_until_ns = now_ns + EARLY_NS;
    schedule->scan_due_ns = MIN(schedule->scan_due_ns, now_ns);
}

void scan_schedule_hurry(struct scan_schedule *schedule, uint64_t now_ns)
{
    schedule->urgent_until_ns = now_ns + URGENT_NS;
}

void scan_schedule_next_scan(struct scan_schedule *schedule, uint64_t now_ns, uint64_t cost_ns,
                             uint64_t sampled_ns, uint64_t period_ns, uint32_t stride)
{
    double elapsed_ns = (double)(now_ns - schedule->scanned_ns);
    schedule->busy = (schedule->busy * SECOND + (double)sampled_ns) / (SECOND + elapsed_ns);
    schedule->scanned_ns = now_ns;

    /* The odd scan that opens a library must not slow down those after it. */
    uint64_t ceiling_ns = 2 * schedule->cost_ns + 100 * MICROSECOND;
    cost_ns = schedule->cost_ns = (7 * schedule->cost_ns + MIN(cost_ns, ceiling_ns)) / 8;
    uint64_t share = now_ns < schedule->early_until_ns && schedule->busy < 1 ? SHARE_EARLY
                     : now_ns < schedule->urgent_until_ns                    ? SHARE_URGENT
                                                                             : SHARE;
    uint64_t longest_ns = MAX(cost_ns * SHARE_TWICE_A_SECOND, SECOND / 2);
    uint64_t mean_ns = MIN(MAX(cost_ns * share, period_ns), longest_ns) * stride;
    schedule->scan_due_ns = now_ns + vary(schedule, MIN(mean_ns, SECOND));
}

void scan_schedule_next_busy_scan(struct scan_schedule *schedule, uint64_t now_ns,
                                  uint64_t period_ns, uint32_t stride)
{
    schedule->busy_scan_due_ns = now_ns + vary(schedule, period_ns * stride);
}
