#include "metrics/profile/calltree.h"

#include "base/hash.h"
#include "base/intern.h"
#include "metrics/profile/label.h"

struct calltree_builder {
    struct calltree tree;
    struct index labels; /* From a hash of the text to a position plus one. */
    struct index calls;  /* From a parent and a label to a position plus one. */
};

static uint32_t intern_label(struct calltree_builder *builder, const struct frame *frame)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    label_append(&text, frame);
    size_t at = ARRAY_INTERN(&builder->tree.labels, &builder->labels, hash_text(0, text.data),
                             (struct call_label){buffer_take(&text), frame->kind, frame});
    return (uint32_t)at;
}

static uint32_t intern_call(struct calltree_builder *builder, uint32_t parent, uint32_t label)
{
    struct calltree *tree = &builder->tree;
    uint32_t depth = tree->calls.items[parent].depth + 1;
    return (uint32_t)ARRAY_INTERN(&tree->calls, &builder->calls, (uint64_t)parent << 32 | label,
                                  (struct call){.label = label, .depth = depth, .parent = parent});
}

static void add_profile(struct calltree_builder *builder, const struct profile *profile,
                        enum side side)
{
    const struct dictionary *dictionary = &profile->dictionary;
    CLEANUP_FREE uint32_t *labels = xcalloc(dictionary->frames.count + 1, sizeof(*labels));
    for (size_t i = 0; i < dictionary->frames.count; i++)
        labels[i] = intern_label(builder, dictionary->frames.items[i]);
    CLEANUP_FREE uint32_t *calls =
        xcalloc(dictionary->stacks.count + 1, sizeof(*calls)); /* By position + 1. */
    ARRAY_RESERVE(&builder->tree.calls, dictionary->stacks.count);
    index_reserve(&builder->calls, builder->tree.calls.capacity);
    for (size_t i = 0; i < dictionary->stacks.count; i++) {
        const struct stack *stack = &dictionary->stacks.items[i];
        calls[i + 1] = intern_call(builder, calls[stack->parent], labels[stack->frame]);
    }
    ARRAY_EACH (stack, &profile->stacks) {
        uint32_t at = calls[index_get(&dictionary->stack_positions, stack->id)];
        struct call *call = &builder->tree.calls.items[at];
        call->self[side] += stack->value;
        call->total[side] += stack->value;
        rankset_add_all(&call->ranks, &stack->ranks);
        rankset_add_all(&call->self_ranks, &stack->ranks);
    }
}

struct call_sort_key {
    uint32_t at, parent;
    double share; /* 0 when ordering by label. */
    const char *label;
};

static int compare_calls(const void *left, const void *right)
{
    const struct call_sort_key *a = left, *b = right;
    if (a->parent != b->parent)
        return COMPARE(a->parent, b->parent);
    return a->share != b->share ? COMPARE(b->share, a->share) : strcmp(a->label, b->label);
}

static void link_calls(struct calltree *tree, enum call_order order)
{
    size_t count = tree->calls.count - 1;
    CLEANUP_FREE struct call_sort_key *sorted = xcalloc(count + 1, sizeof(*sorted));
    for (uint32_t at = 1; at <= count; at++) {
        const struct call *call = &tree->calls.items[at];
        double share = order == ORDER_BY_LABEL ? 0 : calltree_larger_share(tree, call->total);
        sorted[at - 1] =
            (struct call_sort_key){at, call->parent, share, calltree_label(tree, at)->text};
    }
    qsort(sorted, count, sizeof(*sorted), compare_calls);
    while (count--) {
        struct call *call = &tree->calls.items[sorted[count].at];
        call->next_sibling = tree->calls.items[call->parent].first_child;
        tree->calls.items[call->parent].first_child = sorted[count].at;
    }
}

static void set_wholes(struct calltree *tree, const struct profile *profile,
                       const struct profile *against)
{
    const struct profile *sides[SIDES] = {profile, against};
    if (against && profiles_have_steps(profile, against))
        tree->step_ms = MAX(profile_ms_per_step(profile, profile->total),
                            profile_ms_per_step(against, against->total));
    for (enum side side = 0; side < SIDES; side++)
        tree->whole[side] = tree->step_ms > 0 ? tree->step_ms / profile_ms_per_step(sides[side], 1)
                                              : (double)tree->calls.items[0].total[side];
}

struct calltree calltree_build(const struct profile *profile, const struct profile *against,
                               enum call_order order)
{
    struct calltree_builder builder = {0};
    (void)ARRAY_PUSH(&builder.tree.calls);
    add_profile(&builder, profile, SIDE_MAIN);
    if (against)
        add_profile(&builder, against, SIDE_AGAINST);
    index_free(&builder.labels);
    index_free(&builder.calls);

    /* A callee always comes after its caller. */
    struct call *calls = builder.tree.calls.items;
    for (size_t i = builder.tree.calls.count - 1; i > 0; i--) {
        struct call *parent = &calls[calls[i].parent];
        for (enum side side = 0; side < SIDES; side++)
            parent->total[side] += calls[i].total[side];
        rankset_add_all(&parent->ranks, &calls[i].ranks);
    }
    set_wholes(&builder.tree, profile, against);
    link_calls(&builder.tree, order);
    return builder.tree;
}

void calltree_free(struct calltree *tree)
{
    ARRAY_EACH (call, &tree->calls) {
        rankset_free(&call->ranks);
        rankset_free(&call->self_ranks);
    }
    ARRAY_EACH (label, &tree->labels)
        free(label->text);
    free(tree->calls.items);
    free(tree->labels.items);
    *tree = (struct calltree){0};
}

uint32_t calltree_next(const struct calltree *tree, uint32_t at, bool descend)
{
    const struct call *calls = tree->calls.items;
    if (descend && calls[at].first_child)
        return calls[at].first_child;
    while (at && !calls[at].next_sibling)
        at = calls[at].parent;
    return calls[at].next_sibling;
}

size_t calltree_path(const struct calltree *tree, uint32_t at, uint32_t labels[STACK_DEPTH_MAX])
{
    size_t depth = tree->calls.items[at].depth;
    for (size_t i = depth; i--; at = tree->calls.items[at].parent)
        if (i < STACK_DEPTH_MAX)
            labels[i] = tree->calls.items[at].label;
    return MIN(depth, (size_t)STACK_DEPTH_MAX);
}

double calltree_share(const struct calltree *tree, const uint64_t value[SIDES], enum side side)
{
    return tree->whole[side] > 0 ? (double)value[side] / tree->whole[side] : 0;
}

double calltree_larger_share(const struct calltree *tree, const uint64_t value[SIDES])
{
    double own = calltree_share(tree, value, SIDE_MAIN);
    double against = calltree_share(tree, value, SIDE_AGAINST);
    return MAX(own, against);
}

double calltree_difference(const struct calltree *tree, const uint64_t value[SIDES])
{
    return calltree_share(tree, value, SIDE_MAIN) - calltree_share(tree, value, SIDE_AGAINST);
}
