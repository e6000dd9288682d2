#include "wire/compress.h"

#include <errno.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#define LEVEL 1 /* Agents share their cores with the job. */

void compress_append(struct buffer *out, const void *bytes, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        abort();
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1); /* SQLite keeps none. */
    size_t written = ZSTD_compress2(context, buffer_reserve(out, room), room, bytes, size);
    ZSTD_freeCCtx(context);
    if (ZSTD_isError(written))
        abort(); /* With this much room, only memory can have run out. */
    buffer_commit(out, written);
}

int decompress_append(struct buffer *out, const void *frame, size_t size, size_t limit)
{
    unsigned long long claimed = ZSTD_getFrameContentSize(frame, size);
    if (claimed == ZSTD_CONTENTSIZE_ERROR || claimed == ZSTD_CONTENTSIZE_UNKNOWN)
        return -EBADMSG;
    if (claimed > limit)
        return -EFBIG;
    size_t written = ZSTD_decompress(buffer_reserve(out, claimed), claimed, frame, size);
    buffer_commit(out, written == claimed ? written : 0);
    return written == claimed ? 0 : -EBADMSG;
}

void gzip_append(struct buffer *out, const void *bytes, size_t size)
{
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)size};
    if (deflateInit2(&stream, LEVEL, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) != Z_OK)
        abort();
    stream.avail_out = (uInt)deflateBound(&stream, size);
    stream.next_out = (Bytef *)buffer_reserve(out, stream.avail_out);
    if (deflate(&stream, Z_FINISH) != Z_STREAM_END)
        abort();
    buffer_commit(out, stream.total_out);
    deflateEnd(&stream);
}
