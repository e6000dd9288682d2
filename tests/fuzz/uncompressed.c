/* Takes the place of zstd, behind which a mutation would reach none of our own parsers. */
#include "base/buffer.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#define END                                                                                        \
    "\xc1"                                                                                         \
    "end"                                                                                          \
    "\xc1" /* Of a frame. The last one needs none. */

void plain_compress(struct buffer *out, const void *bytes,
                    size_t size) __asm__("__wrap_compress_append");
void plain_compress_noisy(struct buffer *out, const void *bytes, size_t size,
                          size_t noise) __asm__("__wrap_compress_append_noisy");
int plain_decompress(struct buffer *out, const void *frame, size_t size,
                     size_t limit) __asm__("__wrap_decompress_append");

size_t plain_frame_size(const void *frames, size_t size) __asm__("__wrap_compress_frame_size");

void plain_compress(struct buffer *out, const void *bytes, size_t size)
{
    buffer_append(out, bytes, size);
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
    buffer_append(out, frame, ended ? size - strlen(END) : size);
    return 0;
}
