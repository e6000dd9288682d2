/* One thread at one instant, as raw addresses and bytes. Every source of samples fills this. */
#pragma once

#include "bpf/shared.h"
#include "probe/native/cfi.h"

#include <sys/types.h>

struct capture {
    struct registers registers; /* With none known, there is no native stack. */
    struct stack_copy stack;
    uint64_t code_pages; /* Changes with the process's mapped code; 0 if unknown. */
    bool exiting;        /* It has given up its memory, and only the kernel runs. */

    const struct python_frame *python; /* Innermost first. */
    size_t python_depth;
    enum python_outcome python_outcome;
    uint64_t python_cframe;

    const __u64 *kernel; /* Innermost first. */
    size_t kernel_depth;
    const char *kernel_names; /* Or else their names, a line each. May be NULL. */
};

/* How many of a thread record's kernel addresses are filled in. */
static inline size_t kernel_frame_count(const struct thread_state *thread)
{
    return (size_t)MIN(MAX(thread->kernel_depth, 0), KERNEL_FRAMES_MAX);
}

/* The capture points into the record. */
struct capture capture_of_thread(const struct thread_record *record);
/* If parts of the sample were not sent, kept_samples_complete() must fill them in. */
struct capture capture_of_sample(const struct sample_record *record);
