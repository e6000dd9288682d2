/* DWARF call frame information: how to get from a function's registers to its caller's. */
#pragma once

#include "base/index.h"
#include "probe/arch/arch.h"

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

/* Nearly every row: the CFA is SP or FP plus an offset, and saved registers lie just below it. */
struct cfi_common {
    int32_t cfa_offset; /* 0 if the row is of another kind. */
    bool from_fp;
    uint8_t depth; /* The greatest of `words`, and at least 1 for the return address. */
    uint8_t words[CALLEE_SAVED_COUNT]; /* Each register's place below the CFA, or 0. */
#if HAS_LINK_REGISTER
    uint8_t return_word, padding[2]; /* The same for the return address. */
#endif
    uint32_t saved; /* A bit for each register that is saved. */
};

/* The rules at one address. It has no padding or leftovers, so equal rows have equal bytes. */
struct cfi_row {
    struct cfi_common common;
    bool outermost;
    bool signal_frame;
    uint16_t padding;
    uint32_t changed; /* A bit for each register whose rule is not CFI_SAME. */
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

struct address_range {
    uint64_t start, end;
};

/*
 * Runs the program up to `address`, and gives the addresses that share its row. Returns false if
 * the program is corrupt or past a limit.
 */
bool cfi_row_at(const struct cfi_program *program, uint64_t address, struct cfi_row *row,
                struct address_range *range);

/* The copy of the row in `rows`, an index by content that owns them. */
const struct cfi_row *cfi_row_intern(struct index *rows, const struct cfi_row *row);

#define REGISTERS_ALL_KNOWN (UINT32_MAX >> (32 - CPU_REGISTERS))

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

/* All that the common form needs in order to find a frame's CFA. */
struct cfi_pointers {
    uint64_t sp, fp; /* 0 if unknown. */
};

static inline struct cfi_pointers cfi_pointers_of(const struct registers *registers)
{
    return (struct cfi_pointers){registers->known & BIT(CPU_SP) ? registers->values[CPU_SP] : 0,
                                 registers->known & BIT(CPU_FP) ? registers->values[CPU_FP] : 0};
}

/* cfi_step for the common form, in two parts. The CFA is 0 if they cannot be used. */
static inline uint64_t cfi_common_cfa(const struct cfi_common *rule, const struct stack_copy *stack,
                                      struct cfi_pointers pointers)
{
    uint64_t from = rule->from_fp ? pointers.fp : pointers.sp;
    uint64_t cfa = from + (uint64_t)rule->cfa_offset, above = cfa - stack->base;
    return rule->cfa_offset && from && above <= stack->size && above >= 8ull * rule->depth ? cfa
                                                                                           : 0;
}

/* How many bytes below the CFA the return address is. */
static inline uint64_t cfi_common_return_offset(const struct cfi_common *rule)
{
#if HAS_LINK_REGISTER
    return 8ull * rule->return_word;
#else
    (void)rule;
    return RETURN_ADDRESS_BELOW_CFA;
#endif
}

/* The second part, for the two pointers alone. This runs a hundred times for a sample. */
static inline struct cfi_pointers cfi_common_step_pointers(const struct cfi_common *rule,
                                                           uint64_t cfa,
                                                           const struct stack_copy *stack,
                                                           struct cfi_pointers pointers)
{
    uint64_t below = 8ull * rule->words[CALLEE_SAVED_FP];
    if (below)
        memcpy(&pointers.fp, stack->bytes + (cfa - below - stack->base), 8);
    return (struct cfi_pointers){cfa, pointers.fp};
}

static inline void cfi_common_step(const struct cfi_common *rule, uint64_t cfa,
                                   const struct stack_copy *stack, struct registers *registers)
{
    const uint8_t kept[] = {CALLEE_SAVED_REGISTERS}, *top = stack->bytes + (cfa - stack->base);
#pragma GCC unroll 16
    for (size_t i = 0; i < LENGTH(kept); i++) {
        uint64_t word, mask = -(uint64_t)(rule->words[i] != 0);
        memcpy(&word, top - 8ull * (rule->words[i] + !rule->words[i]), 8);
        registers->values[kept[i]] = (word & mask) | (registers->values[kept[i]] & ~mask);
    }
    memcpy(&registers->values[CPU_PC], top - cfi_common_return_offset(rule), 8);
    registers->values[CPU_PC] &= CODE_ADDRESS_MASK;
    registers->values[CPU_SP] = cfa;
    registers->known =
        (registers->known & CALLEE_SAVED_MASK) | rule->saved | BIT(CPU_SP) | BIT(CPU_PC);
}
