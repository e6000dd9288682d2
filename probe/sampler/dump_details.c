#include "probe/sampler/dump_details.h"

#include "probe/python/threading.h"
#include "probe/python/values.h"

/* It fills in a dump of its own, since it outlives the caller's if it blocks. */
struct details_job {
    struct blocking_read job;
    pid_t reader;
    struct interpreter interpreter;
    struct process_dump found;
    ARRAY(struct thread_origin) origins;
};

static void read_locals(struct details_job *job, size_t number, size_t *budget)
{
    const struct thread_origin *origin = &job->origins.items[number];
    for (size_t i = 0; i < origin->frames.count && *budget; i++) {
        struct dump_frame *frame = ARRAY_PUSH(&job->found.threads.items[number].frames);
        python_locals_read(heap_of(job->reader, &job->interpreter), &origin->frames.items[i],
                           frame);
        *budget -= MIN(*budget, frame->locals.count);
    }
}

static void run(struct blocking_read *base)
{
    struct details_job *job = (struct details_job *)base;
    struct python_threads threads = {0};
    CLEANUP(index_free_with_values) struct index names = {0};
    size_t budget = DETAILS_LOCALS_MAX;
    python_threads_read(job->reader, &job->interpreter, &threads);
    for (size_t i = 0; i < job->origins.count; i++) {
        struct dump_thread *found = ARRAY_PUSH(&job->found.threads);
        ARRAY_EACH (python, &threads.threads) {
            if (ARCH_IS_THREAD(job->origins.items[i].thread_pointer, python->ident)) {
                found->thread_id = python->ident;
                found->owns_gil |= python_holds_gil(job->reader, &job->interpreter, python);
            }
        }
        read_locals(job, i, &budget);
    }
    python_thread_names(job->reader, &job->interpreter, &threads, &names);
    bool owned = false; /* The GIL can change hands between two reads. */
    for (size_t i = 0; i < job->origins.count; i++) {
        struct dump_thread *found = &job->found.threads.items[i];
        const char *name = index_find(&names, found->thread_id);
        found->name = name ? xstrdup(name) : NULL;
        found->owns_gil &= !owned || threads.threads.items[0].interp !=
                                         threads.threads.items[threads.threads.count - 1].interp;
        owned |= found->owns_gil;
    }
    if (!budget)
        job->found.notice = xasprintf("only the first %d variables are shown", DETAILS_LOCALS_MAX);
    free(threads.threads.items);
}

static void discard(struct blocking_read *base)
{
    CLEANUP_FREE struct details_job *job = (struct details_job *)base;
    ARRAY_EACH (origin, &job->origins)
        free(origin->frames.items);
    free(job->origins.items);
    process_dump_clear(&job->found);
}

static void move_details(struct dump_thread *to, struct dump_thread *from)
{
    if (from->thread_id)
        to->thread_id = from->thread_id;
    to->owns_gil = from->owns_gil;
    if (from->name) {
        free(to->name);
        to->name = from->name;
        from->name = NULL;
    }
    for (size_t i = 0, taken = 0; i < to->frames.count && taken < from->frames.count; i++) {
        struct dump_frame *frame = &to->frames.items[i], *found = &from->frames.items[taken];
        if (frame->frame->kind != FRAME_PYTHON)
            continue;
        frame->has_locals = true;
        frame->locals = found->locals;
        *found = (struct dump_frame){0};
        taken++;
    }
}

bool dump_add_details(struct target *target, struct process_dump *dump,
                      const struct thread_origin *origins)
{
    if (!target->interpreter.runtime)
        return true;
    struct details_job *job = NEW(struct details_job);
    job->job = (struct blocking_read){target->pid, run, discard};
    job->reader = target->reader;
    job->interpreter = target->interpreter;
    for (size_t i = 0; i < dump->threads.count; i++) {
        struct thread_origin *copy = ARRAY_PUSH(&job->origins);
        copy->thread_pointer = origins[i].thread_pointer;
        for (size_t j = 0; j < origins[i].frames.count; j++)
            *ARRAY_PUSH(&copy->frames) = origins[i].frames.items[j];
    }
    if (!blocking_reader_run(target->blocking_reader, &job->job))
        return false;
    for (size_t i = 0; i < dump->threads.count; i++)
        move_details(&dump->threads.items[i], &job->found.threads.items[i]);
    if (!dump->notice) {
        dump->notice = job->found.notice;
        job->found.notice = NULL;
    }
    discard(&job->job);
    return true;
}
