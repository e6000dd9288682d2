/* A marker is a log record at its start, whose body is its label. */
#include "base/hash.h"
#include "base/text.h"
#include "wire/formats/marker_formats.h"
#include "wire/import/json_reader.h"
#include "wire/otlp/common.h"

#include <string.h>

#define RECORD_ATTRIBUTES_MAX 5
#define TIMES_BYTES_MAX 56 /* A start and a duration take up to 47. */

/* Copies text into the pool as valid UTF-8, since JSON escapes can encode invalid text. */
static char *copy_text(struct pool *pool, const char *bytes, size_t size)
{
    char *valid = text_dup_valid(bytes, size), *copy = proto_copy(pool, valid, strlen(valid) + 1);
    free(valid);
    return copy;
}

/* The JSON parser's depth limit bounds this recursion. */
static Otlp__Value *value_from_json(struct pool *pool, struct json_object *json)
{
    enum json_type type = json_object_get_type(json);
    if (type == json_type_string)
        return otlp_text(pool, copy_text(pool, json_object_get_string(json),
                                         (size_t)json_object_get_string_len(json)));
    if (type == json_type_int && json_object_get_uint64(json) <= INT64_MAX)
        return otlp_integer(pool, json_object_get_int64(json));
    if (type == json_type_int) { /* OTLP has no unsigned integer, and a double would round it. */
        const char *digits = json_object_get_string(json);
        return otlp_text(pool, copy_text(pool, digits, strlen(digits)));
    }
    if (type == json_type_boolean)
        return otlp_boolean(pool, json_object_get_boolean(json));
    Otlp__Value *value = PROTO_NEW(pool, otlp__value);
    if (type == json_type_double) {
        value->kind_case = OTLP__VALUE__KIND_REAL;
        value->real = json_object_get_double(json);
    } else if (type == json_type_array) {
        value->kind_case = OTLP__VALUE__KIND_LIST;
        Otlp__Values *list = PROTO_NEW(pool, otlp__values);
        size_t count = json_object_array_length(json);
        PROTO_RESERVE(pool, list, values, count);
        for (size_t i = 0; i < count; i++)
            PROTO_ADD(list, values, value_from_json(pool, json_object_array_get_idx(json, i)));
        value->list = proto_pack(pool, &list->base);
    } else if (type == json_type_object) {
        value->kind_case = OTLP__VALUE__KIND_MAP;
        Otlp__Attributes *map = PROTO_NEW(pool, otlp__attributes);
        PROTO_RESERVE(pool, map, attributes, (size_t)json_object_object_length(json));
        struct json_object_iter member;
        json_object_object_foreachC(json, member)
        {
            PROTO_ADD(map, attributes,
                      otlp_attribute(pool, copy_text(pool, member.key, strlen(member.key)),
                                     value_from_json(pool, member.val)));
        }
        value->map = proto_pack(pool, &map->base);
    }
    return value;
}

/* The metadata of a marker that is not a phase, or NULL if it has none. */
static Otlp__Value *point_metadata(struct pool *pool, const struct marker *marker)
{
    if (!marker->metadata)
        return NULL;
    CLEANUP(buffer_free) struct buffer text = {0};
    struct json_object *json = NULL;
    marker_write_metadata(marker, &text);
    Otlp__Value *value = json_parse(&text, &json, NULL) == 0
                             ? value_from_json(pool, json)
                             : otlp_text(pool, copy_text(pool, text.data, text.size));
    json_object_put(json);
    return value;
}

static void add_attribute(struct pool *pool, Otlp__Record *record, const char *key,
                          Otlp__Value *value)
{
    if (value)
        PROTO_ADD(record, attributes, otlp_attribute(pool, key, value));
}

/* Uses the attribute keys of profile samples, so that logs and profiles can be joined. */
static void describe_phase(struct pool *pool, const struct marker *marker, Otlp__Record *record)
{
    struct buffer path = {0};
    phase_path_append(&path, marker->scope.path ? marker->scope.path : "");
    add_attribute(pool, record, "rankscope.phase",
                  otlp_text(pool, copy_text(pool, buffer_text(&path), path.size)));
    buffer_free(&path);
    add_attribute(pool, record, "thread.id", otlp_integer(pool, (int64_t)marker->scope.thread_id));
    if (marker->scope.thread_name && *marker->scope.thread_name)
        add_attribute(pool, record, "thread.name", otlp_text(pool, marker->scope.thread_name));
    if (marker->synthetic_end)
        add_attribute(pool, record, "rankscope.synthetic_end", otlp_boolean(pool, true));
}

/* All of a record but its times. */
static Otlp__Record *make_record(struct pool *pool, const struct marker *marker)
{
    enum {
        INFO = 9,
        WARN = 13,
        ERROR = 17
    };
    const struct marker_traits *traits = &marker_traits[marker->type];
    Otlp__Record *record = PROTO_NEW(pool, otlp__record);
    record->severity = !strcmp(traits->severity, "info")      ? INFO
                       : !strcmp(traits->severity, "warning") ? WARN
                                                              : ERROR;
    record->severity_text = (char *)traits->severity;
    record->event_name = (char *)traits->event_type;
    record->body = otlp_text(pool, marker->label ? marker->label : "");
    PROTO_RESERVE(pool, record, attributes, RECORD_ATTRIBUTES_MAX);
    add_attribute(pool, record, "rankscope.kind", otlp_text(pool, traits->kind));
    if (marker->type == MARKER_PHASE)
        describe_phase(pool, marker, record);
    else
        add_attribute(pool, record, "rankscope.metadata", point_metadata(pool, marker));
    return record;
}

/* A job repeats a few phases, so `phases` keeps each one's encoded record. */
static ProtobufCBinaryData encode_timeless(struct pool *pool, struct index *phases,
                                           const struct marker *marker)
{
    if (marker->type != MARKER_PHASE)
        return proto_pack(pool, &make_record(pool, marker)->base);
    const char *texts[] = {marker->label, marker->scope.path, marker->scope.thread_name};
    uint64_t key = hash_pair(marker->scope.thread_id, marker->synthetic_end);
    for (size_t i = 0; i < LENGTH(texts); i++)
        key = hash_text(key, texts[i] ? texts[i] : "");
    ProtobufCBinaryData *known = index_find(phases, key);
    if (!known) {
        known = pool_take(pool, sizeof(*known));
        *known = proto_pack(pool, &make_record(pool, marker)->base);
        index_put(phases, key, known);
    }
    return *known;
}

/* Two encoded messages in a row decode as one that has the fields of both. */
static ProtobufCBinaryData encode_record(struct pool *pool, struct index *phases,
                                         const struct marker *marker)
{
    Otlp__Record times = OTLP__RECORD__INIT;
    times.time_ns = (uint64_t)MAX(marker->start_ns, 0);
    if (marker->type == MARKER_PHASE)
        PROTO_SET_ONE(pool, &times, attributes,
                      otlp_attribute(pool, "rankscope.duration_ns",
                                     otlp_integer(pool, marker->end_ns - marker->start_ns)));
    ProtobufCBinaryData rest = encode_timeless(pool, phases, marker);
    uint8_t *bytes = memcpy(pool_take(pool, rest.len + TIMES_BYTES_MAX), rest.data, rest.len);
    return (ProtobufCBinaryData){rest.len + otlp__record__pack(&times, bytes + rest.len), bytes};
}

size_t otlp_encode_logs(const struct source_markers *sources, size_t source_count,
                        const struct otlp_attributes *extra, struct otlp_slice slice,
                        struct buffer *out)
{
    struct pool pool = {0};
    Otlp__Request request = OTLP__REQUEST__INIT;
    PROTO_RESERVE(&pool, &request, resources, source_count);
    CLEANUP(index_free) struct index phases = {0};
    size_t records = 0;
    for (const struct source_markers *at = sources; source_count--; at++) {
        struct otlp_slice rows = otlp_slice_take(&slice, at->list->markers.count);
        if (!rows.count)
            continue;
        Otlp__ScopeItems *scope =
            otlp_add_resource(&pool, &request, &at->source, extra, rows.count);
        for (size_t i = rows.first; i < rows.first + rows.count; i++)
            PROTO_ADD(scope, items, encode_record(&pool, &phases, &at->list->markers.items[i]));
        records += rows.count;
    }
    proto_finish(&pool, &request.base, out);
    return records;
}
