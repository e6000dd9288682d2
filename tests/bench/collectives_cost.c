/* Polls a rank as an agent does. Usage: collectives_cost PID SECONDS HAS_CLIENT */
#include "probe/collectives/reader.h"

#include <inttypes.h>
#include <stdio.h>

#define WARM_UP_NS (10 * SECOND) /* The first polls search for symbols and for the step. */

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    pid_t pid = (pid_t)strtol(arguments[1], NULL, 10);
    uint64_t start_ns = clock_monotonic_ns() + WARM_UP_NS, cpu_ns = 0, entered = 0;
    uint64_t end_ns = start_ns + strtoull(arguments[2], NULL, 10) * SECOND;
    CLEANUP(maps_free) struct maps maps = {0};
    struct interpreter interpreter;
    if (maps_read(pid, &maps) < 0 || interpreter_find(pid, &maps, NULL, &interpreter, NULL) < 0)
        return 1;
    struct blocking_reader *helper = blocking_reader_new();
    struct collective_reader *reader = collective_reader_new(pid, 1, 0, NULL);
    for (uint64_t now_ns; (now_ns = clock_monotonic_ns()) < end_ns;) {
        if (now_ns >= start_ns && !cpu_ns) {
            cpu_ns = blocking_reader_cpu_ns(helper);
            entered = collective_reader_progress(reader).entered;
        }
        struct collective_poll poll = {
            pid, &interpreter, *arguments[3] == '1', false, now_ns, clock_wall_ns(), 0};
        struct blocking_read *job = collective_reader_prepare(reader, &poll);
        if (job && !blocking_reader_run(helper, job))
            return 1;
        clock_sleep(COLLECTIVE_POLL_NS);
    }
    printf("{\"cpu_ns\": %" PRIu64 ", \"entries\": %" PRIu64 "}\n",
           blocking_reader_cpu_ns(helper) - cpu_ns,
           collective_reader_progress(reader).entered - entered);
    collective_reader_free(reader);
    blocking_reader_free(helper);
    return 0;
}
