/* What a dump tells beyond stacks: Python's thread names and ids, the GIL's owner, and locals. */
#pragma once

#include "metrics/dump/dump.h"
#include "probe/process/target.h"

#define DETAILS_LOCALS_MAX 100000 /* In one process. */

/* Where in the target a dumped thread's details are. */
struct thread_origin {
    uint64_t thread_pointer;
    ARRAY(struct python_frame) frames; /* Its dumped Python frames, if their locals are wanted. */
};

/* Adds the details to the dump's threads, each of which has an origin. False if that blocks. */
bool dump_add_details(struct target *target, struct process_dump *dump,
                      const struct thread_origin *origins);
