/* DWARF call frame information: how to get from a function's registers to its caller's. */
#pragma once

#include "base/cursor.h"
#include "bpf/shared.h"

#define CFI_EXPRESSION_BYTES 112 /* For all the expressions of one row. */

enum cfi_how {
    CFI_SAME,
    CFI_UNDEFINED,
    CFI_AT_OFFSET,     /* Saved at the CFA plus `value`. */
    CFI_IS_OFFSET,     /* The CFA plus `value`. */
    CFI_IN_REGISTER,   /* Register `reg` plus `value`. */
    CFI_AT_EXPRESSION, /* Saved where the `length` bytes at `value` in `expressions` point. */
    CFI_IS_EXPRESSION,
};

struct cfi_rule {
    uint8_t how, reg;
    uint16_t length;
    int32_t value;
};

/* The rules at one address. It has no padding or leftovers, so equal rows have equal bytes. */
struct cfi_row {
    uint32_t changed; /* A bit for each register whose rule is not CFI_SAME. */
    uint32_t signal_frame;
    struct cfi_rule cfa, registers[CPU_REGISTERS];
    uint8_t expressions[CFI_EXPRESSION_BYTES];
};

/* A function's unwind program, with what its CIE says. */
struct cfi_program {
    uint64_t start, end;
    uint64_t code_alignment;
    int64_t data_alignment;
    bool signal_frame;
    struct cursor initial, instructions;
};

/* Runs the program up to `address`. Returns false if it is corrupt or past a limit. */
bool cfi_row_at(const struct cfi_program *program, uint64_t address, struct cfi_row *row);

struct registers {
    uint64_t values[CPU_REGISTERS];
    uint32_t known; /* A bit for each. */
};

/* A copy of the stack from `base` up. */
struct stack_copy {
    uint64_t base;
    const uint8_t *bytes;
    size_t size;
};

static inline bool stack_copy_read(const struct stack_copy *stack, uint64_t address, uint64_t *word)
{
    if (stack->size < sizeof(*word) || address - stack->base > stack->size - sizeof(*word))
        return false;
    memcpy(word, stack->bytes + (address - stack->base), sizeof(*word));
    return true;
}

/* Turns the registers into the caller's. Returns false, leaving them alone, if it cannot. */
bool cfi_step(const struct cfi_row *row, const struct stack_copy *stack,
              struct registers *registers);
