/*
 * An ELF file of a target, which may be corrupt or change at any time. libelf reads its headers.
 * The rest is read on demand and never mapped, so it costs no memory and cannot raise SIGBUS.
 */
#pragma once

#include "base/error.h"

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ELF_SEGMENTS_MAX 32
#define ELF_SECTIONS_MAX 65536
#define ELF_SYMBOLS_MAX (8u << 20)

/* Bytes of the file, known to lie within it. */
struct elf_extent {
    uint64_t offset, size;
};

struct elf_symbols {
    struct elf_extent entries, names;
};

struct elf_segment {
    struct elf_extent bytes;
    uint64_t address;
    bool executable;
};

/*
 * For a file that the sampler's own thread reads, and which may lie on a file server that has hung.
 * A read of bytes that are not cached runs on the reader's helper, and gives nothing if it blocks.
 */
struct elf_guard {
    struct blocking_reader *reader;
    bool missed; /* A read has given nothing for that reason. */
};

struct elf_file {
    int fd;
    struct elf_guard *guard; /* Or NULL. */
    const char *content;     /* If set, reads come from here and not from `fd`. */
    uint64_t size;
    uint64_t identity; /* A hash of its device, inode and time of modification. */
    uint64_t entry;
    struct elf_segment segments[ELF_SEGMENTS_MAX];
    size_t segment_count;
    struct elf_symbols symtab, dynsym;
    uint64_t eh_frame_hdr;            /* Addresses, or 0. */
    uint64_t eh_frame, eh_frame_size; /* Known only with section headers. */
    uint64_t asyncio_debug;           /* The address of CPython's .AsyncioDebug, or 0. */
    uint64_t data;                    /* The address of .data, which .bss follows, or 0. */
    char build_id[65];                /* In hex. */
    char debug_link[128];             /* The name of a separate debug file, and its CRC-32. */
    uint32_t debug_crc;
};

/* Takes `fd`, also on failure. `name` is for the message. */
int elf_file_open(struct elf_file *file, int fd, const char *name, struct error *err);
void elf_file_close(struct elf_file *file);

/* Closes a file that is of no use, reports the problem and returns -ENOEXEC. */
int elf_file_reject(struct elf_file *file, const char *name, const char *problem,
                    struct error *err);

/* Each returns how many of the bytes it could read. */
size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *to, size_t size);
size_t elf_file_read_address(const struct elf_file *file, uint64_t address, void *to, size_t size);

/* Whether a guarded read of it is blocked at this moment. */
bool elf_file_is_blocked(const struct elf_file *file);

/* What to subtract from run-time addresses, given where code at a file offset is mapped. */
bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias);

typedef void elf_symbol_visitor(void *context, const Elf64_Sym *symbol, uint32_t number);

/* Calls `visit` for each symbol that the table defines. Returns 0 or -errno. */
int elf_file_each_symbol(const struct elf_file *file, const struct elf_symbols *table,
                         elf_symbol_visitor *visit, void *context);

/* Sets the address of each name that the table defines, and leaves the others alone. */
void elf_file_find_symbols(const struct elf_file *file, const struct elf_symbols *table,
                           const char *const *names, uint64_t *addresses, size_t count);
