/* Turns a capture into one named stack: kernel, native and Python frames in their true order. */
#pragma once

#include "metrics/profile/dictionary.h"
#include "probe/native/kernel_frames.h"
#include "probe/process/target.h"
#include "probe/stack/capture.h"

#define NOTE_RUNNING "[running]" /* The whole stack of a running thread that only BPF can see. */
#define NOTE_EXITING "[exiting]" /* At the root, once a process has given up its memory. */

/* Its frames last until the next assembly or change to the target. */
struct assembly {
    size_t depth;
    bool lacks_code; /* Of a Python frame, which a later try may be able to read. */
    struct frame *frames[STACK_DEPTH_MAX];              /* Innermost first. */
    const struct python_frame *python[STACK_DEPTH_MAX]; /* Within the capture, or NULL. */
};

struct assembler;

/* `loader` names kernel addresses, and is NULL if captures have none. */
struct assembler *assembler_new(struct loader *loader);
void assembler_free(struct assembler *assembler);

/*
 * `captured_by_ns` is a time, on the monotonic clock, before which the capture was taken. Returns
 * NULL if it is torn. The assembly has at least one frame and room for another.
 */
struct assembly *assembler_run(struct assembler *assembler, struct target *target,
                               const struct capture *capture, uint64_t captured_by_ns);

/*
 * assembler_run in two steps. The first returns a key, or 0. Until the next modules_trim, captures
 * with one key have the same frames, so the second step can be left out for a key that is known.
 */
uint64_t assembler_unwind(struct assembler *assembler, struct target *target,
                          const struct capture *capture, uint64_t captured_by_ns);
struct assembly *assembler_finish(struct assembler *assembler, struct target *target,
                                  const struct capture *capture);
