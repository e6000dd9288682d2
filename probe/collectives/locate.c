#include "probe/collectives/locate.h"

#include "base/hash.h"
#include "base/text.h"
#include "probe/process/maps.h"
#include "probe/process/remote.h"

#include <errno.h>
#include <pthread.h>

#define LIBRARIES_CACHED 16
#define NAME_SIZE 128
#define SYMBOL_PREFIX "_ZZN4c10d" /* A static variable of a function in c10d. */

/* In libstdc++: a std::unordered_map's first node, and a node's value after its link and key. */
#define MAP_FIRST_NODE 16
#define NODE_VALUE 40

enum root {
    ROOT_EVENT,
    ROOT_CUDA,
    ROOT_EARLY,
    ROOT_REGISTRY,
    ROOTS
};

static const struct {
    const char *name;
    enum root root;
} symbols[] = {
    {"14FlightRecorderIN3c105EventEE3getEvE8instance", ROOT_EVENT},
    {"14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance", ROOT_CUDA},
    {"14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance", ROOT_CUDA},
    {"14FlightRecorder3getEvE8instance", ROOT_EARLY},
    {"15NCCLTraceBuffer3getEvE8instance", ROOT_EARLY},
    {"17getFlightRecorderERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEE8registry",
     ROOT_REGISTRY},
};

struct torch_library {
    uint64_t key;
    uint64_t addresses[ROOTS]; /* In the file. */
};

struct root_search {
    ARRAY(struct root_name {
        uint64_t offset;
        enum root root;
    })
    names;
    struct torch_library *library;
};

/* The names take tens of megabytes, so they are searched a piece at a time. */
static void find_names(const struct elf_file *file, struct root_search *search)
{
    const struct elf_extent *names = &file->symtab.names;
    const size_t step = 256 * KIB, prefix = strlen(SYMBOL_PREFIX);
    CLEANUP_FREE char *text = xcalloc(step + NAME_SIZE + 1, 1);
    for (uint64_t done = 0; done < names->size; done += step) {
        size_t size = elf_file_read(file, names->offset + done, text,
                                    MIN(step + NAME_SIZE, names->size - done));
        text[size] = '\0';
        for (const char *at = text;
             (at = memmem(at, size - (size_t)(at - text), SYMBOL_PREFIX, prefix)); at++)
            for (size_t i = 0; i < LENGTH(symbols) && search->names.count < NAME_SIZE; i++)
                if (!strcmp(at + prefix, symbols[i].name))
                    *ARRAY_PUSH(&search->names) =
                        (struct root_name){done + (size_t)(at - text), symbols[i].root};
    }
}

static void match_symbol(void *context, const Elf64_Sym *symbol, uint32_t number)
{
    (void)number;
    struct root_search *search = context;
    ARRAY_EACH (name, &search->names)
        if (symbol->st_name == name->offset && ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT)
            search->library->addresses[name->root] = symbol->st_value;
}

/* The ranks of a host share their libraries. A read that was left behind may still get here. */
static struct torch_library search_once(const struct mapping *mapping, const struct elf_file *file)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct torch_library cache[LIBRARIES_CACHED];
    static size_t stored;
    struct torch_library library = {
        .key = hash_text(hash_pair(hash_pair(mapping->device, mapping->inode), file->size),
                         file->build_id)};
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < LIBRARIES_CACHED && !found; i++)
        if ((found = cache[i].key == library.key))
            library = cache[i];
    pthread_mutex_unlock(&lock);
    if (found)
        return library;

    struct root_search search = {.library = &library};
    find_names(file, &search);
    if (search.names.count)
        elf_file_each_symbol(file, &file->symtab, match_symbol, &search);
    free(search.names.items);
    pthread_mutex_lock(&lock);
    cache[stored++ % LIBRARIES_CACHED] = library;
    pthread_mutex_unlock(&lock);
    return library;
}

static bool is_library(const struct mapping *mapping, const char *name)
{
    return mapping->inode && text_starts_with(basename(mapping->path), name);
}

/* Returns whether the library has a symbol table. */
static bool add_roots(pid_t pid, const struct mapping *mapping, bool is_cpu,
                      struct recorder_roots *roots)
{
    struct elf_file file;
    uint64_t bias;
    if (mapping_open(pid, mapping, &file, &bias, NULL) < 0)
        return false;
    const struct torch_library library = search_once(mapping, &file);
    const uint64_t *found = library.addresses;
    bool has_symbols = file.symtab.entries.size;
    elf_file_close(&file);
    /* Other libraries may have an empty copy of libtorch_cpu's ring. */
    uint64_t pointer = is_cpu ? found[ROOT_EVENT] : found[ROOT_CUDA] ?: found[ROOT_EARLY];
    if (pointer)
        roots->pointers[!is_cpu] = pointer + bias;
    if (is_cpu && found[ROOT_REGISTRY])
        roots->registry = found[ROOT_REGISTRY] + bias;
    roots->nccl_only |= found[ROOT_EARLY] != 0;
    return has_symbols;
}

int recorder_find_roots(pid_t pid, struct recorder_roots *roots)
{
    *roots = (struct recorder_roots){0};
    CLEANUP(maps_free) struct maps maps = {0};
    bool loaded = false, has_symbols = true;
    int rc = maps_read(pid, &maps);
    if (rc < 0)
        return rc;
    ARRAY_EACH (mapping, &maps.mappings)
        loaded |= is_library(mapping, "libtorch_python.so");
    if (!loaded)
        return -ENOENT;
    ARRAY_EACH (mapping, &maps.mappings) {
        bool is_cpu = is_library(mapping, "libtorch_cpu.so");
        if (is_cpu || is_library(mapping, "libtorch_cuda.so") ||
            is_library(mapping, "libtorch_hip.so"))
            has_symbols &= add_roots(pid, mapping, is_cpu, roots);
    }
    return has_symbols && (roots->pointers[0] || roots->pointers[1]) ? 0 : -ENOTSUP;
}

static void add_ring(uint64_t address, uint64_t addresses[RINGS_MAX], size_t *count)
{
    for (size_t i = 0; i < *count; i++)
        if (addresses[i] == address)
            return;
    if (address && *count < RINGS_MAX)
        addresses[(*count)++] = address;
}

size_t recorder_list_rings(pid_t pid, const struct recorder_roots *roots,
                           uint64_t addresses[RINGS_MAX])
{
    struct remote in = {.pid = pid};
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(roots->pointers); i++)
        if (roots->pointers[i])
            add_ring(remote_u64(&in, roots->pointers[i]), addresses, &count);
    uint64_t node = roots->registry ? remote_u64(&in, roots->registry + MAP_FIRST_NODE) : 0;
    for (size_t i = 0; node && i < RINGS_MAX; i++, node = remote_u64(&in, node))
        add_ring(remote_u64(&in, node + NODE_VALUE), addresses, &count);
    return count;
}
