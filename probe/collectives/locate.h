/* Finds the rings of PyTorch's Flight Recorder in a process, by its libraries' symbols. May block.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define RINGS_MAX 8

/* Static variables in the process, or 0. They are null or empty until a backend first needs them.
 */
struct recorder_roots {
    uint64_t pointers[2]; /* To the rings of gloo and of ProcessGroupNCCL. */
    uint64_t registry;    /* From 2.15: a map from the other backends' names to their rings. */
    bool nccl_only;       /* As before 2.8. */
};

/* Returns 0 or -errno: -ENOENT while PyTorch is not loaded, -ENOTSUP if its libraries are stripped.
 */
int recorder_find_roots(pid_t pid, struct recorder_roots *roots);

/* Returns how many rings there are now. */
size_t recorder_list_rings(pid_t pid, const struct recorder_roots *roots,
                           uint64_t addresses[RINGS_MAX]);
