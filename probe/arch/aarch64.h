/* aarch64's calling convention, call instructions and kernel interfaces. */
#pragma once

#include "base/cursor.h"
#include "base/memory.h"
#include "bpf/arch/aarch64.h"

#include <dwarf.h>
#include <elf.h>

#define ARCH_NAME "aarch64"
#define ARCH_ELF_MACHINE EM_AARCH64

/* Where the thread id lies, as an offset from pthread_self(). */
#define GLIBC_TID_OFFSET 0xd0
#define MUSL_TID_OFFSET 0x20

/* x19 to x29. */
#define CALLEE_SAVED_REGISTERS 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, CPU_FP
#define CALLEE_SAVED_COUNT 11
#define CALLEE_SAVED_FP 10 /* Its position among them. */
#define CALLEE_SAVED_MASK (BIT(CPU_FP + 1) - BIT(19))

/*
 * A call leaves the return address in the link register. A function that makes calls itself saves
 * that anywhere in its frame, just above the caller's frame pointer.
 */
#define HAS_LINK_REGISTER 1
#define RETURN_ADDRESS_COLUMN CPU_LR
#define RETURN_ADDRESS_BELOW_CFA 8 /* At least. */
#define RETURN_ADDRESS_ABOVE_FP 8

/* A signed return address has its signature in the bits above these. Code lies below 2^48. */
#define CODE_ADDRESS_MASK ((UINT64_C(1) << 48) - 1)

/* DW_CFA_AARCH64_negate_ra_state and its _with_pc form, which say where the address is signed. */
#define ARCH_IGNORES_CFI_OPCODE(opcode) ((opcode) == 0x2d || (opcode) == 0x2c)

/*
 * A signal handler returns to `mov x8, #__NR_rt_sigreturn; svc #0`, which has no unwind entry.
 * These rules stand for one. The stack pointer is then at the kernel's struct rt_sigframe, which
 * has x0 to x30, sp and pc from byte 312.
 */
#define SIGNAL_RETURN_CODE "\x68\x11\x80\xd2\x01\x00\x00\xd4"
#define SIGNAL_SLOT(n) DW_OP_breg31, ((312 + 8 * (n)) & 0x7f) | 0x80, (312 + 8 * (n)) >> 7
#define SIGNAL_RULE(reg, n) DW_CFA_expression, reg, 3, SIGNAL_SLOT(n)
#define SIGNAL_SAVED(n) SIGNAL_RULE(n, n)
#define SIGNAL_RETURN_RULES                                                                        \
    DW_CFA_def_cfa_expression, 4, SIGNAL_SLOT(31), DW_OP_deref, SIGNAL_RULE(CPU_PC, 32),           \
        SIGNAL_SAVED(19), SIGNAL_SAVED(20), SIGNAL_SAVED(21), SIGNAL_SAVED(22), SIGNAL_SAVED(23),  \
        SIGNAL_SAVED(24), SIGNAL_SAVED(25), SIGNAL_SAVED(26), SIGNAL_SAVED(27), SIGNAL_SAVED(28),  \
        SIGNAL_SAVED(29), SIGNAL_SAVED(30)

/* The registers to ask of a perf event, all but x18, and the order in which its sample has them. */
#define PERF_REGISTER_MASK ((UINT64_C(1) << 33) - 1 - BIT(18))
#define PERF_REGISTERS                                                                             \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, CALLEE_SAVED_REGISTERS, CPU_LR,  \
        CPU_SP, CPU_PC

/* The registers that hold the six arguments in /proc/PID/syscall. */
#define SYSCALL_ARGUMENT_REGISTERS 0, 1, 2, 3, 4, 5

/* The rows of blocked_syscall.c's table for what the C library uses in place of older calls. */
#define ARCH_SYSCALLS                                                                              \
    CALL(faccessat, PATH_AT), CALL(renameat, PATH_AT), CALL(unlinkat, PATH_AT),                    \
        CALL(mkdirat, PATH_AT)

#define CALL_BYTES_MAX 4
#define PLT_STUB_BYTES 8 /* Enough to recognise a stub. */

static inline uint32_t aarch64_instruction(const uint8_t *code)
{
    uint32_t instruction;
    memcpy(&instruction, code, sizeof(instruction));
    return instruction;
}

/*
 * Whether `code`, the bytes just before `return_address`, is a call. Sets `callee` to the address
 * that a direct call goes to, and otherwise to 0.
 */
static inline bool arch_decode_call(const uint8_t code[CALL_BYTES_MAX], uint64_t return_address,
                                    uint64_t *callee)
{
    uint32_t instruction = aarch64_instruction(code);
    bool is_bl = instruction >> 26 == 0x25;
    bool is_blr = (instruction & 0xfffffc1f) == 0xd63f0000;
    bool is_authenticated_blr = (instruction & 0xfefff800) == 0xd63f0800;
    int64_t distance = (int32_t)(instruction << 6) >> 4;
    *callee = is_bl ? return_address - 4 + (uint64_t)distance : 0;
    return return_address % 4 == 0 && (is_bl || is_blr || is_authenticated_blr);
}

/* A stub of the PLT, or a linker's stub for a far call, has `adrp x16` after an optional `bti`. */
static inline bool arch_is_plt_stub(const uint8_t code[PLT_STUB_BYTES])
{
    return (aarch64_instruction(code) & 0x9f00001f) == 0x90000010 ||
           (aarch64_instruction(code + 4) & 0x9f00001f) == 0x90000010;
}
