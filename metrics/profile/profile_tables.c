#include "metrics/profile/profile_tables.h"

#include "base/hash.h"
#include "base/intern.h"

enum table_name {
    STRINGS,
    MAPPINGS,
    FUNCTIONS,
    LOCATIONS,
    STACKS,
};

/* The position in `table` of the entry with this hash, which is `entry` if there was none. */
#define INTERN(table, hash, entry)                                                                 \
    ((int32_t)ARRAY_INTERN(&tables->table, &tables->positions, hash, entry))

struct profile_tables profile_tables_new(const struct dictionary *dictionary)
{
    struct profile_tables tables = {
        .dictionary = dictionary,
        .frame_locations = xcalloc(dictionary->frames.count + 1, sizeof(int32_t)),
        .known_paths = xcalloc(dictionary->stacks.count + 1, sizeof(struct table_stack)),
    };
    *ARRAY_PUSH(&tables.strings) = "";
    (void)ARRAY_PUSH(&tables.mappings);
    (void)ARRAY_PUSH(&tables.functions);
    (void)ARRAY_PUSH(&tables.locations);
    (void)ARRAY_PUSH(&tables.stacks);
    return tables;
}

int32_t profile_tables_string(struct profile_tables *tables, const char *text)
{
    return *text ? INTERN(strings, hash_text(STRINGS, text), text) : 0;
}

static int32_t mapping_of(struct profile_tables *tables, const struct frame *frame)
{
    bool kernel = frame->kind == FRAME_KERNEL;
    if (!kernel && (frame->kind != FRAME_NATIVE || !*frame->filename))
        return 0;
    int32_t filename =
        profile_tables_string(tables, kernel ? "[kernel.kallsyms]" : frame->filename);
    struct table_mapping mapping = {frame, filename};
    return INTERN(mappings, hash_text(hash_pair(MAPPINGS, (uint64_t)filename), frame->build_id),
                  mapping);
}

static int32_t function_of(struct profile_tables *tables, const struct frame *frame)
{
    struct table_function function = {
        .name = profile_tables_string(tables, *frame->name ? frame->name : "[unnamed]"),
        .filename =
            frame->kind == FRAME_PYTHON ? profile_tables_string(tables, frame->filename) : 0,
    };
    return INTERN(functions, hash_bytes(FUNCTIONS, &function, sizeof(function)), function);
}

static int32_t location_of(struct profile_tables *tables, const struct frame *frame)
{
    struct table_location location = {
        .mapping = mapping_of(tables, frame),
        .function = function_of(tables, frame),
        .line = frame->line,
        .kind = frame->kind == FRAME_NOTE ? FRAME_NATIVE : frame->kind,
    };
    return INTERN(locations, hash_bytes(LOCATIONS, &location, sizeof(location)), location);
}

/* A caller's path is the end of its callee's, so a walk stops at the first that is known. */
static int32_t add_stack(struct profile_tables *tables, const struct stack *stack)
{
    const struct dictionary *dictionary = tables->dictionary;
    uint32_t walked[STACK_DEPTH_MAX], at = (uint32_t)(stack - dictionary->stacks.items) + 1;
    size_t count = 0;
    for (; at && !tables->known_paths[at].depth && count < STACK_DEPTH_MAX; count++) {
        walked[count] = at;
        at = dictionary->stacks.items[at - 1].parent;
    }
    struct table_stack callers = tables->known_paths[at];
    struct table_stack added = {(uint32_t)tables->paths.count, (uint32_t)count + callers.depth};
    if (tables->paths.capacity - tables->paths.count < added.depth)
        ARRAY_RESERVE(&tables->paths, tables->paths.count + added.depth);
    int32_t *path = tables->paths.items + added.first;
    for (size_t i = 0; i < count; i++) {
        uint32_t frame = dictionary->stacks.items[walked[i] - 1].frame;
        if (!tables->frame_locations[frame])
            tables->frame_locations[frame] = location_of(tables, dictionary->frames.items[frame]);
        path[i] = tables->frame_locations[frame];
    }
    memcpy(path + count, tables->paths.items + callers.first, callers.depth * sizeof(*path));

    /* Frames can differ in what no table holds, so two ids can be one stack here. */
    int32_t position = INTERN(stacks, hash_bytes(STACKS, path, added.depth * sizeof(*path)), added);
    struct table_stack kept = tables->stacks.items[position];
    tables->paths.count += kept.first == added.first ? added.depth : 0;
    for (uint32_t i = 0; i < count; i++)
        tables->known_paths[walked[i]] = (struct table_stack){kept.first + i, kept.depth - i};
    return position;
}

int32_t profile_tables_stack(struct profile_tables *tables, uint64_t stack_id)
{
    int32_t at = (int32_t)index_get(&tables->stacks_by_id, stack_id);
    const struct stack *stack = at ? NULL : dictionary_find(tables->dictionary, stack_id);
    if (stack) {
        at = add_stack(tables, stack);
        index_set(&tables->stacks_by_id, stack_id, (uint64_t)at);
    }
    return at;
}

void profile_tables_prefetch(const struct profile_tables *tables, uint64_t soon, uint64_t later)
{
    const struct dictionary *dictionary = tables->dictionary;
    index_prefetch(&tables->stacks_by_id, later);
    index_prefetch(&dictionary->stack_positions, later);
    uint64_t position = index_get(&dictionary->stack_positions, soon);
    if (position) {
        __builtin_prefetch(&dictionary->stacks.items[position - 1]);
        __builtin_prefetch(&tables->known_paths[position]);
    }
}

void profile_tables_free(struct profile_tables *tables)
{
    free(tables->strings.items);
    free(tables->mappings.items);
    free(tables->functions.items);
    free(tables->locations.items);
    free(tables->stacks.items);
    free(tables->paths.items);
    free(tables->frame_locations);
    free(tables->known_paths);
    index_free(&tables->stacks_by_id);
    index_free(&tables->positions);
}
