#include "wire/msgpack/pack.h"

#include "base/cursor.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "wire/msgpack/compress.h"

#include <errno.h>
#include <math.h>

static int append(void *out, const char *bytes, size_t size)
{
    struct buffer *buffer = out;
    if (size == 1 && buffer->capacity - buffer->size > 1) { /* Most values are one byte. */
        buffer->data[buffer->size++] = *bytes;
        buffer->data[buffer->size] = '\0';
    } else {
        buffer_append(buffer, bytes, size);
    }
    return 0;
}

#define PACKER(out) (&(msgpack_packer){.data = (out), .callback = append})

void pack_array(struct buffer *out, size_t count)
{
    msgpack_pack_array(PACKER(out), count);
}

void pack_nil(struct buffer *out)
{
    msgpack_pack_nil(PACKER(out));
}

void pack_bool(struct buffer *out, bool value)
{
    (value ? msgpack_pack_true : msgpack_pack_false)(PACKER(out));
}

void pack_uint(struct buffer *out, uint64_t value)
{
    msgpack_pack_uint64(PACKER(out), value);
}

void pack_int(struct buffer *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void pack_double(struct buffer *out, double value)
{
    msgpack_pack_double(PACKER(out), value);
}

void pack_text(struct buffer *out, const char *text)
{
    if (!text) {
        pack_nil(out);
        return;
    }
    msgpack_pack_str(PACKER(out), strlen(text));
    buffer_puts(out, text);
}

void pack_bytes(struct buffer *out, const void *bytes, size_t size)
{
    msgpack_pack_bin(PACKER(out), size);
    buffer_append(out, bytes, size);
}

void pack_column(struct buffer *out, struct buffer *column)
{
    pack_bytes(out, column->data, column->size);
    buffer_free(column);
}

void document_compress(struct buffer *plain, size_t noise, struct buffer *out)
{
    compress_append_noisy(out, plain->data, plain->size, noise);
    buffer_free(plain);
}

static uint64_t big_endian(struct cursor *in, unsigned size)
{
    uint64_t value = 0;
    while (size--)
        value = value << 8 | cursor_u8(in);
    return value;
}

/* Steps over one value's header and body, and returns how many values it contains. */
static uint64_t scan_value(struct cursor *in)
{
    unsigned type = cursor_u8(in);
    uint64_t body = 0;
    if (type >= 0x80 && type <= 0x8f) /* fixmap */
        return (uint64_t)(type & 0x0f) * 2;
    if (type >= 0x90 && type <= 0x9f) /* fixarray */
        return type & 0x0f;
    if (type == 0xdc || type == 0xdd) /* array */
        return big_endian(in, 2u << (type - 0xdc));
    if (type == 0xde || type == 0xdf) /* map */
        return big_endian(in, 2u << (type - 0xde)) * 2;
    if (type >= 0xa0 && type <= 0xbf) /* fixstr */
        body = type & 0x1f;
    else if (type >= 0xc4 && type <= 0xc6) /* bin */
        body = big_endian(in, 1u << (type - 0xc4));
    else if (type >= 0xc7 && type <= 0xc9) /* ext */
        body = big_endian(in, 1u << (type - 0xc7)) + 1;
    else if (type >= 0xca && type <= 0xd3) /* float, uint, int */
        body = 1u << (type & 3);
    else if (type >= 0xd4 && type <= 0xd8) /* fixext */
        body = (1u << (type - 0xd4)) + 1;
    else if (type >= 0xd9 && type <= 0xdb) /* str */
        body = big_endian(in, 1u << (type - 0xd9));
    cursor_take(in, body);
    return 0;
}

/* msgpack-c allocates whatever a header claims, so every claim is checked here first. */
static bool is_well_formed(const void *bytes, size_t size)
{
    struct cursor in = cursor_over(bytes, size);
    uint64_t left[UNPACK_DEPTH_MAX + 1] = {1};
    size_t depth = 0;
    for (size_t values = 0; values < UNPACK_VALUES_MAX && !in.failed; values++) {
        /* Most values are small numbers, of one byte each. */
        while (left[depth] > 1 && in.at < size && in.data[in.at] < 0x80) {
            in.at++;
            left[depth]--;
            values++;
        }
        uint64_t children = scan_value(&in);
        left[depth]--;
        if (children && depth == UNPACK_DEPTH_MAX)
            return false;
        if (children)
            left[++depth] = children;
        while (depth && !left[depth])
            depth--;
        if (!depth)
            return !in.failed && !cursor_left(&in) && values < UNPACK_VALUES_MAX;
    }
    return false;
}

struct record document_open(struct document *document, struct span bytes)
{
    *document = (struct document){0};
    if (is_well_formed(bytes.data, bytes.size))
        document->zone = msgpack_zone_new(MIN(MAX(8 * bytes.size, 2 * KIB), 64 * KIB));
    document->failed = !document->zone ||
                       msgpack_unpack(bytes.data, bytes.size, NULL, document->zone,
                                      &document->root) != MSGPACK_UNPACK_SUCCESS ||
                       document->root.type != MSGPACK_OBJECT_ARRAY;
    struct record root = document_root(document);
    return record_array(&root);
}

struct record document_open_compressed(struct document *document, struct span bytes)
{
    struct buffer plain = {0};
    if (decompress_append(&plain, bytes.data, bytes.size, DOCUMENT_BYTES_MAX) < 0)
        buffer_free(&plain); /* An empty document fails to open. */
    struct record in = document_open(document, span_of(&plain));
    document->decompressed = plain;
    return in;
}

int document_close(struct document *document)
{
    if (document->zone)
        msgpack_zone_free(document->zone);
    document->zone = NULL;
    buffer_free(&document->decompressed);
    return document->failed ? -EBADMSG : 0;
}

bool record_more(const struct record *in)
{
    return in->left && !in->document->failed;
}

bool record_nil(struct record *in)
{
    if (!in->left)
        return true;
    if (in->next->type != MSGPACK_OBJECT_NIL)
        return false;
    in->next++;
    in->left--;
    return true;
}

/* The next value if it has this type, and otherwise NULL. */
static const msgpack_object_union *take(struct record *in, msgpack_object_type type)
{
    if (record_nil(in))
        return NULL;
    const msgpack_object *value = in->next++;
    in->left--;
    return record_require(in, value->type == type) ? &value->via : NULL;
}

struct record record_array(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_ARRAY);
    if (!value)
        return (struct record){.document = in->document};
    return (struct record){in->document, value->array.ptr, value->array.size};
}

struct record record_list(struct record *in, size_t count_max)
{
    struct record list = record_array(in);
    if (!record_require(in, list.left <= count_max))
        list.left = 0;
    return list;
}

bool record_bool(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_BOOLEAN);
    return value && value->boolean;
}

uint64_t record_uint(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_POSITIVE_INTEGER);
    return value ? value->u64 : 0;
}

int64_t record_int(struct record *in, int64_t min, int64_t max)
{
    bool negative = in->left && in->next->type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
    const msgpack_object_union *value =
        take(in, negative ? MSGPACK_OBJECT_NEGATIVE_INTEGER : MSGPACK_OBJECT_POSITIVE_INTEGER);
    int64_t number = value ? value->i64 : 0;
    return record_require(in, (number < 0) == negative && number >= min && number <= max) ? number
                                                                                          : 0;
}

int32_t record_int32(struct record *in)
{
    return (int32_t)record_int(in, INT32_MIN, INT32_MAX);
}

double record_double(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_FLOAT64);
    return value && record_require(in, isfinite(value->f64)) ? value->f64 : 0;
}

void *record_memory(struct record *in, size_t size)
{
    return in->document->pool ? pool_take(in->document->pool, size) : xrealloc(NULL, size, 1);
}

/* Returns false, with only a part copied, unless the text is plain ASCII, as nearly all are. */
static bool copy_plain(char *to, const msgpack_object_str *text)
{
    const char *from = text->ptr;
    size_t at = 0, size = text->size;
    for (; at < size && (signed char)from[at] > 0; at++)
        to[at] = from[at];
    to[at] = '\0';
    return at == size;
}

char *record_string(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_STR);
    if (!value)
        return NULL;
    char *copy = record_memory(in, (size_t)value->str.size + 1);
    if (copy_plain(copy, &value->str))
        return copy;
    if (!in->document->pool)
        free(copy);
    CLEANUP(buffer_free) struct buffer text = {0};
    text_append_valid(&text, value->str.ptr, value->str.size);
    copy = memcpy(record_memory(in, text.size + 1), text.data, text.size + 1);
    return copy;
}

void record_text(struct record *in, char *to, size_t capacity)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_STR);
    *to = '\0';
    if (!value || (value->str.size < capacity && copy_plain(to, &value->str)))
        return;
    CLEANUP(buffer_free) struct buffer text = {0};
    text_append_valid(&text, value->str.ptr, value->str.size);
    text_copy(to, capacity, buffer_text(&text));
}

struct span record_bytes(struct record *in)
{
    const msgpack_object_union *value = take(in, MSGPACK_OBJECT_BIN);
    return value && value->bin.size ? (struct span){value->bin.ptr, value->bin.size}
                                    : (struct span){"", 0};
}

struct cursor record_cursor(struct record *in)
{
    struct span bytes = record_bytes(in);
    return cursor_over(bytes.data, bytes.size);
}

static uint64_t digest(uint64_t hash, const msgpack_object *value)
{
    const msgpack_object_union *via = &value->via;
    hash += value->type;
    switch (value->type) {
    case MSGPACK_OBJECT_ARRAY:
        for (size_t i = 0; i < via->array.size; i++)
            hash = digest(hash, &via->array.ptr[i]);
        return hash_pair(hash, via->array.size);
    case MSGPACK_OBJECT_STR:
        return hash_bytes(hash, via->str.ptr, via->str.size);
    case MSGPACK_OBJECT_BIN:
        return hash_bytes(hash, via->bin.ptr, via->bin.size);
    case MSGPACK_OBJECT_BOOLEAN:
        return hash_pair(hash, via->boolean);
    case MSGPACK_OBJECT_NIL:
    case MSGPACK_OBJECT_MAP: /* No record can read these two. */
    case MSGPACK_OBJECT_EXT:
        return hash_pair(hash, 0);
    default:
        return hash_pair(hash, via->u64);
    }
}

uint64_t record_digest(struct record *in)
{
    if (!in->left)
        return 0;
    in->left--;
    return digest(0, in->next++);
}
