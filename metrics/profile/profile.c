#include "metrics/profile/profile.h"

#include "base/clock.h"
#include "base/intern.h"
#include "base/text.h"
#include "metrics/profile/plumbing.h"

#include <math.h>
#include <string.h>
#include <time.h>

static const char *const type_names[PROFILE_TYPES] = {"cpu", "off_cpu", "wall"};

const char *profile_type_name(enum profile_type type)
{
    return type_names[type];
}

const char *profile_unit(enum profile_type type)
{
    return type == PROFILE_CPU ? "samples" : "microseconds";
}

uint64_t profile_value(enum profile_type type, const struct sample *sample)
{
    if (type == PROFILE_CPU)
        return sample->origin == ORIGIN_CPU ? sample->count : 0;
    if (type == PROFILE_OFF_CPU && sample->origin != ORIGIN_OFF_CPU)
        return 0;
    return sample->ns / MICROSECOND + (sample->ns % MICROSECOND >= MICROSECOND / 2);
}

bool phase_matches(const char *path, const char *wanted)
{
    static const char separator[] = " / ";
    size_t length = strlen(wanted);
    for (const char *at = path; length; at += strlen(separator)) {
        if (text_starts_with(at, wanted) &&
            (!at[length] || text_starts_with(at + length, separator)))
            return true;
        if (!(at = strstr(at, separator)))
            return false;
    }
    return true;
}

struct profile_stack *profile_stack(struct profile *profile, uint64_t id)
{
    size_t at = ARRAY_INTERN(&profile->stacks, &profile->stack_positions, id,
                             (struct profile_stack){.id = id});
    return &profile->stacks.items[at];
}

struct profile_rank *profile_rank(struct profile *profile, int32_t rank)
{
    size_t at = ARRAY_INTERN(&profile->ranks, &profile->rank_positions, (uint64_t)rank,
                             (struct profile_rank){.rank = rank});
    return &profile->ranks.items[at];
}

void profile_add(struct profile *profile, uint64_t id, int32_t rank, uint64_t value)
{
    if (!value)
        return;
    struct profile_stack *stack = profile_stack(profile, id);
    stack->value += value;
    rankset_add(&stack->ranks, rank);
    profile_rank(profile, rank)->value += value;
    profile->total += value;
}

static void free_stacks(struct profile *profile)
{
    ARRAY_EACH (stack, &profile->stacks)
        rankset_free(&stack->ranks);
    free(profile->stacks.items);
    index_free(&profile->stack_positions);
    dictionary_free(&profile->dictionary);
}

#define NOTE_NO_PYTHON "[no python frame]"

struct stack_folding {
    const struct dictionary *from;
    struct dictionary *to;
    bool *has_python; /* This and `ids` are indexed by a stack's position plus one. */
    uint64_t *ids;
};

/*
 * Whether a stack folds to its caller's folded stack plus its own frame. That holds if the callers
 * have a Python frame, and neither this frame nor its caller's is the interpreter's.
 */
static bool continues_caller(const struct stack_folding *folding, const struct stack *stack)
{
    const struct dictionary *from = folding->from;
    return folding->has_python[stack->parent] && !from->frames.items[stack->frame]->interpreter &&
           !from->frames.items[from->stacks.items[stack->parent - 1].frame]->interpreter;
}

static uint64_t fold(struct stack_folding *folding, uint64_t id)
{
    const struct dictionary *from = folding->from;
    uint32_t below[STACK_DEPTH_MAX], at = (uint32_t)index_get(&from->stack_positions, id);
    size_t count = 0;
    while (at && !folding->ids[at] && count < STACK_DEPTH_MAX &&
           continues_caller(folding, &from->stacks.items[at - 1])) {
        below[count++] = at;
        at = from->stacks.items[at - 1].parent;
    }
    if (at && !folding->ids[at]) {
        struct frame *frames[STACK_DEPTH_MAX];
        size_t depth = dictionary_expand(from, from->stacks.items[at - 1].id, frames);
        folding->ids[at] = dictionary_add(folding->to, frames, plumbing_fold(frames, depth));
    }
    for (id = folding->ids[at]; count--;) {
        struct frame *frame = from->frames.items[from->stacks.items[below[count] - 1].frame];
        id = folding->ids[below[count]] = dictionary_extend(folding->to, id, frame);
    }
    return id;
}

/* Gives each stack the id that `new_id` makes of its own, and merges those that become equal. */
static void rewrite_stacks(struct profile *profile,
                           uint64_t (*new_id)(struct stack_folding *, uint64_t))
{
    struct profile folded = {0};
    struct index new_ids = {0};
    const struct dictionary *from = &profile->dictionary;
    struct stack_folding folding = {from, &folded.dictionary,
                                    xcalloc(from->stacks.count + 1, sizeof(bool)),
                                    xcalloc(from->stacks.count + 1, sizeof(uint64_t))};
    index_reserve(&folded.stack_positions, profile->stacks.count);
    index_reserve(&folded.dictionary.stack_positions, from->stacks.count);
    for (size_t i = 0; i < from->stacks.count; i++)
        folding.has_python[i + 1] =
            folding.has_python[from->stacks.items[i].parent] ||
            from->frames.items[from->stacks.items[i].frame]->kind == FRAME_PYTHON;
    ARRAY_EACH (stack, &profile->stacks) {
        uint64_t id = new_id(&folding, stack->id);
        struct profile_stack *merged = profile_stack(&folded, id);
        merged->value += stack->value;
        rankset_add_all(&merged->ranks, &stack->ranks);
        if (profile->breakdown.row_count)
            index_set(&new_ids, stack->id, id);
    }
    breakdown_rename_stacks(&profile->breakdown, &new_ids);
    index_free(&new_ids);
    free(folding.has_python);
    free(folding.ids);
    free_stacks(profile);
    profile->stacks = folded.stacks;
    profile->stack_positions = folded.stack_positions;
    profile->dictionary = folded.dictionary;
}

void profile_fold_plumbing(struct profile *profile)
{
    rewrite_stacks(profile, fold);
}

static uint64_t keep_python(struct stack_folding *folding, uint64_t id)
{
    struct frame *frames[STACK_DEPTH_MAX];
    size_t depth = dictionary_expand(folding->from, id, frames), kept = 0;
    for (size_t i = 0; i < depth; i++)
        if (frames[i]->kind == FRAME_PYTHON)
            frames[kept++] = frames[i];
    if (kept)
        return dictionary_add(folding->to, frames, kept);
    struct frame *note = frame_new(&(struct frame){.kind = FRAME_NOTE, .name = NOTE_NO_PYTHON});
    id = dictionary_add(folding->to, &note, 1);
    frame_release(note);
    return id;
}

void profile_keep_python(struct profile *profile)
{
    rewrite_stacks(profile, keep_python);
    profile_sort(profile);
}

static int compare_stacks(const void *left, const void *right)
{
    const struct profile_stack *a = left, *b = right;
    return a->value != b->value ? COMPARE(b->value, a->value) : COMPARE(a->id, b->id);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct profile_rank *a = left, *b = right;
    return COMPARE(a->rank, b->rank);
}

void profile_sort(struct profile *profile)
{
    ARRAY_SORT(&profile->stacks, compare_stacks);
    ARRAY_SORT(&profile->ranks, compare_ranks);
    for (size_t i = 0; i < profile->stacks.count; i++)
        index_set(&profile->stack_positions, profile->stacks.items[i].id, i + 1);
    for (size_t i = 0; i < profile->ranks.count; i++)
        index_set(&profile->rank_positions, (uint64_t)profile->ranks.items[i].rank, i + 1);
    breakdown_sort(&profile->breakdown);
}

void profile_rank_set(const struct profile *profile, struct rankset *out)
{
    ARRAY_EACH (rank, &profile->ranks)
        rankset_add(out, rank->rank);
}

void profile_name_ranks(const struct profile *profile, struct buffer *out)
{
    CLEANUP(rankset_free) struct rankset ranks = {0};
    profile_rank_set(profile, &ranks);
    buffer_puts(out, profile->ranks.count == 1 ? "rank " : "ranks ");
    rankset_format(&ranks, out);
}

static void append_time(uint64_t wall_ns, struct buffer *out)
{
    time_t seconds = (time_t)(wall_ns / SECOND);
    struct tm fields;
    char text[32] = "";
    strftime(text, sizeof(text), "%FT%TZ", gmtime_r(&seconds, &fields));
    buffer_puts(out, text);
}

void profile_name_side(const struct profile *profile, const struct profile *other,
                       struct buffer *out)
{
    profile_name_ranks(profile, out);
    if (!other)
        return;
    CLEANUP(rankset_free) struct rankset ours = {0}, theirs = {0};
    profile_rank_set(profile, &ours);
    profile_rank_set(other, &theirs);
    if (strcmp(profile->job, other->job) != 0) {
        buffer_puts(out, " of job ");
        text_append_printable(out, profile->job);
    } else if (rankset_equal(&ours, &theirs) && profile->end_ns) {
        buffer_puts(out, " from ");
        append_time(profile->start_ns, out);
    }
}

double profile_ms_per_step(const struct profile *profile, uint64_t value)
{
    double steps = profile->steps * (double)profile->ranks.count;
    return steps > 0 ? (double)value * (double)profile->sample_ns / MILLISECOND / steps : 0;
}

bool profiles_have_steps(const struct profile *profile, const struct profile *against)
{
    return against && profile_ms_per_step(profile, profile->total) > 0 &&
           profile_ms_per_step(against, against->total) > 0;
}

uint64_t profile_scale_against(const struct profile *profile, const struct profile *against,
                               uint64_t value)
{
    if (!profiles_have_steps(profile, against))
        return value;
    double scaled = profile_ms_per_step(against, value) / profile_ms_per_step(profile, 1);
    return (uint64_t)fmin(round(scaled), 1e18);
}

uint64_t profile_truncated(const struct profile *profile)
{
    const struct dictionary *dictionary = &profile->dictionary;
    CLEANUP_FREE bool *truncated =
        xcalloc(dictionary->stacks.count + 1, sizeof(*truncated)); /* By position + 1. */
    for (size_t i = 0; i < dictionary->stacks.count; i++) {
        const struct stack *stack = &dictionary->stacks.items[i];
        const struct frame *frame = dictionary->frames.items[stack->frame];
        truncated[i + 1] = stack->parent
                               ? truncated[stack->parent]
                               : frame->kind == FRAME_NOTE && !strcmp(frame->name, NOTE_TRUNCATED);
    }
    uint64_t value = 0;
    for (size_t i = 0; i < profile->stacks.count; i++)
        if (truncated[index_get(&dictionary->stack_positions, profile->stacks.items[i].id)])
            value += profile->stacks.items[i].value;
    return value;
}

void profile_clear(struct profile *profile)
{
    free_stacks(profile);
    free(profile->ranks.items);
    index_free(&profile->rank_positions);
    rankset_free(&profile->missing);
    breakdown_clear(&profile->breakdown);
    *profile = (struct profile){0};
}
