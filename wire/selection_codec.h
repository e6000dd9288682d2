/* A reader's selection, as one msgpack record. */
#pragma once

#include "metrics/selection.h"
#include "wire/values.h"

static inline void pack_selection(struct buffer *out, const struct selection *selection)
{
    pack_array(out, 4);
    pack_text(out, selection->job);
    pack_rankset(out, &selection->ranks);
    pack_uint(out, selection->since_ns);
    pack_uint(out, selection->until_ns);
}

static inline void unpack_selection(struct record *in, struct selection *selection)
{
    struct record fields = record_array(in);
    RECORD_TEXT(&fields, selection->job);
    unpack_rankset(&fields, &selection->ranks);
    selection->since_ns = record_uint(&fields);
    selection->until_ns = record_uint(&fields);
}
