/*
 * Stacks as the numbered tables that pprof and OTLP both use. A table holds its zero value at
 * position 0, and otherwise only what was asked for, once. It borrows texts and frames.
 */
#pragma once

#include "metrics/profile/dictionary.h"

struct table_mapping {
    const struct frame *frame; /* One of the binary's, for its build id. */
    int32_t filename;
};

struct table_function {
    int32_t name, filename;
};

struct table_location {
    int32_t mapping, function, line;
    enum frame_kind kind;
};

struct table_stack {
    uint32_t first, depth; /* In `paths`. */
};

struct profile_tables {
    ARRAY(const char *) strings;
    ARRAY(struct table_mapping) mappings;
    ARRAY(struct table_function) functions;
    ARRAY(struct table_location) locations;
    ARRAY(struct table_stack) stacks;
    ARRAY(int32_t) paths; /* The locations of each stack, leaf first. */

    const struct dictionary *dictionary;
    int32_t *frame_locations;        /* By position in the dictionary. */
    struct table_stack *known_paths; /* By a stack's position there plus one. Zeroed if unknown. */
    struct index stacks_by_id, positions; /* The second by a hash of table and content. */
};

struct profile_tables profile_tables_new(const struct dictionary *dictionary);

/* Each gives a position, and adds the entry and all that it refers to if it is new. */
int32_t profile_tables_string(struct profile_tables *tables, const char *text);
int32_t profile_tables_stack(struct profile_tables *tables, uint64_t stack_id);

/* Prefetches for the stacks that will be asked for `soon` and `later`, a few calls apart. */
void profile_tables_prefetch(const struct profile_tables *tables, uint64_t soon, uint64_t later);

void profile_tables_free(struct profile_tables *tables);
