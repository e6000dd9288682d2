#include "probe/native/elf_file.h"

#include "base/cursor.h"
#include "base/hash.h"
#include "base/memory.h"
#include "probe/arch/arch.h"
#include "probe/process/blocking_read.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SEARCHED_NAMES_MAX (16 * MIB)

enum file_call {
    FILE_READ,
    FILE_READ_AHEAD,
    FILE_CLOSE,
};

struct file_job {
    struct blocking_read job;
    enum file_call call;
    int fd;
    struct elf_extent extent;
    ssize_t got;
    char bytes[];
};

static void run_file_job(struct blocking_read *base)
{
    struct file_job *job = (struct file_job *)base;
    if (job->call == FILE_READ)
        job->got = pread(job->fd, job->bytes, job->extent.size, (off_t)job->extent.offset);
    else if (job->call == FILE_READ_AHEAD)
        posix_fadvise(job->fd, (off_t)job->extent.offset, (off_t)job->extent.size,
                      POSIX_FADV_WILLNEED);
    else
        close(job->fd);
}

static void discard_file_job(struct blocking_read *job)
{
    free(job);
}

/* In place of a pid, so that a blocked call holds up only the later reads of this file. */
static pid_t blocking_key(const struct elf_file *file, enum file_call call)
{
    return call == FILE_CLOSE ? INT32_MIN + file->fd : -1 - file->fd;
}

/* Returns how many bytes it read. */
static size_t call_file(const struct elf_file *file, enum file_call call, struct elf_extent extent,
                        void *to)
{
    struct file_job *job = xrealloc(NULL, 1, sizeof(*job) + (to ? extent.size : 0));
    *job = (struct file_job){
        {blocking_key(file, call), run_file_job, discard_file_job}, call, file->fd, extent, 0};
    if (!file->guard) {
        run_file_job(&job->job);
    } else if (!blocking_reader_run(file->guard->reader, &job->job)) {
        file->guard->missed = true;
        return 0;
    }
    size_t got = (size_t)MAX(job->got, 0);
    if (to)
        memcpy(to, job->bytes, got);
    free(job);
    return got;
}

bool elf_file_is_blocked(const struct elf_file *file)
{
    return file->guard && file->fd >= 0 &&
           blocking_reader_is_blocked(file->guard->reader, blocking_key(file, FILE_READ));
}

size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *to, size_t size)
{
    if (offset >= file->size)
        return 0;
    size = MIN(size, file->size - offset);
    if (file->content) {
        memcpy(to, file->content + offset, size);
        return size;
    }
    ssize_t got = preadv2(file->fd, &(struct iovec){to, size}, 1, (off_t)offset,
                          file->guard ? RWF_NOWAIT : 0);
    if (file->guard && got != (ssize_t)size)
        return call_file(file, FILE_READ, (struct elf_extent){offset, size}, to);
    return (size_t)MAX(got, 0);
}

/* The bytes from an address to the end of its segment. */
static struct elf_extent extent_at(const struct elf_file *file, uint64_t address)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const struct elf_segment *segment = &file->segments[i];
        uint64_t into = address - segment->address;
        if (into < segment->bytes.size)
            return (struct elf_extent){segment->bytes.offset + into, segment->bytes.size - into};
    }
    return (struct elf_extent){0};
}

size_t elf_file_read_address(const struct elf_file *file, uint64_t address, void *to, size_t size)
{
    struct elf_extent extent = extent_at(file, address);
    return extent.size ? elf_file_read(file, extent.offset, to, MIN(size, extent.size)) : 0;
}

static struct elf_extent extent_within(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    return (struct elf_extent){offset, offset < file->size ? MIN(size, file->size - offset) : 0};
}

static void read_build_id(struct elf_file *file, uint64_t offset, uint64_t length)
{
    uint8_t notes[1024];
    size_t size = elf_file_read(file, offset, notes, MIN(length, sizeof(notes)));
    for (struct cursor in = cursor_over(notes, size); cursor_left(&in);) {
        size_t name_size = cursor_uint(&in, 4), id_size = cursor_uint(&in, 4);
        uint64_t type = cursor_uint(&in, 4);
        const char *name = cursor_take(&in, (name_size + 3) & ~3ul);
        const uint8_t *id = cursor_take(&in, (id_size + 3) & ~3ul);
        if (!name || !id || type != NT_GNU_BUILD_ID || name_size != 4 ||
            memcmp(name, "GNU", 4) != 0)
            continue;
        for (size_t i = 0; i < MIN(id_size, sizeof(file->build_id) / 2); i++)
            snprintf(file->build_id + 2 * i, 3, "%02x", id[i]);
    }
}

/* The number of dynamic symbols: the end of the last chain of the GNU hash table. */
static uint64_t count_gnu_hashed(const struct elf_file *file, uint64_t table)
{
    uint32_t header[4], last = 0, word = 0;
    if (elf_file_read_address(file, table, header, sizeof(header)) != sizeof(header) ||
        header[0] > ELF_SYMBOLS_MAX)
        return 0;
    uint64_t buckets_at = table + sizeof(header) + 8ull * header[2], size = 4ull * header[0];
    uint32_t *buckets = xcalloc(header[0], sizeof(*buckets));
    elf_file_read_address(file, buckets_at, buckets, size);
    for (size_t i = 0; i < header[0]; i++)
        last = MAX(last, buckets[i]);
    free(buckets);
    for (int i = 0; i < 1024 && last >= header[1] && !(word & 1); i++)
        elf_file_read_address(file, buckets_at + size + 4ull * (last++ - header[1]), &word, 4);
    return last;
}

/* Finds the dynamic symbols of a file that has no section headers. */
static void read_dynamic(struct elf_file *file, const GElf_Phdr *header)
{
    Elf64_Dyn entries[256];
    size_t size = MIN(header->p_filesz, sizeof(entries));
    size_t count = elf_file_read(file, header->p_offset, entries, size) / sizeof(*entries);
    uint64_t values[DT_NUM] = {0}, symbols = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].d_tag > 0 && entries[i].d_tag < DT_NUM)
            values[entries[i].d_tag] = entries[i].d_un.d_val;
        else if (entries[i].d_tag == DT_GNU_HASH)
            symbols = count_gnu_hashed(file, entries[i].d_un.d_val);
    }
    if (!symbols && values[DT_HASH])
        elf_file_read_address(file, values[DT_HASH] + 4, &symbols, 4);
    file->dynsym.entries = extent_at(file, values[DT_SYMTAB]);
    file->dynsym.entries.size = MIN(file->dynsym.entries.size, symbols * sizeof(Elf64_Sym));
    file->dynsym.names = extent_at(file, values[DT_STRTAB]);
    file->dynsym.names.size = MIN(file->dynsym.names.size, values[DT_STRSZ]);
}

static void read_segments(struct elf_file *file, Elf *elf, size_t count)
{
    GElf_Phdr header, dynamic = {0};
    for (int i = 0; i < (int)count && gelf_getphdr(elf, i, &header); i++) {
        if (header.p_type == PT_LOAD && file->segment_count < ELF_SEGMENTS_MAX)
            file->segments[file->segment_count++] = (struct elf_segment){
                .bytes = extent_within(file, header.p_offset, header.p_filesz),
                .address = header.p_vaddr,
                .executable = header.p_flags & PF_X,
            };
        else if (header.p_type == PT_GNU_EH_FRAME)
            file->eh_frame_hdr = header.p_vaddr;
        else if (header.p_type == PT_NOTE)
            read_build_id(file, header.p_offset, header.p_filesz);
        else if (header.p_type == PT_DYNAMIC)
            dynamic = header;
    }
    if (dynamic.p_filesz && !file->dynsym.entries.size)
        read_dynamic(file, &dynamic);
}

static void read_sections(struct elf_file *file, Elf *elf)
{
    size_t names_index;
    GElf_Shdr names, header, linked;
    if (elf_getshdrstrndx(elf, &names_index) || !gelf_getshdr(elf_getscn(elf, names_index), &names))
        return;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header))
            return;
        if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM) {
            if (gelf_getshdr(elf_getscn(elf, header.sh_link), &linked))
                *(header.sh_type == SHT_SYMTAB ? &file->symtab : &file->dynsym) =
                    (struct elf_symbols){extent_within(file, header.sh_offset, header.sh_size),
                                         extent_within(file, linked.sh_offset, linked.sh_size)};
            continue;
        }
        char name[16] = "";
        elf_file_read(file, names.sh_offset + header.sh_name, name, sizeof(name) - 1);
        if (strcmp(name, ".eh_frame") == 0) {
            file->eh_frame = header.sh_addr;
            file->eh_frame_size = header.sh_size;
        } else if (strcmp(name, ".data") == 0) {
            file->data = header.sh_addr;
        } else if (strcmp(name, ".AsyncioDebug") == 0) {
            file->asyncio_debug = header.sh_addr;
        } else if (header.sh_type == SHT_NOTE) {
            read_build_id(file, header.sh_offset, header.sh_size);
        } else if (strcmp(name, ".gnu_debuglink") == 0) {
            elf_file_read(file, header.sh_offset, file->debug_link, sizeof(file->debug_link) - 1);
            elf_file_read(file, header.sh_offset + header.sh_size - 4, &file->debug_crc, 4);
        }
    }
}

__attribute__((constructor)) static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

/* Checks what libelf would allocate memory for, before it does. */
static const char *check_header(const struct elf_file *file, Elf64_Ehdr *header)
{
    if (elf_file_read(file, 0, header, sizeof(*header)) != sizeof(*header) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return "it has no ELF header";
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != ARCH_ELF_MACHINE ||
        header->e_ident[EI_DATA] != ELFDATA2LSB)
        return "it is not for " ARCH_NAME;
    Elf64_Shdr first = {0};
    if (!header->e_shnum && header->e_shoff)
        elf_file_read(file, header->e_shoff, &first, sizeof(first));
    return first.sh_size > ELF_SECTIONS_MAX ? "it has too many sections" : NULL;
}

int elf_file_open(struct elf_file *file, int fd, const char *name, struct error *err)
{
    struct stat status = {0};
    fstat(fd, &status);
    const uint64_t identity[] = {status.st_dev, status.st_ino, (uint64_t)status.st_mtim.tv_sec,
                                 (uint64_t)status.st_mtim.tv_nsec};
    *file = (struct elf_file){.fd = fd,
                              .size = (uint64_t)status.st_size,
                              .identity = hash_bytes(0, identity, sizeof(identity))};

    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* Most reads are of a few bytes. */
    Elf64_Ehdr header;
    const char *problem = check_header(file, &header);
    if (!problem) {
        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        file->entry = header.e_entry;
        if (elf) {
            read_sections(file, elf);
            read_segments(file, elf, header.e_phnum);
        }
        if (!file->segment_count)
            problem = elf ? "it has no segment to load" : elf_errmsg(-1);
        elf_end(elf);
    }
    return problem ? elf_file_reject(file, name, problem, err) : 0;
}

int elf_file_reject(struct elf_file *file, const char *name, const char *problem, struct error *err)
{
    elf_file_close(file);
    fail_because(err, -ENOEXEC, "%s is not a valid ELF file: %s", name, problem);
    error_advise(err, "Its frames have no names. Reinstall the file, and restart the job.");
    return -ENOEXEC;
}

void elf_file_close(struct elf_file *file)
{
    if (file->fd >= 0)
        call_file(file, FILE_CLOSE, (struct elf_extent){0}, NULL);
    *file = (struct elf_file){.fd = -1};
}

bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const struct elf_segment *segment = &file->segments[i];
        if (segment->executable && offset >= (segment->bytes.offset & -(uint64_t)getpagesize()) &&
            offset < segment->bytes.offset + segment->bytes.size) {
            *bias = start - offset - (segment->address - segment->bytes.offset);
            return true;
        }
    }
    return false;
}

int elf_file_each_symbol(const struct elf_file *file, const struct elf_symbols *table,
                         elf_symbol_visitor *visit, void *context)
{
    Elf64_Sym chunk[2048] = {0};
    size_t count = table->entries.size / sizeof(*chunk);
    if (count > ELF_SYMBOLS_MAX)
        return -EFBIG;
    call_file(file, FILE_READ_AHEAD, table->entries, NULL);
    for (size_t done = 0; done < count;) {
        size_t step = MIN(count - done, LENGTH(chunk)), size = step * sizeof(*chunk);
        if (elf_file_read(file, table->entries.offset + done * sizeof(*chunk), chunk, size) != size)
            return -EIO;
        for (size_t i = 0; i < step; i++)
            if (chunk[i].st_shndx != SHN_UNDEF && chunk[i].st_name < table->names.size)
                visit(context, &chunk[i], (uint32_t)(done + i));
        done += step;
    }
    return 0;
}

struct search {
    const char *table;
    const char *const *names;
    uint64_t *addresses;
    size_t count;
};

static void match_symbol(void *context, const Elf64_Sym *symbol, uint32_t number)
{
    (void)number;
    const struct search *search = context;
    for (size_t i = 0; i < search->count; i++)
        if (strcmp(search->table + symbol->st_name, search->names[i]) == 0)
            search->addresses[i] = symbol->st_value;
}

void elf_file_find_symbols(const struct elf_file *file, const struct elf_symbols *table,
                           const char *const *names, uint64_t *addresses, size_t count)
{
    if (table->names.size > SEARCHED_NAMES_MAX)
        return;
    CLEANUP_FREE char *text = xcalloc(table->names.size + 1, 1);
    elf_file_read(file, table->names.offset, text, table->names.size);
    struct search search = {.table = text, .names = names, .count = count};
    search.addresses = addresses;
    elf_file_each_symbol(file, table, match_symbol, &search);
}
