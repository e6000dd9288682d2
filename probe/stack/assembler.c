/*
 * Each entry into CPython's evaluation loop runs a group of Python frames. From 3.10 it leaves a
 * record on the C stack, whose address tells which native frame the group belongs to. Before 3.10,
 * groups are matched with the loop's native frames by counting from the root. So are those of a
 * thread in several interpreters before 3.12, since each interpreter chains its own records.
 */
#include "probe/stack/assembler.h"

#include "base/hash.h"

#define EVALUATOR "_PyEval_EvalFrameDefault"
#define PREFETCH_BYTES (24 * KIB)
#define REFRESH_GAP_MIN_NS (100 * MILLISECOND) /* After a stack that could not be unwound. */
#define REFRESH_AGE_MIN_NS (2 * SECOND) /* In case one library replaced another of its size. */
#define REFRESH_COST_SHARE 30000        /* Such refreshes take 1 part in this of a core. */

_Static_assert(KERNEL_FRAMES_MAX + NATIVE_FRAMES_MAX + PYTHON_FRAMES_MAX + 4 <= STACK_DEPTH_MAX,
               "");

struct group {
    size_t start, end; /* Its innermost frame, and past its outermost. */
    uint64_t anchor;   /* An address within its native frame. */
};

struct assembler {
    struct kernel_frames kernel;
    struct frame *truncated, *unknown_python, *running, *exiting;
    struct native_stack native;
    struct group groups[PYTHON_FRAMES_MAX];
    size_t group_count;
    uint64_t anchors[NATIVE_FRAMES_MAX];
    struct assembly assembly;
};

static struct frame *note(const char *name)
{
    return frame_new(&(struct frame){.kind = FRAME_NOTE, .name = name});
}

struct assembler *assembler_new(struct loader *loader)
{
    struct assembler *assembler = NEW(struct assembler);
    assembler->kernel.loader = loader;
    assembler->truncated = note(NOTE_TRUNCATED);
    assembler->unknown_python = note(NOTE_UNKNOWN_PYTHON);
    assembler->running = note(NOTE_RUNNING);
    assembler->exiting = note(NOTE_EXITING);
    return assembler;
}

void assembler_free(struct assembler *assembler)
{
    if (!assembler)
        return;
    kernel_frames_free(&assembler->kernel);
    frame_release(assembler->truncated);
    frame_release(assembler->unknown_python);
    frame_release(assembler->running);
    frame_release(assembler->exiting);
    free(assembler);
}

static void emit(struct assembler *a, struct frame *frame, const struct python_frame *python)
{
    a->assembly.python[a->assembly.depth] = python;
    a->assembly.frames[a->assembly.depth++] = frame;
}

static void emit_kernel(struct assembler *a, const struct capture *capture)
{
    for (size_t i = 0; i < capture->kernel_depth; i++)
        emit(a, kernel_frames_at(&a->kernel, capture->kernel[i] - (i > 0)), NULL);
    const char *line = capture->kernel_names;
    while (line && *line && a->assembly.depth < KERNEL_FRAMES_MAX) {
        char name[256] = "";
        size_t length = strcspn(line, "\n");
        memcpy(name, line, MIN(length, sizeof(name) - 1));
        emit(a, kernel_frames_named(&a->kernel, name), NULL);
        line += length + (line[length] == '\n');
    }
}

static void unwind_once(struct assembler *a, struct target *target, const struct capture *capture)
{
    struct code_map map = target_code_map(target);
    target->generated.met = target->generated.met_unnamed = false;
    unwind(&map, &capture->stack, capture->registers, &a->native);
}

static void unwind_native(struct assembler *a, struct target *target, const struct capture *capture,
                          uint64_t captured_by_ns)
{
    a->native.depth = 0;
    a->native.whole = false;
    if (capture->exiting)
        return;
    bool stale = target->refreshed_ns < captured_by_ns;
    uint64_t age_ns = stale ? captured_by_ns - target->refreshed_ns : 0;
    bool changed = capture->code_pages && capture->code_pages != target->code_pages;
    if (stale && (changed ||
                  age_ns > MAX(REFRESH_AGE_MIN_NS, target->refresh_cost_ns * REFRESH_COST_SHARE))) {
        target_refresh(target);
        target->code_pages = capture->code_pages;
        age_ns = 0;
    }
    if (!capture->registers.known)
        return;
    /* The copy is in no cache, and the walk would wait for one line after another. */
    for (size_t at = 0; at < MIN(capture->stack.size, PREFETCH_BYTES); at += 64)
        __builtin_prefetch(capture->stack.bytes + at);
    unwind_once(a, target, capture);
    bool copied_all = capture->stack.size < USER_STACK_MAX || a->native.depth < 8;
    if (!a->native.whole && copied_all && age_ns > REFRESH_GAP_MIN_NS &&
        target_refresh(target) == 0)
        unwind_once(a, target, capture);
    if (!target->generated.met)
        return;
    if (generated_code_update(target, captured_by_ns))
        unwind_once(a, target, capture);
    generated_code_explain(&target->generated, captured_by_ns);
}

/* 3.10 and 3.11 chain a cframe through the C stack. The last link leaves it, for the heap. */
static size_t anchor_by_cframes(struct assembler *a, const struct capture *capture, uint32_t link)
{
    size_t count = 0;
    uint64_t at = capture->python_cframe, next;
    while (count < LENGTH(a->anchors) && stack_copy_read(&capture->stack, at + link, &next) &&
           next) {
        a->anchors[count++] = at;
        at = next;
    }
    return count;
}

/* A stripped build has no name for the loop's cold part, which still has the loop's frame. */
static size_t anchor_by_names(struct assembler *a)
{
    const struct cfi_row *loop_row = NULL;
    size_t count = 0;
    for (size_t i = 0; i < a->native.depth; i++)
        if (strcmp(a->native.frames[i].site.frame->name, EVALUATOR) == 0)
            loop_row = a->native.frames[i].site.row;
    for (int by_row = 0; by_row < 2 && count < a->group_count; by_row++) {
        count = 0;
        for (size_t i = 0; i < a->native.depth; i++) {
            const struct site *site = &a->native.frames[i].site;
            bool unnamed_loop = by_row && site->row == loop_row && site->frame->name[0] == '0';
            if (unnamed_loop || strcmp(site->frame->name, EVALUATOR) == 0)
                a->anchors[count++] = a->native.frames[i].top - 1;
        }
    }
    return count;
}

static int compare_anchors(const void *a, const void *b)
{
    return COMPARE(((const struct group *)a)->anchor, ((const struct group *)b)->anchor);
}

static void find_groups(struct assembler *a, const struct target *target,
                        const struct capture *capture)
{
    a->group_count = 0;
    for (size_t start = 0, i = 0; i < capture->python_depth; i++) {
        const struct python_frame *frame = &capture->python[i];
        if (frame->code && !frame->is_entry && i + 1 < capture->python_depth)
            continue;
        if (capture->python[start].code)
            a->groups[a->group_count++] =
                (struct group){start, i + 1, frame->code ? UINT64_MAX : frame->address};
        start = i + 1;
    }
    const struct python_stack_layout *layout = &target->interpreter.layout.stack;
    bool joined = capture->python_cframe == CFRAME_JOINED;
    /* Interpreters are listed by age, but an older one can be called by a newer one. */
    if (joined && layout->minor >= 12)
        qsort(a->groups, a->group_count, sizeof(*a->groups), compare_anchors);
    if (!a->group_count || layout->minor >= 12)
        return;

    /* A loop that is just starting or ending has only one of frame and record, so roots align. */
    size_t count = layout->minor >= 10 && !joined
                       ? anchor_by_cframes(a, capture, layout->cframe_previous)
                       : anchor_by_names(a);
    bool from_root = a->native.whole && capture->python_outcome == PYTHON_WHOLE;
    for (size_t i = 0; i < a->group_count; i++) {
        size_t at = from_root ? i + count - a->group_count : i;
        a->groups[i].anchor = at < count ? a->anchors[at] : from_root ? 0 : UINT64_MAX;
    }
}

static void emit_python(struct assembler *a, const struct target *target,
                        const struct capture *capture, size_t group)
{
    for (size_t i = a->groups[group].start; i < a->groups[group].end; i++) {
        const struct python_frame *python = &capture->python[i];
        if (!python->code)
            continue;
        struct code *code = target_find_code(target, python);
        struct frame *frame = code ? code_frame_at(code, python->position) : a->unknown_python;
        a->assembly.lacks_code |= !code;
        if (frame)
            emit(a, frame, code ? python : NULL);
    }
}

uint64_t assembler_unwind(struct assembler *a, struct target *target, const struct capture *capture,
                          uint64_t captured_by_ns)
{
    if (capture->python_outcome == PYTHON_TORN)
        return 0;
    unwind_native(a, target, capture, captured_by_ns);
    const struct native_stack *native = &a->native;
    /* Generated code can be replaced while its mapping stays. */
    if (capture->kernel_names || (native->depth && target->generated.met))
        return 0;
    /* The innermost frame counts by its function, wherever in that it was interrupted. */
    const uint64_t facts[] = {
        (uint64_t)target->pid,
        target->refreshed_ns,
        capture->exiting | native->whole << 1 | !capture->registers.known << 2 |
            capture->python_outcome << 3,
        capture->python_cframe,
        native->depth ? native->frames[0].site.frame->id : 0,
        native->depth ? native->frames[0].top : 0,
        native->depth
            ? hash_bytes(0, native->frames + 1, (native->depth - 1) * sizeof(*native->frames))
            : 0,
        hash_bytes(0, capture->python, capture->python_depth * sizeof(*capture->python)),
        hash_bytes(0, capture->kernel, capture->kernel_depth * sizeof(*capture->kernel)),
    };
    return hash_to_id(hash_bytes(0, facts, sizeof(facts)));
}

struct assembly *assembler_finish(struct assembler *a, struct target *target,
                                  const struct capture *capture)
{
    if (capture->python_outcome == PYTHON_TORN)
        return NULL;
    a->assembly.depth = 0;
    a->assembly.lacks_code = false;
    emit_kernel(a, capture);
    target_load_code(target, capture->python, capture->python_depth);
    find_groups(a, target, capture);

    size_t group = 0;
    for (size_t i = 0; i < a->native.depth; i++) {
        const struct native_frame *native = &a->native.frames[i];
        /* A signal handler may run on another stack, so only a frame's own extent counts. */
        uint64_t bottom = i ? native[-1].top : 0;
        bool switches_stack = native->site.row && native->site.row->signal_frame;
        while (group < a->group_count && !switches_stack && a->groups[group].anchor < native->top &&
               a->groups[group].anchor >= bottom)
            emit_python(a, target, capture, group++);
        emit(a, native->site.frame, NULL);
    }
    size_t placed = a->assembly.depth;
    while (group < a->group_count)
        emit_python(a, target, capture, group++);

    /* Python frames left over after a whole native stack belong to another stack, a greenlet's. */
    bool native_cut = capture->registers.known && (!a->native.whole || a->assembly.depth > placed);
    if (capture->exiting)
        emit(a, a->exiting, NULL);
    else if (native_cut || capture->python_outcome == PYTHON_TRUNCATED)
        emit(a, a->truncated, NULL);
    else if (!a->assembly.depth)
        emit(a, a->running, NULL);
    return &a->assembly;
}

struct assembly *assembler_run(struct assembler *a, struct target *target,
                               const struct capture *capture, uint64_t captured_by_ns)
{
    assembler_unwind(a, target, capture, captured_by_ns);
    return assembler_finish(a, target, capture);
}
