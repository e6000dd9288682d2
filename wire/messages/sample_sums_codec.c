/* Two compressed runs of varints: the sum for each stack, and the sum for each rank. */
#include "wire/messages/sample_sums_codec.h"

#include "base/varint.h"
#include "wire/msgpack/compress.h"

#define SKIMMED_STACKS 32

static void append_amount(struct buffer *out, struct amount amount)
{
    varint_append(out, amount.count);
    varint_append(out, amount.us);
}

static struct amount read_amount(struct cursor *in)
{
    uint64_t count = varint_read(in);
    return (struct amount){count, varint_read(in)};
}

/* A count of 0 means that only the lowest and the highest rank follow. */
static void append_ranks(struct buffer *out, const struct sample_sums *sums,
                         const struct stack_sum *stack)
{
    struct rank_range ranges[STACK_RANGES_MAX];
    size_t count = sample_sums_ranges(sums, stack, ranges);
    varint_append(out, stack->widened ? 0 : count);
    int32_t at = 0;
    for (size_t i = 0; i < count; at = ranges[i++].last) {
        varint_append(out, (uint32_t)(ranges[i].first - at));
        varint_append(out, (uint32_t)(ranges[i].last - ranges[i].first));
    }
}

static void read_ranks(struct cursor *in, struct sample_sums *sums, struct stack_sum *stack)
{
    uint64_t count = varint_read(in), at = 0;
    for (uint64_t i = 0; i < MAX(count, 1) && !in->failed; i++) {
        uint64_t first = at + varint_read(in);
        at = first + varint_read(in);
        if (first > at || at > RANK_MAX)
            in->failed = true;
        else
            sample_sums_note_ranks(sums, stack, (struct rank_range){(int32_t)first, (int32_t)at},
                                   !count);
    }
}

/* Each run of stacks is first skimmed for its ids, since their entries are seldom in a cache. */
static void read_stacks(struct cursor *in, struct sample_sums *sums)
{
    while (cursor_left(in)) {
        uint64_t ids[SKIMMED_STACKS];
        size_t count = 0;
        for (struct cursor ahead = *in; count < SKIMMED_STACKS && cursor_left(&ahead);) {
            ids[count++] = cursor_uint(&ahead, sizeof(*ids));
            read_amount(&ahead);
            uint64_t ranges = varint_read(&ahead);
            for (uint64_t i = 0; i / 2 < MAX(ranges, 1) && !ahead.failed; i++)
                varint_read(&ahead);
        }
        sample_sums_prefetch(sums, ids, count);
        while (count-- && !in->failed) {
            uint64_t id = cursor_uint(in, sizeof(id));
            read_ranks(in, sums, sample_sums_add_stack(sums, id, read_amount(in)));
        }
    }
}

static void pack_compressed(struct buffer *out, struct buffer *plain)
{
    CLEANUP(buffer_free) struct buffer packed = {0};
    compress_append(&packed, plain->data, plain->size);
    pack_bytes(out, packed.data, packed.size);
    buffer_free(plain);
}

static struct cursor unpack_compressed(struct record *in, struct buffer *plain)
{
    struct cursor packed = record_cursor(in);
    buffer_truncate(plain, 0);
    record_require(in, decompress_append(plain, packed.data, packed.size, DOCUMENT_BYTES_MAX) == 0);
    return cursor_over(plain->data, plain->size);
}

void pack_sample_sums(struct buffer *out, const struct sample_sums *sums)
{
    struct buffer plain = {0};
    pack_array(out, 2);
    ARRAY_EACH (stack, &sums->stacks) {
        buffer_append(&plain, &stack->id, sizeof(stack->id));
        append_amount(&plain, stack->amount);
        append_ranks(&plain, sums, stack);
    }
    pack_compressed(out, &plain);
    int64_t rank = 0;
    for (size_t i = 0; i < sums->ranks.count; rank = sums->ranks.items[i++].rank) {
        varint_append(&plain, zigzag((uint64_t)(sums->ranks.items[i].rank - rank)));
        append_amount(&plain, sums->ranks.items[i].amount);
    }
    pack_compressed(out, &plain);
}

void unpack_sample_sums(struct record *in, struct sample_sums *sums)
{
    struct record fields = record_array(in);
    CLEANUP(buffer_free) struct buffer plain = {0};
    struct cursor numbers = unpack_compressed(&fields, &plain);
    read_stacks(&numbers, sums);
    record_require(in, !numbers.failed);
    numbers = unpack_compressed(&fields, &plain);
    for (uint64_t rank = 0; cursor_left(&numbers);) {
        rank += unzigzag(varint_read(&numbers));
        if (!record_require(in, rank <= RANK_MAX))
            break;
        sample_sums_add_rank(sums, (int32_t)rank, read_amount(&numbers));
    }
    record_require(in, !numbers.failed);
}
