/* Takes the place of zstd, behind which a mutation would reach none of our own parsers. */
#include "base/buffer.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

/* A frame ends with END; the last needs none. The fuzzer learns that, so in data it is escaped. */
#define MARK "\301end"
#define END MARK "\301"
#define ESCAPED MARK "\\"

void plain_compress(struct buffer *out, const void *bytes,
                    size_t size) __asm__("__wrap_compress_append");
void plain_compress_noisy(struct buffer *out, const void *bytes, size_t size,
                          size_t noise) __asm__("__wrap_compress_append_noisy");
int plain_decompress(struct buffer *out, const void *frame, size_t size,
                     size_t limit) __asm__("__wrap_decompress_append");

size_t plain_frame_size(const void *frames, size_t size) __asm__("__wrap_compress_frame_size");

static void append_replacing(struct buffer *out, const char *bytes, size_t size, const char *old,
                             const char *new)
{
    for (const char *at; size && (at = memmem(bytes, size, old, strlen(old)));) {
        buffer_append(out, bytes, (size_t)(at - bytes));
        buffer_puts(out, new);
        size -= (size_t)(at - bytes) + strlen(old);
        bytes = at + strlen(old);
    }
    buffer_append(out, bytes, size);
}

void plain_compress(struct buffer *out, const void *bytes, size_t size)
{
    append_replacing(out, bytes, size, MARK, ESCAPED);
    buffer_puts(out, END);
}

void plain_compress_noisy(struct buffer *out, const void *bytes, size_t size,
                          size_t noise __attribute__((unused)))
{
    plain_compress(out, bytes, size);
}

size_t plain_frame_size(const void *frames, size_t size)
{
    const char *end = size ? memmem(frames, size, END, strlen(END)) : NULL;
    return end ? (size_t)(end - (const char *)frames) + strlen(END) : size;
}

int plain_decompress(struct buffer *out, const void *frame, size_t size, size_t limit)
{
    if (size > limit)
        return -EFBIG;
    bool ended =
        size >= strlen(END) && !memcmp((const char *)frame + size - strlen(END), END, strlen(END));
    append_replacing(out, frame, ended ? size - strlen(END) : size, ESCAPED, MARK);
    return 0;
}
