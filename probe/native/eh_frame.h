/* Finds the unwind program for an address in a file's .eh_frame. */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"
#include "probe/native/cfi.h"
#include "probe/native/elf_file.h"

#define EH_FUNCTIONS_MAX (4u << 20)
#define EH_RECORD_MAX MIB
#define EH_BLOCK_ENTRIES 128

/* As in .eh_frame_hdr: addresses relative to `base`. */
struct eh_entry {
    int32_t function, record;
};

/* It starts zeroed. The table of .eh_frame_hdr stays in the file, and is read a block at a time. */
struct eh_frame {
    bool loaded;
    uint64_t base;
    uint64_t table_address, table_count;
    int32_t *block_starts; /* Each block's first function, or 0 until a search has read it. */
    ARRAY(struct eh_entry) table; /* A block and the next entry; without a header, all entries. */
    uint64_t cie_address;         /* Of the record in `cie`. */
    struct buffer cie, fde;
};

/*
 * The program points into `frames`, and lasts until the next call. If there is none, its start and
 * end are those of a gap around the address that has none either.
 */
bool eh_frame_find(struct eh_frame *frames, const struct elf_file *file, uint64_t address,
                   struct cfi_program *program);
void eh_frame_free(struct eh_frame *frames);
