/* Names for kernel addresses, from /proc/kallsyms. */
#pragma once

#include "base/buffer.h"
#include "base/index.h"
#include "base/memory.h"
#include "metrics/frame.h"

struct kernel_symbol {
    uint32_t address; /* The low half: code and modules lie in the top 2 GiB. */
    uint32_t name;
};

/* It starts zeroed. Its caches are bounded by the kernel's own size. */
struct kallsyms {
    ARRAY(struct kernel_symbol) symbols;
    struct buffer names;
    struct index by_address, by_name;
};

/* Only addresses need this. It is slow enough that samples should not wait behind it. */
void kallsyms_load(struct kallsyms *kallsyms);

/* Each frame lasts as long as `kallsyms`. Where addresses are hidden, all are "[kernel]". */
struct frame *kallsyms_frame_at(struct kallsyms *kallsyms, uint64_t address);
struct frame *kallsyms_frame_named(struct kallsyms *kallsyms, const char *name);
void kallsyms_free(struct kallsyms *kallsyms);
