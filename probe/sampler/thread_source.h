/* The state of a process's threads, from the BPF iterator or from /proc. Calls may block. */
#pragma once

#include "bpf/loader.h"
#include "probe/stack/capture.h"

#include "base/memory.h"

struct thread_view {
    char state;                  /* As in /proc/PID/stat. 'X' once it has gone. */
    bool moving;                 /* It is on a CPU, or may be: its registers say nothing. */
    uint64_t cpu_ns;             /* Only from /proc. */
    struct thread_record record; /* Its `switches` differ whenever the thread has run. */
};

/* The view lasts for the call, and only `kernel_depth` of its kernel addresses are filled in. */
typedef void thread_visitor(void *context, const struct thread_view *view);

struct thread_source;

struct thread_source_ops {
    /* Visits the living threads. Returns 0 or -errno. */
    int (*list)(struct thread_source *source, thread_visitor *visit, void *context);
    /* Brings these views up to date. */
    void (*update)(struct thread_source *source, struct thread_view *const *views, size_t count);
    /*
     * Sets the registers and kernel stack of a thread that is not moving; `names` is storage for
     * the capture. Returns false if that takes another update first.
     */
    bool (*capture)(struct thread_source *source, struct thread_view *view, struct capture *capture,
                    struct buffer *names);
    /*
     * Only from /proc: the cheapest check of one thread, which updates its times and says whether
     * it is running and has had `cpu_ns` of a CPU.
     */
    bool (*has_run)(struct thread_source *source, struct thread_view *view, uint64_t cpu_ns);
    void (*close)(struct thread_source *source);
};

struct thread_source {
    const struct thread_source_ops *ops;
    pid_t pid;
    bool lacks_thread_pointers;
    bool for_dump; /* The scan that is under way is a dump's. */
};

/* NULL if the kernel refuses another iterator. */
struct thread_source *thread_source_bpf(struct loader *loader, pid_t pid);
struct thread_source *thread_source_proc(pid_t pid);
