/* A file's functions by address. Sizes and names stay in the file until they are asked for. */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"
#include "probe/native/cfi.h"
#include "probe/native/elf_file.h"

struct function_symbol {
    uint32_t start;  /* Relative to the table's base. */
    uint32_t number; /* In the file's table. */
};

/* It starts zeroed. */
struct symtab {
    const struct elf_file *file;
    const struct elf_symbols *source;
    uint64_t base;
    ARRAY(struct function_symbol) symbols;
};

/* Indexes the full symbol table, or else the dynamic one. The file must outlive the index. */
void symtab_load(struct symtab *table, const struct elf_file *file);

/*
 * The function that covers `address`, or NULL. One of unknown size covers nothing but the code
 * from its own start, which the caller gives as `function_start` if it knows it. `range` is
 * narrowed to addresses that have the same answer.
 */
const struct function_symbol *symtab_find(const struct symtab *table, uint64_t address,
                                          uint64_t function_start, struct address_range *range);

/* Appends the demangled name; among aliases, the one that programs call. */
void symtab_name(const struct symtab *table, const struct function_symbol *symbol,
                 struct buffer *out);
void symtab_free(struct symtab *table);
