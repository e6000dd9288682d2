#include "probe/process/counters.h"

#include "base/file.h"

#define FILE_MAX (64 * KIB)

static void read_sleeps_and_io(int32_t pid, struct counters *counters, struct buffer *text)
{
    if (file_read(text, FILE_MAX, "/proc/%d/task/%d/status", pid, counters->tid) == 0)
        counters->sleeps = procfs_number_after(text, "\nvoluntary_ctxt_switches:", 0);
    if (file_read(text, FILE_MAX, "/proc/%d/task/%d/io", pid, counters->tid) == 0)
        counters->io_bytes = (uint64_t)procfs_number_after(text, "rchar:", 0) +
                             procfs_number_after(text, "wchar:", 0);
}

int counters_read(int32_t pid, const struct counters *last, bool is_idle, struct counters *counters,
                  struct buffer *text)
{
    struct proc_stat stat;
    int rc = procfs_stat(pid, counters->tid, &stat);
    if (rc < 0)
        return rc;
    counters->os_state = stat.state;
    struct proc_schedstat schedstat;
    file_read(text, FILE_MAX, "/proc/%d/task/%d/schedstat", pid, counters->tid);
    bool exact = procfs_parse_schedstat(buffer_text(text), &schedstat);
    counters->cpu_ns = exact ? schedstat.cpu_ns : stat.cpu_ticks * PROC_TICK_NS;
    counters->delay_ns = schedstat.run_delay_ns;
    if (exact && stat.state != 'R' && counters->tid == last->tid &&
        counters->cpu_ns == last->cpu_ns) {
        counters->sleeps = last->sleeps;
        counters->io_bytes = last->io_bytes;
    } else {
        read_sleeps_and_io(pid, counters, text);
    }
    if (is_idle && last->at_ns) { /* The kernel would add up all its threads again. */
        counters->read_bytes = last->read_bytes;
        counters->paged_bytes = last->paged_bytes;
        counters->written_bytes = last->written_bytes;
    } else if (file_read(text, FILE_MAX, "/proc/%d/io", pid) == 0) {
        counters->read_bytes = procfs_number_after(text, "rchar:", 0);
        counters->paged_bytes = procfs_number_after(text, "\nread_bytes:", 0);
        counters->written_bytes = procfs_number_after(text, "wchar:", 0);
    }
    return 0;
}

char *counters_find_quota(const struct cgroup *cgroup, struct buffer *text)
{
    char *path;
    for (unsigned up = 0; (path = cgroup_file(cgroup, up, "cpu.stat")); up++) {
        if (file_read(text, FILE_MAX, "%s", path) == 0 &&
            procfs_number_after(text, "nr_periods ", 0))
            break;
        free(path);
    }
    return path;
}

void counters_read_quota(const char *path, struct counters *counters, struct buffer *text)
{
    if (!path || file_read(text, FILE_MAX, "%s", path) < 0)
        return;
    counters->periods = procfs_number_after(text, "nr_periods ", 0);
    counters->throttled_periods = procfs_number_after(text, "nr_throttled ", 0);
}
