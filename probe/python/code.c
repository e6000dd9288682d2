#include "probe/python/code.h"

#include "probe/python/frames.h"
#include "probe/python/lines.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define POSITIONS_MAX 64 /* Remembered, to save decoding the table again. */
#define LOWEST_HEAP_ADDRESS 0x400000

/* An object's two reference counts in a free-threaded build. */
#define LOCAL_REFERENCES 12
#define SHARED_REFERENCES 16
#define SHARED_FLAG_BITS 2

struct line_position {
    int32_t position;
    struct frame *frame;
};

struct code {
    size_t references;
    uint32_t fingerprint;
    unsigned minor;
    bool trampoline;
    struct frame *first; /* At the first line. */
    struct buffer table;
    ARRAY(struct frame *) lines;
    ARRAY(struct line_position) positions;
};

const char *code_shorten_filename(pid_t pid, const char *filename)
{
    const char *slash = strrchr(filename, '/');
    while (slash && slash > filename) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "/proc/%d/%s/%.*s/__init__.py", pid,
                 *filename == '/' ? "root" : "cwd", (int)(slash - filename), filename);
        if (access(path, F_OK))
            break;
        slash = memrchr(filename, '/', (size_t)(slash - filename));
    }
    return slash ? slash + 1 : filename;
}

struct code *code_read_alive(struct heap heap, uint64_t address, uint32_t fingerprint)
{
    const struct python_stack_layout *layout = &heap.layout->stack;
    CLEANUP(buffer_free) struct buffer name = {0}, filename = {0}, table = {0};
    heap_string(&heap, remote_u64(&heap.in, address + layout->code_name), FRAME_TEXT_MAX + 1,
                &name);
    heap_string(&heap, remote_u64(&heap.in, address + layout->code_filename), FRAME_TEXT_MAX + 1,
                &filename);
    int32_t first_line = (int32_t)remote_uint(&heap.in, address + layout->code_first_line, 4);
    heap_bytes(&heap, remote_u64(&heap.in, address + layout->code_lines),
               heap.in.blocks ? COPIED_OBJECT_MAX - MEMORY_BLOCK_SIZE : LINE_TABLE_MAX, &table);
    if (heap.in.error)
        return NULL;
    struct code *code = NEW(struct code);
    *code = (struct code){.references = 1, .fingerprint = fingerprint, .minor = layout->minor};
    code->first = frame_new(&(struct frame){
        .kind = FRAME_PYTHON,
        .line = first_line,
        .name = name.data,
        .filename = filename.data,
        .short_filename = code_shorten_filename(heap.in.pid, buffer_text(&filename)),
    });
    /* From 3.13, a frame of this name and file checks what a class's __init__ returned. */
    code->trampoline = strcmp(buffer_text(&filename), "__init__") == 0 &&
                       strcmp(buffer_text(&name), "__init__") == 0;
    code->table = table;
    table = (struct buffer){0};
    return code;
}

/* A freed object keeps most of its bytes, while the strings that it points to are reused. */
static bool is_alive(struct heap *heap, uint64_t address)
{
    if (heap->layout->free_threaded)
        return remote_uint(&heap->in, address + LOCAL_REFERENCES, 4) ||
               remote_u64(&heap->in, address + SHARED_REFERENCES) >> SHARED_FLAG_BITS;
    /* Its count has become zero, or a link in a list of free blocks. From 3.14 flags follow it. */
    uint64_t references = remote_uint(&heap->in, address, 6);
    if (references < LOWEST_HEAP_ADDRESS || references > UINT32_MAX)
        return references && references <= UINT32_MAX;
    /* It is immortal, or the link is malloc's, which then has overwritten its type too. */
    CLEANUP(buffer_free) struct buffer type = {0};
    heap_type_name(heap, heap_type(heap, address), &type);
    return !strcmp(buffer_text(&type), "code");
}

struct code *code_read(pid_t pid, const struct interpreter *interpreter, uint64_t address,
                       uint32_t fingerprint)
{
    struct heap heap = heap_of(pid, interpreter);
    struct code *code = code_read_alive(heap, address, fingerprint);
    if (code && is_alive(&heap, address) && !heap.in.error &&
        python_fingerprint(pid, interpreter, address) == fingerprint)
        return code;
    code_release(code);
    return NULL;
}

struct code *code_retain(struct code *code)
{
    code->references++;
    return code;
}

void code_release(struct code *code)
{
    if (!code || --code->references)
        return;
    for (size_t i = 0; i < code->lines.count; i++)
        frame_release(code->lines.items[i]);
    frame_release(code->first);
    free(code->lines.items);
    free(code->positions.items);
    buffer_free(&code->table);
    free(code);
}

uint32_t code_fingerprint(const struct code *code)
{
    return code->fingerprint;
}

size_t code_bytes(const struct code *code)
{
    return KIB + code->table.size; /* With a guess for its frames. */
}

struct frame *code_frame_at_line(struct code *code, int32_t line)
{
    if (line == code->first->line)
        return code->first;
    for (size_t i = 0; i < code->lines.count; i++)
        if (code->lines.items[i]->line == line)
            return code->lines.items[i];
    struct frame *frame = frame_new(&(struct frame){
        .kind = FRAME_PYTHON,
        .line = line,
        .name = code->first->name,
        .filename = code->first->filename,
        .short_filename = code->first->short_filename,
    });
    *ARRAY_PUSH(&code->lines) = frame;
    return frame;
}

struct frame *code_frame_at(struct code *code, int32_t position)
{
    if (code->trampoline)
        return NULL;
    for (size_t i = 0; i < code->positions.count; i++)
        if (code->positions.items[i].position == position)
            return code->positions.items[i].frame;
    struct cursor table = cursor_over(code->table.data, code->table.size);
    struct frame *frame =
        code_frame_at_line(code, python_line_at(code->minor, table, code->first->line, position));
    if (code->positions.count == POSITIONS_MAX)
        code->positions.count = 0;
    *ARRAY_PUSH(&code->positions) = (struct line_position){position, frame};
    return frame;
}
