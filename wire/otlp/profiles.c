#include "base/hash.h"
#include "base/varint.h"
#include "metrics/profile/profile_tables.h"
#include "wire/otlp/common.h"

#define THREAD_ATTRIBUTES_MAX 3
#define AHEAD ((size_t)4)

struct profiles_encoder {
    struct pool pool;
    struct profile_tables tables;
    ARRAY(Otlp__TableAttribute *) attributes;
    struct index attribute_positions;
    size_t profile_count;
};

static int32_t string(struct profiles_encoder *encoder, const char *text)
{
    return profile_tables_string(&encoder->tables, text);
}

/* The position of an attribute, whose value is the integer if there is no text. */
static int32_t attribute(struct profiles_encoder *encoder, const char *key, const char *text,
                         int64_t integer)
{
    uint64_t hash = hash_text(text ? hash_text(0, text) : (uint64_t)integer, key);
    uint64_t position = index_get(&encoder->attribute_positions, hash);
    if (!position) {
        Otlp__TableAttribute *entry = PROTO_NEW(&encoder->pool, otlp__table_attribute);
        entry->key = string(encoder, key);
        entry->value =
            text ? otlp_text(&encoder->pool, text) : otlp_integer(&encoder->pool, integer);
        position = encoder->attributes.count;
        *ARRAY_PUSH(&encoder->attributes) = entry;
        index_set(&encoder->attribute_positions, hash, position);
    }
    return (int32_t)position;
}

/* An encoded sample that has only the attributes, which all samples of the thread share. */
struct thread_fields {
    uint8_t bytes[23], size;
};

static void describe_thread(struct profiles_encoder *encoder, const struct batch_thread *thread,
                            struct thread_fields *fields)
{
    int32_t attributes[THREAD_ATTRIBUTES_MAX];
    Otlp__Sample sample = OTLP__SAMPLE__INIT;
    sample.attributes = attributes;
    PROTO_ADD(&sample, attributes, attribute(encoder, "thread.id", NULL, thread->tid));
    if (*thread->name)
        PROTO_ADD(&sample, attributes, attribute(encoder, "thread.name", thread->name, 0));
    if (*thread->phase)
        PROTO_ADD(&sample, attributes, attribute(encoder, "rankscope.phase", thread->phase, 0));
    fields->size = (uint8_t)otlp__sample__pack(&sample, fields->bytes);
}

/* protobuf-c would take ten times as long over these three fields. */
static ProtobufCBinaryData encode_sample(struct pool *pool, int32_t stack,
                                         const struct thread_fields *thread, uint64_t value)
{
    enum {
        STACK_TAG = 1 << 3 | PROTOBUF_C_WIRE_TYPE_VARINT,
        VALUES_TAG = 4 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    };
    uint8_t bytes[64] = {STACK_TAG};
    uint8_t *at = varint_write(bytes + 1, (uint32_t)stack);
    memcpy(at, thread->bytes, sizeof(thread->bytes));
    at += thread->size;
    uint8_t *end = varint_write(at + 2, value);
    at[0] = VALUES_TAG;
    at[1] = (uint8_t)(end - at - 2);
    size_t size = (size_t)(end - bytes);
    return (ProtobufCBinaryData){size, proto_copy(pool, bytes, size)};
}

static Otlp__ValueType *value_type(struct profiles_encoder *encoder, const char *name,
                                   const char *unit)
{
    Otlp__ValueType *type = PROTO_NEW(&encoder->pool, otlp__value_type);
    type->type = string(encoder, name);
    type->unit = string(encoder, unit);
    return type;
}

static Otlp__Profile *make_profile(struct profiles_encoder *encoder,
                                   const struct breakdown_process *process, enum origin origin,
                                   struct otlp_slice rows)
{
    struct pool *pool = &encoder->pool;
    Otlp__Profile *profile = PROTO_NEW(pool, otlp__profile);
    profile->start_ns = process->source.start_ns;
    profile->duration_ns = process->source.end_ns - process->source.start_ns;
    if (origin == ORIGIN_CPU) {
        profile->sample_type = value_type(encoder, "samples", "count");
        profile->period_type = value_type(encoder, "cpu", "nanoseconds");
        profile->period = (int64_t)process->period_ns;
    } else {
        profile->sample_type = value_type(encoder, "off_cpu", "nanoseconds");
    }
    bool is_first = !rows.first && (origin == ORIGIN_CPU || !process->rows[ORIGIN_CPU].count);
    if (is_first && process->lost_samples)
        PROTO_SET_ONE(
            pool, profile, attributes,
            attribute(encoder, "rankscope.lost_samples", NULL, (int64_t)process->lost_samples));

    struct thread_fields *threads = proto_alloc(pool, process->threads.count * sizeof(*threads));
    const struct breakdown_row *row = &process->rows[origin].items[rows.first];
    PROTO_RESERVE(pool, profile, samples, rows.count);
    for (size_t i = 0; i < rows.count; i++, row++) {
        if (i + 2 * AHEAD < rows.count)
            profile_tables_prefetch(&encoder->tables, row[AHEAD].stack_id, row[2 * AHEAD].stack_id);
        if (!threads[row->thread].size)
            describe_thread(encoder, &process->threads.items[row->thread], &threads[row->thread]);
        int32_t stack = profile_tables_stack(&encoder->tables, row->stack_id);
        PROTO_ADD(profile, samples, encode_sample(pool, stack, &threads[row->thread], row->value));
    }
    encoder->profile_count++;
    return profile;
}

static void add_process(struct profiles_encoder *encoder, Otlp__Request *request,
                        const struct breakdown_process *process,
                        const struct otlp_attributes *extra, struct otlp_slice *slice)
{
    struct pool *pool = &encoder->pool;
    Otlp__ScopeItems *scope = NULL;
    for (enum origin origin = 0; origin < ORIGINS; origin++) {
        struct otlp_slice rows = otlp_slice_take(slice, process->rows[origin].count);
        if (!rows.count)
            continue;
        if (!scope)
            scope = otlp_add_resource(pool, request, &process->source, extra, ORIGINS);
        otlp_add_item(pool, scope, &make_profile(encoder, process, origin, rows)->base);
    }
}

static void add_code_tables(struct profiles_encoder *encoder, Otlp__Dictionary *dictionary)
{
    static const char *const frame_types[FRAME_KINDS] = {
        [FRAME_PYTHON] = "cpython", [FRAME_NATIVE] = "native", [FRAME_KERNEL] = "kernel"};
    const struct profile_tables *tables = &encoder->tables;
    struct pool *pool = &encoder->pool;
    PROTO_RESERVE(pool, dictionary, mappings, tables->mappings.count);
    ARRAY_EACH (from, &tables->mappings) {
        Otlp__Mapping *mapping = PROTO_ADD(dictionary, mappings, PROTO_NEW(pool, otlp__mapping));
        mapping->filename = from->filename;
        if (from->frame && *from->frame->build_id)
            PROTO_SET_ONE(
                pool, mapping, attributes,
                attribute(encoder, "process.executable.build_id.gnu", from->frame->build_id, 0));
    }
    PROTO_RESERVE(pool, dictionary, functions, tables->functions.count);
    for (size_t i = 0; i < tables->functions.count; i++) {
        Otlp__Function *function =
            PROTO_ADD(dictionary, functions, PROTO_NEW(pool, otlp__function));
        function->name = tables->functions.items[i].name;
        function->filename = tables->functions.items[i].filename;
    }
    PROTO_RESERVE(pool, dictionary, locations, tables->locations.count);
    PROTO_ADD(dictionary, locations, PROTO_NEW(pool, otlp__location));
    for (size_t i = 1; i < tables->locations.count; i++) {
        const struct table_location *from = &tables->locations.items[i];
        Otlp__Location *location =
            PROTO_ADD(dictionary, locations, PROTO_NEW(pool, otlp__location));
        Otlp__Line *line = PROTO_SET_ONE(pool, location, lines, PROTO_NEW(pool, otlp__line));
        location->mapping = from->mapping;
        line->function = from->function;
        line->line = from->line;
        PROTO_SET_ONE(pool, location, attributes,
                      attribute(encoder, "profile.frame.type", frame_types[from->kind], 0));
    }
}

static Otlp__Dictionary *make_dictionary(struct profiles_encoder *encoder)
{
    const struct profile_tables *tables = &encoder->tables;
    struct pool *pool = &encoder->pool;
    Otlp__Dictionary *dictionary = PROTO_NEW(pool, otlp__dictionary);
    add_code_tables(encoder, dictionary);
    PROTO_RESERVE(pool, dictionary, stacks, tables->stacks.count);
    for (size_t i = 0; i < tables->stacks.count; i++) {
        Otlp__Stack *stack = PROTO_ADD(dictionary, stacks, PROTO_NEW(pool, otlp__stack));
        const struct table_stack *from = &tables->stacks.items[i];
        uint8_t bytes[STACK_DEPTH_MAX * 5], *end = bytes;
        for (size_t j = 0; j < from->depth; j++)
            end = varint_write(end, (uint32_t)tables->paths.items[from->first + j]);
        size_t size = (size_t)(end - bytes);
        stack->locations = (ProtobufCBinaryData){size, proto_copy(pool, bytes, size)};
    }
    PROTO_SET_ONE(pool, dictionary, links, PROTO_NEW(pool, otlp__link));
    dictionary->n_attributes = encoder->attributes.count;
    dictionary->attributes = encoder->attributes.items;
    dictionary->n_strings = tables->strings.count;
    dictionary->strings = (char **)tables->strings.items;
    return dictionary;
}

size_t otlp_encode_profiles(const struct breakdown *breakdown, const struct dictionary *dictionary,
                            const struct otlp_attributes *extra, struct otlp_slice slice,
                            struct buffer *out)
{
    struct profiles_encoder encoder = {.tables = profile_tables_new(dictionary)};
    *ARRAY_PUSH(&encoder.attributes) = PROTO_NEW(&encoder.pool, otlp__table_attribute);
    Otlp__Request request = OTLP__REQUEST__INIT;
    PROTO_RESERVE(&encoder.pool, &request, resources, breakdown->processes.count);
    for (size_t i = 0; i < breakdown->processes.count && slice.count; i++)
        add_process(&encoder, &request, breakdown->processes.items[i], extra, &slice);
    request.dictionary = make_dictionary(&encoder);
    proto_finish(&encoder.pool, &request.base, out);
    profile_tables_free(&encoder.tables);
    free(encoder.attributes.items);
    index_free(&encoder.attribute_positions);
    return encoder.profile_count;
}
