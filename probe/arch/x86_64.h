/*
 * x86-64's calling convention, call instructions and kernel interfaces. Signal frames need nothing
 * here, since libc describes its signal trampoline in .eh_frame.
 */
#pragma once

#include "base/cursor.h"
#include "base/memory.h"
#include "bpf/arch/x86_64.h"

#include <asm/perf_regs.h>
#include <elf.h>

#define ARCH_NAME "x86-64"
#define ARCH_ELF_MACHINE EM_X86_64

/* Where the thread id lies, as an offset from pthread_self(). */
#define GLIBC_TID_OFFSET 0x2d0
#define MUSL_TID_OFFSET 0x30

#define CALLEE_SAVED_REGISTERS CPU_RBX, CPU_FP, CPU_R12, CPU_R13, CPU_R14, CPU_R15
#define CALLEE_SAVED_COUNT 6
#define CALLEE_SAVED_FP 1 /* Its position among them. */
#define CALLEE_SAVED_MASK                                                                          \
    (BIT(CPU_RBX) | BIT(CPU_FP) | BIT(CPU_R12) | BIT(CPU_R13) | BIT(CPU_R14) | BIT(CPU_R15))

/* Where a function's return address is: its DWARF column, and its place in bytes on the stack. */
#define HAS_LINK_REGISTER 0
#define RETURN_ADDRESS_COLUMN CPU_PC
#define RETURN_ADDRESS_BELOW_CFA 8
#define RETURN_ADDRESS_ABOVE_FP 8 /* A frame pointer points at the caller's saved one. */

#define CODE_ADDRESS_MASK UINT64_MAX /* Return addresses are not signed. */
#define ARCH_IGNORES_CFI_OPCODE(opcode) false

/* The registers to ask of a perf event, and the order in which its sample holds them. */
#define PERF_REGISTER_MASK (BIT(PERF_REG_X86_IP + 1) - 1 + (BIT(8) - 1) * BIT(PERF_REG_X86_R8))
#define PERF_REGISTERS                                                                             \
    CPU_RAX, CPU_RBX, CPU_RCX, CPU_RDX, CPU_RSI, CPU_RDI, CPU_FP, CPU_SP, CPU_PC, CPU_R8, CPU_R9,  \
        CPU_R10, CPU_R11, CPU_R12, CPU_R13, CPU_R14, CPU_R15

/* The registers that hold the six arguments in /proc/PID/syscall. */
#define SYSCALL_ARGUMENT_REGISTERS CPU_RDI, CPU_RSI, CPU_RDX, CPU_R10, CPU_R8, CPU_R9

/* The rows of blocked_syscall.c's table for the system calls that newer architectures lack. */
#define ARCH_SYSCALLS                                                                              \
    CALL(open, PATH), CALL(stat, PATH), CALL(lstat, PATH), CALL(access, PATH), CALL(rename, PATH), \
        CALL(unlink, PATH), CALL(mkdir, PATH), CALL(poll, POLLED), CALL(select, NONE),             \
        CALL(epoll_wait, NONE), CALL(pause, NONE)

#define CALL_BYTES_MAX 7 /* Of a call instruction, without its prefixes. */
#define PLT_STUB_BYTES 8 /* Enough to recognise a stub. */

/* The length of `call r/m64`, opcode FF /2, or 0 if the `size` bytes start with something else. */
static inline size_t x86_indirect_call_length(const uint8_t *code, size_t size)
{
    unsigned mode = code[1] >> 6, base = code[1] & 7;
    if (code[0] != 0xff || (code[1] >> 3 & 7) != 2)
        return 0;
    if (mode == 3)
        return 2;
    bool has_index = base == 4;
    bool absolute = mode == 0 && (has_index && size > 2 ? code[2] & 7 : base) == 5;
    return 2 + has_index + (mode == 1 ? 1 : mode == 2 || absolute ? 4 : 0);
}

/*
 * Whether `code`, the bytes just before `return_address`, ends in a call. Sets `callee` to the
 * address that a direct call goes to, and otherwise to 0.
 */
static inline bool arch_decode_call(const uint8_t code[CALL_BYTES_MAX], uint64_t return_address,
                                    uint64_t *callee)
{
    const uint8_t *end = code + CALL_BYTES_MAX;
    struct cursor displacement = cursor_over(end - 4, 4);
    bool found = end[-5] == 0xe8;
    *callee = found ? return_address + (uint64_t)cursor_int(&displacement, 4) : 0;
    for (size_t length = 2; !found && length <= CALL_BYTES_MAX; length++)
        found = x86_indirect_call_length(end - length, length) == length;
    return found;
}

/* A stub of the PLT is an indirect jump, after an optional `endbr64` and `bnd`. */
static inline bool arch_is_plt_stub(const uint8_t code[PLT_STUB_BYTES])
{
    return memmem(code, PLT_STUB_BYTES, "\xff\x25", 2) != NULL;
}
