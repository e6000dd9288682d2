#include "health/rank_state.h"

#include <string.h>

static bool is_busy(const struct rank_pulse *pulse)
{
    return pulse->cpu_percent >= RANK_BUSY_PERCENT;
}

bool rank_pulse_shows_work(const struct rank_pulse *before, const struct rank_pulse *now)
{
    return is_busy(now) || now->step != before->step || strcmp(now->phase, before->phase) != 0;
}

enum rank_state rank_state_of(const struct rank_signs *signs, uint64_t stall_after_ns)
{
    const struct rank_pulse *pulse = signs->pulse;
    if (signs->ended)
        return RANK_EXITED;
    if (!signs->agent_reports)
        return RANK_UNREACHABLE;
    if (!pulse) /* A new rank is stored at once, up to a second before its first pulse. */
        return signs->agent_dropped_batches ? RANK_UNREACHABLE : RANK_RUNNING;
    if (pulse->os_state == 'T' || pulse->os_state == 't')
        return RANK_STOPPED;
    if (is_busy(pulse))
        return RANK_RUNNING;
    if (signs->idle_ns >= stall_after_ns)
        return RANK_STALLED;
    return pulse->os_state == 'R' ? RANK_RUNNING : RANK_WAITING;
}
