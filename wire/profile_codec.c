#include "wire/profile_codec.h"

#include "wire/values.h"

void profile_request_encode(const struct profile_request *request, struct buffer *out)
{
    pack_array(out, 4);
    pack_selection(out, &request->selection);
    pack_int(out, request->type);
    pack_text(out, request->phase);
    pack_bool(out, request->plumbing);
}

int profile_request_decode(const void *bytes, size_t size, struct profile_request *request)
{
    struct document document;
    struct record fields = document_open(&document, bytes, size);
    unpack_selection(&fields, &request->selection);
    request->type = (enum profile_type)record_int(&fields, 0, PROFILE_TYPES - 1);
    RECORD_TEXT(&fields, request->phase);
    request->plumbing = record_bool(&fields);
    return document_close(&document);
}

void profile_encode(const struct profile *profile, struct buffer *out)
{
    pack_array(out, 8);
    pack_text(out, profile->job);
    pack_int(out, profile->type);
    pack_uint(out, profile->start_ns);
    pack_uint(out, profile->end_ns);
    pack_rankset(out, &profile->missing);
    pack_dictionary(out, &profile->dictionary);
    pack_array(out, profile->stacks.count);
    for (size_t i = 0; i < profile->stacks.count; i++) {
        pack_array(out, 3);
        pack_uint(out, profile->stacks.items[i].id);
        pack_uint(out, profile->stacks.items[i].value);
        pack_rankset(out, &profile->stacks.items[i].ranks);
    }
    pack_array(out, profile->ranks.count);
    for (size_t i = 0; i < profile->ranks.count; i++) {
        pack_array(out, 3);
        pack_int(out, profile->ranks.items[i].rank);
        pack_uint(out, profile->ranks.items[i].value);
        pack_uint(out, profile->ranks.items[i].lost_samples);
    }
}

int profile_decode(const void *bytes, size_t size, struct profile *profile)
{
    struct document document;
    struct record top = document_open(&document, bytes, size);
    RECORD_TEXT(&top, profile->job);
    profile->type = (enum profile_type)record_int(&top, 0, PROFILE_TYPES - 1);
    profile->start_ns = record_uint(&top);
    profile->end_ns = record_uint(&top);
    unpack_rankset(&top, &profile->missing);
    unpack_dictionary(&top, &profile->dictionary);
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        uint64_t id = record_uint(&fields), value = record_uint(&fields);
        if (!record_require(&fields, dictionary_find(&profile->dictionary, id)))
            break;
        struct profile_stack *stack = profile_stack(profile, id);
        stack->value += value;
        profile->total += value;
        unpack_rankset(&fields, &stack->ranks);
    }
    for (struct record list = record_array(&top); record_more(&list);) {
        struct record fields = record_array(&list);
        struct profile_rank *rank =
            profile_rank(profile, (int32_t)record_int(&fields, 0, RANK_MAX));
        rank->value = record_uint(&fields);
        rank->lost_samples = record_uint(&fields);
        profile->lost_samples += rank->lost_samples;
    }
    return document_close(&document);
}
