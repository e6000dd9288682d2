/* A private copy of the name of a series or a path. */
#pragma once

#include "client/region.h"

#include <stdbool.h>
#include <stddef.h>

struct name_text {
    size_t size; /* With the last NUL. */
    char bytes[sizeof(((struct region_name *)0)->text)];
};

static inline bool name_read(const struct region_name *name, enum name_kind kind,
                             struct name_text *text)
{
    if (LOAD(name->kind) != kind)
        return false;
    text->size = LOAD(name->size);
    if (text->size < 2 || text->size > sizeof(text->bytes))
        return false;
    for (size_t i = 0; i < text->size; i++)
        text->bytes[i] = LOAD(name->text[i]);
    return !text->bytes[text->size - 1];
}
