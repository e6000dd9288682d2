#include "probe/native/symtab.h"

#include "probe/native/demangle.h"

#include <string.h>

#define ALIASES_MAX 12
#define RADIX_BITS 11

static void add_function(void *context, const Elf64_Sym *symbol, uint32_t number)
{
    struct symtab *table = context;
    int type = ELF64_ST_TYPE(symbol->st_info);
    uint64_t start = symbol->st_value - table->base;
    bool is_code = type == STT_FUNC || type == STT_GNU_IFUNC ||
                   (type == STT_NOTYPE && ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL);
    if (is_code && symbol->st_name && start <= UINT32_MAX)
        *ARRAY_PUSH(&table->symbols) = (struct function_symbol){(uint32_t)start, number};
}

/* A radix sort: libtorch has 300,000 functions, and samples queue up while this runs. */
static void sort_by_start(struct symtab *table)
{
    size_t count = table->symbols.count;
    struct function_symbol *from = table->symbols.items, *to = xcalloc(count, sizeof(*to));
    for (unsigned shift = 0; shift < 32; shift += RADIX_BITS) {
        uint32_t places[BIT(RADIX_BITS) + 1] = {0}, mask = BIT(RADIX_BITS) - 1;
        for (size_t i = 0; i < count; i++)
            places[(from[i].start >> shift & mask) + 1]++;
        for (size_t digit = 0; digit < mask; digit++)
            places[digit + 1] += places[digit];
        for (size_t i = 0; i < count; i++)
            to[places[from[i].start >> shift & mask]++] = from[i];
        struct function_symbol *sorted = to;
        to = from;
        from = sorted;
    }
    free(to);
    table->symbols.items = from;
    table->symbols.capacity = count;
}

void symtab_load(struct symtab *table, const struct elf_file *file)
{
    *table = (struct symtab){
        .file = file,
        .source = file->symtab.entries.size ? &file->symtab : &file->dynsym,
        .base = file->segments[0].address,
    };
    elf_file_each_symbol(file, table->source, add_function, table);
    if (table->symbols.count)
        sort_by_start(table);
}

/* Zeroed if it cannot be read. */
static Elf64_Sym read_entry(const struct symtab *table, const struct function_symbol *symbol)
{
    Elf64_Sym entry;
    uint64_t offset = table->source->entries.offset + symbol->number * sizeof(entry);
    return elf_file_read(table->file, offset, &entry, sizeof(entry)) == sizeof(entry)
               ? entry
               : (Elf64_Sym){0};
}

const struct function_symbol *symtab_find(const struct symtab *table, uint64_t address,
                                          uint64_t function_start, struct address_range *range)
{
    size_t low = ARRAY_UPPER_BOUND(&table->symbols, start, address - table->base);
    if (low)
        range->start = MAX(range->start, table->base + table->symbols.items[low - 1].start);
    if (low < table->symbols.count)
        range->end = MIN(range->end, table->base + table->symbols.items[low].start);
    /* Labels and aliases of no size can lie between a function's start and the address. */
    const struct function_symbol *unsized = NULL;
    for (size_t back = 1; back <= MIN(low, ALIASES_MAX); back++) {
        const struct function_symbol *symbol = &table->symbols.items[low - back];
        uint64_t size = MIN(read_entry(table, symbol).st_size, UINT32_MAX);
        uint64_t end = table->base + symbol->start + size;
        if (address < end) {
            range->end = MIN(range->end, end);
            return symbol;
        }
        range->start = MAX(range->start, end);
        if (!unsized && !size && table->base + symbol->start == function_start)
            unsized = symbol;
    }
    return unsized;
}

/* Lower is better: `read` beats `__libc_read`, and that beats `__GI___libc_read`. */
static size_t alias_order(const char *name)
{
    return strspn(name, "_") * SYMBOL_NAME_MAX + strlen(name);
}

static void read_name(const struct symtab *table, const struct function_symbol *symbol, char *name)
{
    uint64_t offset = table->source->names.offset + read_entry(table, symbol).st_name;
    size_t size = elf_file_read(table->file, offset, name, 256);
    if (!memchr(name, '\0', size))
        size = elf_file_read(table->file, offset, name, SYMBOL_NAME_MAX);
    name[size] = '\0';
}

void symtab_name(const struct symtab *table, const struct function_symbol *symbol,
                 struct buffer *out)
{
    char best[SYMBOL_NAME_MAX + 1], name[SYMBOL_NAME_MAX + 1];
    read_name(table, symbol, best);
    size_t before = (size_t)(symbol - table->symbols.items);
    for (size_t back = 1; back <= MIN(before, ALIASES_MAX); back++) {
        if ((symbol - back)->start != symbol->start)
            break;
        read_name(table, symbol - back, name);
        if (*name && alias_order(name) < alias_order(best))
            memcpy(best, name, strlen(name) + 1);
    }
    demangle(best, out);
}

void symtab_free(struct symtab *table)
{
    free(table->symbols.items);
    *table = (struct symtab){0};
}
