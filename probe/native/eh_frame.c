/* The formats are those of the Linux Standard Base, chapter "Exception Frames". */
#include "probe/native/eh_frame.h"

#include <dwarf.h>

#define FIRST_READ 256

/* Reads a pointer from a cursor whose first byte lies at `origin`. */
static uint64_t take_pointer(struct cursor *in, uint8_t encoding, uint64_t origin)
{
    uint64_t value = (encoding & 0x70) == DW_EH_PE_pcrel ? origin + in->at : 0;
    bool is_signed = encoding & DW_EH_PE_signed;
    unsigned format = encoding & 7;
    if (format == DW_EH_PE_uleb128)
        return value + cursor_leb(in, is_signed);
    if (format > DW_EH_PE_udata8) {
        in->failed = true;
        return 0;
    }
    size_t size = format == DW_EH_PE_absptr ? 8 : 1u << (format - 1);
    return value + (is_signed ? (uint64_t)cursor_int(in, size) : cursor_uint(in, size));
}

/* Reads a whole record, with its length field. */
static bool read_record(const struct elf_file *file, uint64_t address, struct buffer *out)
{
    buffer_truncate(out, 0);
    char *head = buffer_reserve(out, FIRST_READ);
    size_t got = elf_file_read_address(file, address, head, FIRST_READ);
    struct cursor in = cursor_over(head, got);
    size_t size = cursor_uint(&in, 4) + 4;
    if (size < 8 || size > EH_RECORD_MAX)
        return false;
    if (size > got && elf_file_read_address(file, address, buffer_reserve(out, size), size) != size)
        return false;
    buffer_commit(out, size);
    return true;
}

/* Fills in what the CIE says, and gives how its FDEs are laid out. */
static bool parse_cie(const struct buffer *cie, struct cfi_program *program, uint8_t *encoding,
                      bool *augmented)
{
    struct cursor in = cursor_over(cie->data, cie->size);
    bool is_cie = cursor_uint(&in, 8) >> 32 == 0;
    uint8_t version = cursor_u8(&in);
    const char *augmentation = cursor_string(&in);
    program->code_alignment = cursor_uleb(&in);
    program->data_alignment = cursor_sleb(&in);
    uint64_t return_register = version == 1 ? cursor_u8(&in) : cursor_uleb(&in);
    program->signal_frame = strchr(augmentation, 'S');
    *encoding = DW_EH_PE_absptr;
    *augmented = *augmentation == 'z';
    if (*augmented) {
        size_t size = cursor_uleb(&in);
        struct cursor data = cursor_over(cursor_take(&in, size), size);
        for (const char *letter = augmentation + 1; *letter; letter++) {
            if (*letter == 'R')
                *encoding = cursor_u8(&data);
            else if (*letter == 'P')
                take_pointer(&data, cursor_u8(&data), 0);
            else if (*letter == 'L')
                cursor_u8(&data);
        }
    }
    program->initial = in;
    return is_cie && !in.failed && return_register == RETURN_ADDRESS_COLUMN &&
           (*augmented || !*augmentation);
}

/* Parses the record in `frames->fde`, which lies at `address`. Fails if that is a CIE. */
static bool parse_fde(struct eh_frame *frames, const struct elf_file *file, uint64_t address,
                      struct cfi_program *program)
{
    struct cursor in = cursor_over(frames->fde.data, frames->fde.size);
    uint64_t distance = cursor_uint(&in, 8) >> 32, cie_address = address + 4 - distance;
    if (!distance)
        return false;
    if (cie_address != frames->cie_address) {
        frames->cie_address = cie_address;
        read_record(file, cie_address, &frames->cie);
    }
    uint8_t encoding;
    bool augmented;
    if (!parse_cie(&frames->cie, program, &encoding, &augmented))
        return false;
    program->start = take_pointer(&in, encoding, address);
    program->end = program->start + take_pointer(&in, encoding & 0x0f, 0);
    if (augmented)
        cursor_take(&in, cursor_uleb(&in));
    program->instructions = in;
    return !in.failed;
}

static bool load_from_header(struct eh_frame *frames, const struct elf_file *file)
{
    uint8_t header[32];
    frames->base = file->eh_frame_hdr;
    struct cursor in =
        cursor_over(header, elf_file_read_address(file, frames->base, header, sizeof(header)));
    uint8_t version = cursor_u8(&in), start_encoding = cursor_u8(&in);
    uint8_t count_encoding = cursor_u8(&in), table_encoding = cursor_u8(&in);
    take_pointer(&in, start_encoding, 0);
    uint64_t count = take_pointer(&in, count_encoding, 0);
    if (in.failed || version != 1 || table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
        count > EH_FUNCTIONS_MAX)
        return false;
    frames->table_address = frames->base + in.at;
    frames->table_count = count;
    frames->block_starts = xcalloc(count / EH_BLOCK_ENTRIES + 1, sizeof(int32_t));
    frames->table.items = xcalloc(EH_BLOCK_ENTRIES + 1, sizeof(struct eh_entry));
    return true;
}

static size_t read_entries(const struct eh_frame *frames, const struct elf_file *file, size_t block,
                           struct eh_entry *entries, size_t most)
{
    size_t first = block * EH_BLOCK_ENTRIES, size = sizeof(*entries);
    return elf_file_read_address(file, frames->table_address + first * size, entries,
                                 MIN(most, frames->table_count - first) * size) /
           size;
}

/* Reads the last block that starts at or below this function. */
static void load_block(struct eh_frame *frames, const struct elf_file *file, int64_t function)
{
    size_t low = 0, high = (frames->table_count + EH_BLOCK_ENTRIES - 1) / EH_BLOCK_ENTRIES;
    while (low + 1 < high) {
        size_t middle = (low + high) / 2;
        struct eh_entry first;
        if (!frames->block_starts[middle])
            frames->block_starts[middle] =
                read_entries(frames, file, middle, &first, 1) ? first.function : INT32_MAX;
        if (frames->block_starts[middle] <= function)
            low = middle;
        else
            high = middle;
    }
    frames->table.count =
        read_entries(frames, file, low, frames->table.items, EH_BLOCK_ENTRIES + 1);
}

static int compare_entries(const void *a, const void *b)
{
    return COMPARE(((const struct eh_entry *)a)->function, ((const struct eh_entry *)b)->function);
}

/* A static executable has no .eh_frame_hdr. */
static void load_by_scanning(struct eh_frame *frames, const struct elf_file *file)
{
    frames->base = file->eh_frame;
    uint64_t at = 0;
    for (size_t i = 0; i < EH_FUNCTIONS_MAX && at < file->eh_frame_size; i++) {
        struct cfi_program program;
        if (!read_record(file, frames->base + at, &frames->fde))
            break;
        if (parse_fde(frames, file, frames->base + at, &program))
            *ARRAY_PUSH(&frames->table) =
                (struct eh_entry){(int32_t)(program.start - frames->base), (int32_t)at};
        at += frames->fde.size;
    }
    ARRAY_SORT(&frames->table, compare_entries);
}

bool eh_frame_find(struct eh_frame *frames, const struct elf_file *file, uint64_t address,
                   struct cfi_program *program)
{
    if (!frames->loaded && !(file->eh_frame_hdr && load_from_header(frames, file)))
        load_by_scanning(frames, file);
    frames->loaded = true;
    if (frames->block_starts)
        load_block(frames, file, (int64_t)(address - frames->base));

    size_t low = ARRAY_UPPER_BOUND(&frames->table, function, (int64_t)(address - frames->base));
    uint64_t gap_start = address, gap_end = address + 1;
    uint64_t record = low ? frames->base + (uint64_t)frames->table.items[low - 1].record : 0;
    if (low && read_record(file, record, &frames->fde) &&
        parse_fde(frames, file, record, program) && address >= program->start) {
        if (address < program->end)
            return true;
        gap_start = program->end;
    }
    if (low < frames->table.count)
        gap_end = frames->base + (uint64_t)frames->table.items[low].function;
    *program = (struct cfi_program){.start = gap_start, .end = gap_end};
    return false;
}

void eh_frame_free(struct eh_frame *frames)
{
    free(frames->table.items);
    free(frames->block_starts);
    buffer_free(&frames->cie);
    buffer_free(&frames->fde);
    *frames = (struct eh_frame){0};
}
