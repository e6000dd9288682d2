/* Takes the place of zstd, behind which a mutation would reach none of our own parsers. */
#include "base/buffer.h"

#include <errno.h>

void plain_compress(struct buffer *out, const void *bytes,
                    size_t size) __asm__("__wrap_compress_append");
int plain_decompress(struct buffer *out, const void *frame, size_t size,
                     size_t limit) __asm__("__wrap_decompress_append");

void plain_compress(struct buffer *out, const void *bytes, size_t size)
{
    buffer_append(out, bytes, size);
}

int plain_decompress(struct buffer *out, const void *frame, size_t size, size_t limit)
{
    if (size > limit)
        return -EFBIG;
    buffer_append(out, frame, size);
    return 0;
}
