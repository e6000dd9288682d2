/* The files of /proc and /sys, in which a job chooses its own name, paths and cgroup. */
#include "probe/devices/kernel_log.h"
#include "probe/devices/rdma_ports.h"
#include "probe/process/counters.h"
#include "probe/process/maps.h"
#include "probe/process/memory_use.h"
#include "probe/process/procfs.h"
#include "probe/sampler/thread_source.h"
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdarg.h>
#include <string.h>

static const struct span *content; /* Of every file, while the target runs. */

int real_file_read(struct buffer *out, size_t limit, const char *format,
                   ...) __asm__("__real_file_read");
int wrap_file_read(struct buffer *out, size_t limit, const char *format,
                   ...) __asm__("__wrap_file_read");

int wrap_file_read(struct buffer *out, size_t limit, const char *format, ...)
{
    if (content) {
        buffer_free(out); /* So that a read past the end is one past the allocation. */
        buffer_append(out, content->data, content->size);
        /* So that any seed leads past the search for a mount. */
        if (strstr(format, "mountinfo"))
            buffer_puts(
                out, "\n1 1 0:1 / /v2 rw - cgroup2 none rw\n1 1 0:2 /a /v1 rw - cgroup none cpu");
        return 0;
    }
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    return real_file_read(out, limit, "%s", path);
}

FUZZ(proc)
{
    content = &input;
    struct buffer text = {0};
    struct counters counters = {.tid = 1};
    struct maps maps;
    counters_read(1, &(struct counters){0}, false, &counters, &text);
    procfs_syscall(1, 1, &text);
    struct cgroup cgroup = {0};
    cgroup_refresh(&cgroup, "", 1, "cpu");
    REQUIRE(!cgroup.folder || cgroup.mount_length <= strlen(cgroup.folder));
    free(counters_find_quota(&cgroup, &text));
    memory_limit_find(&cgroup, "", &text);
    memory_use_read(1, &(uint64_t){0}, &text);
    cgroup_clear(&cgroup);
    char container[CONTAINER_ID_LENGTH + 1];
    cgroup_container_id(buffer_text(&text), container);
    counters_read_quota("cpu.stat", &counters, &text);
    procfs_inner_id(1, 1);
    if (maps_read(1, &maps) == 0)
        maps_find(&maps, input.size);
    maps_free(&maps);

    struct thread_source *source = thread_source_proc(1);
    struct thread_view view = {0}, *views[] = {&view};
    source->ops->update(source, views, 1);
    source->ops->capture(source, &view, &(struct capture){0}, &text);
    source->ops->close(source);
    buffer_free(&text);
    content = NULL;
}

/* The input is a line of the kernel's log, and each of a port's files. */
FUZZ(devices)
{
    CLEANUP_FREE char *line = xcalloc(input.size + 1, 1);
    if (input.size)
        memcpy(line, input.data, input.size);
    struct xid_line xid;
    if (xid_line_parse(line, &xid))
        REQUIRE(*xid.pci && xid.pid >= 0 && xid.severity < SEVERITIES);

    content = &input;
    struct rdma_port port = {.name = "mlx5_0/1"};
    rdma_port_read_state("", &port);
    rdma_port_read_counters("", &port);
    REQUIRE(memchr(port.state, 0, sizeof(port.state)) && !strchr(port.state, '\n'));
    content = NULL;
}
