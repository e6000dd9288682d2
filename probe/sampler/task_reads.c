#include "probe/sampler/task_reads.h"

#include "base/text.h"

#include <string.h>

static bool is_python(const struct frame *frame, const char *file, const char *name)
{
    return !strcmp(frame->name, name) && text_ends_with(frame->filename, file);
}

size_t assembly_idle_loop_depth(const struct assembly *assembly)
{
    size_t at = 0;
    bool in_uvloop = false, in_epoll = false;
    for (; at < assembly->depth && assembly->frames[at]->kind != FRAME_PYTHON; at++) {
        in_uvloop |= !!strstr(assembly->frames[at]->filename, "/uvloop/");
        in_epoll |= !!strstr(assembly->frames[at]->name, "epoll_") ||
                    !strcmp(assembly->frames[at]->name, "uv__io_poll");
    }
    if (at == assembly->depth)
        return 0;
    if (in_uvloop && in_epoll)
        return at;
    if (!is_python(assembly->frames[at], "/selectors.py", "select"))
        return 0;
    for (size_t i = at + 1; i < assembly->depth; i++)
        if (assembly->frames[i]->kind == FRAME_PYTHON)
            return strcmp(assembly->frames[i]->name, "_run_once") ? 0 : at;
    return 0;
}

static void run(struct blocking_read *job)
{
    struct task_reads *reads = CONTAINER_OF(job, struct task_reads, job);
    struct heap heap = heap_of(reads->reader, &reads->interpreter);
    bool wanted = reads->for_dump;
    ARRAY_EACH (thread, &reads->threads)
        wanted |= thread->idles;
    if (wanted)
        python_tasks_read(reads->reader, &reads->interpreter, &reads->registry, reads->limit,
                          &reads->tasks);
    CLEANUP(index_free) struct index other_code = {0};
    ARRAY_EACH (thread, &reads->threads) {
        if (thread->idles && (reads->tasks.whole || reads->for_dump))
            thread->path = python_tasks_follow(&heap, &reads->tasks, thread->ident, &thread->stack);
        task_path_stack(&thread->path, &thread->awaited);
        if (!thread->idles)
            thread->call = endpoint_call_read(&heap, &thread->stack, &other_code);
        else if (thread->path.count && thread->path.tasks[0]->duty == TASK_DUTY_ENDPOINT)
            thread->call = endpoint_call_read(&heap, &thread->awaited, &other_code);
    }
}

static void discard(struct blocking_read *job)
{
    task_reads_free(CONTAINER_OF(job, struct task_reads, job));
}

struct task_reads *task_reads_new(const struct target *target, bool for_dump)
{
    struct task_reads *reads = NEW(struct task_reads);
    *reads = (struct task_reads){{target->pid, run, discard},
                                 target->reader,
                                 target->interpreter,
                                 target->task_registry,
                                 for_dump ? DUMPED_TASKS_MAX : SAMPLED_TASKS_MAX,
                                 .for_dump = for_dump};
    return reads;
}

void task_reads_free(struct task_reads *reads)
{
    if (!reads)
        return;
    ARRAY_EACH (thread, &reads->threads) {
        free(thread->stack.frames.items);
        free(thread->awaited.frames.items);
    }
    free(reads->threads.items);
    python_tasks_clear(&reads->tasks);
    free(reads);
}

void task_reads_add_thread(struct task_reads *reads, const struct thread_state *thread,
                           const struct capture *capture, bool idles)
{
    struct task_thread *added = ARRAY_PUSH(&reads->threads);
    *added = (struct task_thread){thread->thread_pointer, thread->tid, .idles = idles};
    for (size_t i = 0; i < capture->python_depth; i++)
        *ARRAY_PUSH(&added->stack.frames) = capture->python[i];
}

bool task_reads_run(struct task_reads *reads, struct target *target)
{
    if (!blocking_reader_run(target->blocking_reader, &reads->job))
        return false;
    target->task_registry = reads->registry;
    return true;
}

void task_frames_name(struct target *target, const struct python_stack *stack,
                      struct dump_thread *to)
{
    target_load_code(target, stack->frames.items, stack->frames.count);
    ARRAY_EACH (python, &stack->frames) {
        struct code *code = target_find_code(target, python);
        struct frame *frame = code ? code_frame_at(code, MAX(python->position, 0)) : NULL;
        if (frame)
            ARRAY_PUSH(&to->frames)->frame = frame_retain(frame);
    }
}

static void add_task(const struct task_reads *reads, const struct python_task *task,
                     struct target *target, struct dump_task *to)
{
    to->stack = (struct dump_thread){
        .thread_id = task->address, .name = xstrdup(task->name), .active = task->running};
    if (task->stack.outcome == PYTHON_TRUNCATED)
        ARRAY_PUSH(&to->stack.frames)->frame =
            frame_new(&(struct frame){.kind = FRAME_NOTE, .name = NOTE_TRUNCATED});
    task_frames_name(target, &task->stack, &to->stack);
    ARRAY_EACH (address, &task->awaits)
        *ARRAY_PUSH(&to->awaits) = *address;
    ARRAY_EACH (thread, &reads->threads) {
        if (task->thread ? ARCH_IS_THREAD(thread->ident, task->thread)
                         : thread->path.count && thread->path.tasks[0]->loop == task->loop)
            to->stack.os_thread_id = thread->tid;
        for (size_t i = 0; i < thread->path.count; i++)
            if (thread->path.tasks[i] == task)
                to->path_position = (uint32_t)i + 1;
    }
}

void task_reads_add_to_dump(const struct task_reads *reads, struct target *target,
                            struct process_dump *dump)
{
    ARRAY_EACH (task, &reads->tasks.tasks)
        add_task(reads, task, target, ARRAY_PUSH(&dump->tasks));
    ARRAY_EACH (read, &reads->threads)
        for (size_t i = 0; *read->call.name && i < dump->threads.count; i++)
            if (dump->threads.items[i].os_thread_id == read->tid)
                dump->threads.items[i].endpoint = xstrdup(read->call.name);
    if (!reads->tasks.whole && !dump->notice)
        dump->notice = xasprintf("only %d of its asyncio tasks were read", DUMPED_TASKS_MAX);
}
