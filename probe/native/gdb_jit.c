/* The structures are those of GDB's manual, chapter "JIT Compilation Interface". */
#include "probe/native/gdb_jit.h"

#include "probe/native/demangle.h"

#define DESCRIPTOR_NAME "__jit_debug_descriptor"

struct gdb_descriptor {
    uint32_t version, action;
    uint64_t relevant_entry, first_entry;
};

struct gdb_entry {
    uint64_t next, previous, object, object_size;
};

struct descriptor_search {
    const struct elf_file *file;
    const struct elf_symbols *table;
    uint64_t address;
};

/* A library can have 70 MB of names, so only those of variables of the right size are read. */
static void match_descriptor(void *context, const Elf64_Sym *symbol, uint32_t number)
{
    (void)number;
    struct descriptor_search *search = context;
    char name[sizeof(DESCRIPTOR_NAME)];
    if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
        symbol->st_size == sizeof(struct gdb_descriptor) &&
        symbol->st_value >= search->file->data &&
        elf_file_read(search->file, search->table->names.offset + symbol->st_name, name,
                      sizeof(name)) == sizeof(name) &&
        !memcmp(name, DESCRIPTOR_NAME, sizeof(name)))
        search->address = symbol->st_value;
}

uint64_t gdb_jit_find_descriptor(const struct elf_file *file)
{
    struct descriptor_search search = {
        file, file->symtab.entries.size ? &file->symtab : &file->dynsym, 0};
    elf_file_each_symbol(file, search.table, match_descriptor, &search);
    return search.address;
}

/* The buffers serve one object after another. */
struct object_reader {
    struct remote in;
    struct gdb_entry entry;
    struct jit_symbols *table;
    size_t budget;
    struct buffer sections, section_names, symbols, names, eh_frame;
};

/* Replaces `out` with bytes of the process, or with nothing. */
static void read_memory(struct object_reader *reader, uint64_t address, uint64_t size,
                        struct buffer *out)
{
    buffer_truncate(out, 0);
    if (size > MIN(reader->budget, JIT_BYTES_MAX)) {
        reader->table->cut = true;
        return;
    }
    reader->budget -= size;
    struct remote in = reader->in;
    if (size && remote_take(&in, address, buffer_reserve(out, size), size))
        buffer_commit(out, size);
    else
        buffer_truncate(out, 0);
}

static void read_part(struct object_reader *reader, uint64_t offset, uint64_t size,
                      struct buffer *out)
{
    uint64_t whole = reader->entry.object_size;
    read_memory(reader, reader->entry.object + offset,
                offset <= whole && size <= whole - offset ? size : 0, out);
}

/* A section that the object lacks is all zeros. */
static Elf64_Shdr section_at(const struct object_reader *reader, size_t index)
{
    Elf64_Shdr section = {0};
    if (index < reader->sections.size / sizeof(section))
        memcpy(&section, reader->sections.data + index * sizeof(section), sizeof(section));
    return section;
}

static struct span name_at(const struct buffer *names, size_t offset)
{
    if (offset >= names->size)
        return (struct span){"", 0};
    const char *name = names->data + offset;
    return (struct span){name, strnlen(name, MIN(names->size - offset, SYMBOL_NAME_MAX))};
}

/* The object's own .eh_frame is not relocated, so this takes the one that was loaded. */
static uint32_t add_unwind_table(struct object_reader *reader, const Elf64_Ehdr *header)
{
    Elf64_Shdr names = section_at(reader, header->e_shstrndx);
    read_part(reader, names.sh_offset, names.sh_size, &reader->section_names);
    for (size_t i = 0; i < header->e_shnum; i++) {
        Elf64_Shdr section = section_at(reader, i);
        if (section.sh_addr &&
            !strcmp(name_at(&reader->section_names, section.sh_name).data, ".eh_frame")) {
            read_memory(reader, section.sh_addr, section.sh_size, &reader->eh_frame);
            return jit_symbols_add_unwind_table(reader->table, section.sh_addr,
                                                span_of(&reader->eh_frame));
        }
    }
    return 0;
}

static void add_functions(struct object_reader *reader, const Elf64_Ehdr *header,
                          const Elf64_Shdr *symtab)
{
    uint32_t unwind = add_unwind_table(reader, header);
    Elf64_Shdr names = section_at(reader, symtab->sh_link);
    read_part(reader, symtab->sh_offset, symtab->sh_size, &reader->symbols);
    read_part(reader, names.sh_offset, names.sh_size, &reader->names);
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof(symbol) <= reader->symbols.size; at += sizeof(symbol)) {
        memcpy(&symbol, reader->symbols.data + at, sizeof(symbol));
        /* A relocatable object's symbols count from their sections, whose addresses are set. */
        uint64_t base = header->e_type == ET_REL ? section_at(reader, symbol.st_shndx).sh_addr : 0;
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
            jit_symbols_add(reader->table, base + symbol.st_value, symbol.st_size,
                            name_at(&reader->names, symbol.st_name), unwind);
    }
}

static void add_object(struct object_reader *reader)
{
    struct remote in = reader->in;
    Elf64_Ehdr header;
    if (!remote_take(&in, reader->entry.object, &header, sizeof(header)) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != ARCH_ELF_MACHINE ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return;
    read_part(reader, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), &reader->sections);
    for (size_t i = 0; i < reader->sections.size / sizeof(Elf64_Shdr); i++) {
        Elf64_Shdr section = section_at(reader, i);
        if (section.sh_type == SHT_SYMTAB) {
            add_functions(reader, &header, &section);
            return;
        }
    }
}

int gdb_jit_read(struct remote in, uint64_t descriptor, struct jit_symbols *table)
{
    struct gdb_descriptor head;
    if (!remote_take(&in, descriptor, &head, sizeof(head)))
        return in.error;
    struct object_reader reader = {.in = in, .table = table, .budget = GDB_JIT_READ_MAX};
    CLEANUP(index_free) struct index seen = {0};
    uint64_t next = head.version == 1 ? head.first_entry : 0;
    while (next && !index_get(&seen, next) &&
           remote_take(&in, next, &reader.entry, sizeof(reader.entry))) {
        if (seen.count == GDB_JIT_OBJECTS_MAX) {
            table->cut = true;
            break;
        }
        index_set(&seen, next, 1);
        add_object(&reader);
        next = reader.entry.next;
    }
    buffer_free(&reader.sections);
    buffer_free(&reader.section_names);
    buffer_free(&reader.symbols);
    buffer_free(&reader.names);
    buffer_free(&reader.eh_frame);
    return 0;
}
