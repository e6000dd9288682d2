#include "probe/native/kallsyms.h"

#include "base/hash.h"
#include "base/text.h"
#include "probe/native/demangle.h"

#include <stdio.h>

#define KERNEL_CODE 0xffffffff80000000ull
#define FUNCTION_BYTES_MAX (64 * KIB) /* Further from a symbol lies code that was loaded later. */

static int compare_symbols(const void *a, const void *b)
{
    const struct kernel_symbol *left = a, *right = b;
    return left->address != right->address ? COMPARE(left->address, right->address)
                                           : COMPARE(left->name, right->name);
}

void kallsyms_load(struct kallsyms *kallsyms)
{
    FILE *file = fopen("/proc/kallsyms", "re");
    if (!file)
        return;
    for (char line[1024]; fgets(line, sizeof(line), file);) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16);
        if (address < KERNEL_CODE || strlen(rest) < 4 || !strchr("tTwW", rest[1]) ||
            text_starts_with(rest + 3, "__pfx_"))
            continue;
        *ARRAY_PUSH(&kallsyms->symbols) =
            (struct kernel_symbol){(uint32_t)address, (uint32_t)kallsyms->names.size};
        buffer_append(&kallsyms->names, rest + 3, strcspn(rest + 3, "\t\n"));
        buffer_putc(&kallsyms->names, '\0');
    }
    fclose(file);
    if (kallsyms->symbols.count)
        qsort(kallsyms->symbols.items, kallsyms->symbols.count, sizeof(struct kernel_symbol),
              compare_symbols);
}

static const char *name_at(const struct kallsyms *kallsyms, uint64_t address)
{
    size_t low = 0, high = address < KERNEL_CODE ? 0 : kallsyms->symbols.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (kallsyms->symbols.items[middle].address <= (uint32_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    const struct kernel_symbol *symbol = low ? &kallsyms->symbols.items[low - 1] : NULL;
    return symbol && (uint32_t)address - symbol->address < FUNCTION_BYTES_MAX
               ? kallsyms->names.data + symbol->name
               : "[kernel]";
}

struct frame *kallsyms_frame_named(struct kallsyms *kallsyms, const char *name)
{
    uint64_t key = hash_text(0, name);
    struct frame *frame = index_find(&kallsyms->by_name, key);
    if (!frame) {
        char *symbol = xstrdup(name);
        struct buffer plain = {0};
        demangle(symbol, &plain);
        frame = frame_new(&(struct frame){.kind = FRAME_KERNEL, .name = plain.data});
        index_put(&kallsyms->by_name, key, frame);
        buffer_free(&plain);
        free(symbol);
    }
    return frame;
}

struct frame *kallsyms_frame_at(struct kallsyms *kallsyms, uint64_t address)
{
    struct frame *frame = index_find(&kallsyms->by_address, address);
    if (!frame) {
        frame = kallsyms_frame_named(kallsyms, name_at(kallsyms, address));
        index_put(&kallsyms->by_address, address, frame);
    }
    return frame;
}

void kallsyms_free(struct kallsyms *kallsyms)
{
    INDEX_EACH (slot, &kallsyms->by_name)
        frame_release(slot->pointer);
    index_free(&kallsyms->by_name);
    index_free(&kallsyms->by_address);
    buffer_free(&kallsyms->names);
    free(kallsyms->symbols.items);
    *kallsyms = (struct kallsyms){0};
}
