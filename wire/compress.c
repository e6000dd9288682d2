#include "wire/compress.h"

#include "base/memory.h"

#include <errno.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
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

size_t compress_frame_size(const void *frames, size_t size)
{
    size_t length = ZSTD_findFrameCompressedSize(frames, size);
    return ZSTD_isError(length) ? size : length;
}

/* ISA-L is several times quicker than zlib, in which export would spend most of its time. */
void gzip_append(struct buffer *out, const void *bytes, size_t size)
{
    size_t room = size + size / 1024 + KIB; /* What cannot be compressed is stored in blocks. */
    struct isal_zstream *stream = xcalloc(1, sizeof(*stream) + ISAL_DEF_LVL1_DEFAULT);
    isal_deflate_stateless_init(stream);
    stream->gzip_flag = IGZIP_GZIP;
    stream->end_of_stream = 1;
    stream->level = 1;
    stream->level_buf = (uint8_t *)(stream + 1);
    stream->level_buf_size = ISAL_DEF_LVL1_DEFAULT;
    stream->next_in = (uint8_t *)bytes;
    stream->avail_in = (uint32_t)size;
    stream->next_out = (uint8_t *)buffer_reserve(out, room);
    stream->avail_out = (uint32_t)room;
    if (isal_deflate_stateless(stream) != COMP_OK)
        abort();
    buffer_commit(out, stream->total_out);
    free(stream);
}
