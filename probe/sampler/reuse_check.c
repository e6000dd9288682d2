#include "probe/sampler/reuse_check.h"

#include "base/log.h"

#include <inttypes.h>

#define DIFFERENCES_LOGGED_MAX 32

void reuse_check_sample(struct reuse_check *check, const struct aggregator *aggregator,
                        struct target *target, const struct sample_record *record, uint64_t stack)
{
    struct capture whole = capture_of_sample(record);
    const struct assembly *assembly =
        assembler_run(aggregator->assembler, target, &whole, record->taken_ns);
    if (assembly && assembly->lacks_code) /* It may have been freed since the sample was named. */
        return;
    struct frame *frames[STACK_DEPTH_MAX];
    size_t depth = dictionary_expand(&aggregator->window.batch.dictionary, stack, frames);
    size_t left = assembly ? assembly->depth : 0, same = 0;
    for (; left && same < depth && assembly->frames[left - 1]->id == frames[same]->id; left--)
        same++;
    check->checked++;
    check->partial += record->stack_unchanged != 0;
    if ((left || same < depth) && check->differing++ < DIFFERENCES_LOGGED_MAX)
        log_line("%zu frames from its root, a sample has %s where its whole capture has %s", same,
                 same < depth ? frames[same]->name : "nothing",
                 left ? assembly->frames[left - 1]->name : "nothing");
}

void reuse_check_log(const struct reuse_check *check, uint64_t reused)
{
    log_line("checked %" PRIu64 " samples: %" PRIu64 " needed only a part sent, %" PRIu64
             " reused a stack id, and %" PRIu64 " differed from their whole captures",
             check->checked, check->partial, reused, check->differing);
}
