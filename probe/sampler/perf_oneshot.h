/*
 * The registers and stack of a running thread without BPF, from a perf event that fires once. Any
 * user may open one on their own processes where kernel.perf_event_paranoid is at most 2.
 */
#pragma once

#include "base/buffer.h"
#include "probe/stack/capture.h"

/*
 * Sets the capture's registers and stack, whose bytes are kept in `stack`. Returns false if the
 * event is refused, or if the thread has not run its own code by `until_ns` on the monotonic clock.
 */
bool perf_oneshot_capture(pid_t tid, uint64_t until_ns, struct capture *capture,
                          struct buffer *stack);
