/*
 * Finds how much of a stack is the same as in the CPU's previous sample. Part of sampler.bpf.c.
 *
 * A thread that spins in a wait has a CPU to itself, and changes only its innermost frames. Its
 * stack is hashed in blocks, from the top down. The agent keeps the previous sample, and is sent
 * only the bytes below the unchanged blocks.
 */
#pragma once

#define STACK_BLOCKS_MAX (KEPT_STACK_MAX / STACK_BLOCK_SIZE)
#define BLOCKS_AT_ONCE (PAGE_SIZE_MIN / STACK_BLOCK_SIZE)
#define BLOCK_WORDS (STACK_BLOCK_SIZE / 8)

/* Four lanes, so that the multiplications overlap. A change of one word always changes the hash. */
static __always_inline __u64 hash_block(const __u64 *words)
{
    __u64 a = 1, b = 2, c = 3, d = 4;
#pragma unroll
    for (int i = 0; i < BLOCK_WORDS; i += 8) {
        a = walk_mix((a ^ words[i]) * WALK_MULTIPLIER, words[i + 4]);
        b = walk_mix((b ^ words[i + 1]) * WALK_MULTIPLIER, words[i + 5]);
        c = walk_mix((c ^ words[i + 2]) * WALK_MULTIPLIER, words[i + 6]);
        d = walk_mix((d ^ words[i + 3]) * WALK_MULTIPLIER, words[i + 7]);
        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d) : : "memory"); /* No spills. */
    }
    return walk_mix(walk_mix(walk_mix(walk_mix(0, a), b), c), d);
}

/* Compares the block with this number from the top, which is at `position` in `page_copy`. */
__noinline int compare_block(__u64 number, __u64 position)
{
    struct scratch *s = scratch_of(SLOT_TIMER);
    if (!s || number >= STACK_BLOCKS_MAX || position >= BLOCKS_AT_ONCE)
        return 0;
    __u64 hash = hash_block(&s->page_copy[position * BLOCK_WORDS]);
    if (number == s->blocks_same && number < s->blocks_known && hash == s->block_hashes[number])
        s->blocks_same++;
    s->block_hashes[number] = hash;
    return 0;
}

/* Reads and compares some blocks, from this number down. Returns whether they could be read. */
__noinline int compare_blocks(__u64 first)
{
    struct scratch *s = scratch_of(SLOT_TIMER);
    if (!s)
        return 0;
    __u64 count = s->blocks - first < BLOCKS_AT_ONCE ? s->blocks - first : BLOCKS_AT_ONCE;
    __u64 size = count * STACK_BLOCK_SIZE;
    __asm__ volatile("" : "+r"(size));
    if (size > PAGE_SIZE_MIN ||
        bpf_probe_read_user(s->page_copy, size,
                            (const void *)(s->stack_top - first * STACK_BLOCK_SIZE - size)))
        return 0;
    for (__u64 i = 0; i < BLOCKS_AT_ONCE && i < count; i++)
        compare_block(first + i, count - 1 - i);
    return 1;
}

/*
 * For a sample whose `keep` is still that of the previous one. Returns how many bytes at the top of
 * its stack are unchanged, or -1 if the stack cannot be compared.
 */
__noinline int stack_diff_update(void)
{
    struct scratch *s = scratch_of(SLOT_TIMER);
    if (!s || s->head.stack_size > KEPT_STACK_MAX)
        return -1;
    __u64 top = s->head.at.thread.registers[CPU_SP] - RED_ZONE + s->head.stack_size;
    s->blocks_known = s->head.keep && s->stack_top == top ? s->blocks : 0;
    s->stack_top = top;
    s->blocks = s->head.stack_size / STACK_BLOCK_SIZE;
    s->blocks_same = 0;
    for (__u64 first = 0; first < STACK_BLOCKS_MAX && first < s->blocks; first += BLOCKS_AT_ONCE)
        if (!compare_blocks(first))
            return -1;
    return (int)(s->blocks_same * STACK_BLOCK_SIZE);
}
