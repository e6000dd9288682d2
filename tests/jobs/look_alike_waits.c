/* Three waits whose stacks have the same size. `chosen` picks one, and leaves no trace on the
 * stack. */
#include <time.h>

int chosen;
static volatile unsigned long turns;

#define WAIT(n)                                                                                    \
    __attribute__((noinline)) static void leaf_##n(void)                                           \
    {                                                                                              \
        for (clock_t end = clock() + CLOCKS_PER_SEC / 100; clock() < end;)                         \
            for (int i = 0; i < 2000; i++)                                                         \
                turns += (n) + 1;                                                                  \
    }                                                                                              \
    __attribute__((noinline)) static void native_##n(void)                                         \
    {                                                                                              \
        descend(20, leaf_##n);                                                                     \
    }

/* Puts several unchanging blocks of the stack between a leaf and the caller that chose it. */
__attribute__((noinline)) static void descend(int levels, void (*leaf)(void))
{
    volatile char room[200] = {0};
    if (levels)
        descend(levels - 1, leaf);
    else
        leaf();
    turns += room[0];
}

WAIT(0)
WAIT(1)
WAIT(2)

static void (*const natives[])(void) = {native_0, native_1, native_2};
static void (*const leaves[])(void) = {leaf_0, leaf_1, leaf_2};

void wait_below_native_caller(void);
void wait_below_native_caller(void)
{
    natives[chosen]();
}

void wait_directly(void);
void wait_directly(void)
{
    leaves[chosen]();
}
