#include "probe/sampler/thread_source.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/index.h"
#include "probe/process/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Opening a file in /proc costs several times as much as reading it. */
struct open_thread {
    int schedstat, syscall;
    bool used; /* Since the last listing. */
};

struct proc_source {
    struct thread_source source;
    struct pid_list tids;
    struct buffer text;
    struct index asleep; /* By tid, the views of threads that slept at the last listing. */
    struct index open;   /* By tid. */
    bool kernel_stacks_refused;
};

static int read_thread_file(struct proc_source *self, const struct thread_view *view,
                            const char *name)
{
    return file_read(&self->text, 16 * KIB, "/proc/%d/task/%u/%s", self->source.pid,
                     view->record.thread.tid, name);
}

/* A sleeper whose scheduler counts stand still needs no second file read. */
static void read_state(struct proc_source *self, struct thread_view *view)
{
    struct thread_state *thread = &view->record.thread;
    uint64_t before = thread->switches;
    struct proc_schedstat schedstat;
    read_thread_file(self, view, "schedstat");
    bool counted = procfs_parse_schedstat(buffer_text(&self->text), &schedstat);
    if (counted) {
        view->cpu_ns = schedstat.cpu_ns;
        thread->run_delay_ns = schedstat.run_delay_ns;
        thread->switches = hash_pair(schedstat.cpu_ns, schedstat.timeslices);
        if (thread->switches == before && !view->moving)
            return;
    }
    struct proc_stat stat;
    if (procfs_stat(self->source.pid, (pid_t)thread->tid, &stat) < 0 || stat.state == 'Z') {
        view->state = 'X';
        return;
    }
    memcpy(thread->name, stat.name, sizeof(thread->name));
    thread->stack_start = stat.stack_start;
    view->state = stat.state;
    view->moving = stat.state == 'R';
    if (counted)
        return;
    /* A kernel without schedstat has coarser times, and the counts in another file. */
    view->cpu_ns = stat.cpu_ticks * PROC_TICK_NS;
    read_thread_file(self, view, "status");
    const char *counts = strstr(buffer_text(&self->text), "voluntary_ctxt_switches");
    thread->switches = hash_text(view->cpu_ns, counts ? counts : "");
}

static int open_thread_file(const struct thread_view *view, const char *name)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%u/task/%u/%s", view->record.thread.pid,
             view->record.thread.tid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool has_run(struct thread_source *source, struct thread_view *view, uint64_t cpu_ns)
{
    struct proc_source *self = (struct proc_source *)source;
    struct open_thread *files = index_find(&self->open, view->record.thread.tid);
    if (!files) {
        files = NEW(struct open_thread);
        files->schedstat = open_thread_file(view, "schedstat");
        files->syscall = open_thread_file(view, "syscall");
        index_put(&self->open, view->record.thread.tid, files);
    }
    files->used = true;
    char text[256] = "";
    struct proc_schedstat schedstat;
    if (pread(files->schedstat, text, sizeof(text) - 1, 0) < 0 ||
        !procfs_parse_schedstat(text, &schedstat)) {
        read_state(self, view);
        return view->moving && view->cpu_ns >= cpu_ns;
    }
    view->cpu_ns = schedstat.cpu_ns;
    view->record.thread.run_delay_ns = schedstat.run_delay_ns;
    return view->cpu_ns >= cpu_ns && pread(files->syscall, text, sizeof(text), 0) > 0 &&
           *text == 'r';
}

static void close_unused(struct proc_source *self, bool all)
{
    INDEX_EACH_REMOVABLE (slot, &self->open) {
        struct open_thread *files = slot->pointer;
        if (files->used && !all) {
            files->used = false;
            continue;
        }
        index_remove(&self->open, slot->key);
        file_close(&files->schedstat);
        file_close(&files->syscall);
        free(files);
    }
}

static int list(struct thread_source *source, thread_visitor *visit, void *context)
{
    struct proc_source *self = (struct proc_source *)source;
    struct index asleep = {0};
    close_unused(self, false);
    bool any = false;
    int rc = procfs_list(source->pid, &self->tids);
    for (size_t i = 0; i < self->tids.pids.count; i++) {
        uint32_t tid = (uint32_t)self->tids.pids.items[i];
        struct thread_view *view = index_find(&self->asleep, tid);
        index_remove(&self->asleep, tid);
        if (!view) {
            view = NEW(struct thread_view);
            view->record.thread = (struct thread_state){.pid = (uint32_t)source->pid, .tid = tid};
        }
        read_state(self, view);
        any |= view->state != 'X';
        if (view->state != 'X')
            visit(context, view);
        if (view->state == 'X' || view->moving)
            free(view);
        else
            index_put(&asleep, tid, view);
    }
    index_free_with_values(&self->asleep);
    self->asleep = asleep;
    return rc < 0 ? rc : any ? 0 : -ESRCH;
}

static void update(struct thread_source *source, struct thread_view *const *views, size_t count)
{
    for (size_t i = 0; i < count; i++)
        read_state((struct proc_source *)source, views[i]);
}

static struct registers registers_of(const struct proc_syscall *call)
{
    static const enum cpu_register arguments[] = {SYSCALL_ARGUMENT_REGISTERS};
    struct registers registers = {.values = {[CPU_SP] = call->sp, [CPU_PC] = call->pc},
                                  .known = call->pc ? BIT(CPU_SP) | BIT(CPU_PC) : 0};
    for (size_t i = 0; call->pc && call->number >= 0 && i < LENGTH(arguments); i++) {
        registers.values[arguments[i]] = call->arguments[i];
        registers.known |= BIT(arguments[i]);
    }
    return registers;
}

/* Only root may read `stack`. Everyone else gets the one function in `wchan`. */
static void read_kernel_names(struct proc_source *self, const struct thread_view *view,
                              struct buffer *names)
{
    buffer_truncate(names, 0);
    if (!self->kernel_stacks_refused && read_thread_file(self, view, "stack") == 0) {
        for (const char *at = buffer_text(&self->text); (at = strstr(at, "] "));) {
            at += 2;
            buffer_append(names, at, strcspn(at, "+\n"));
            buffer_putc(names, '\n');
        }
        return;
    }
    self->kernel_stacks_refused = true;
    if (read_thread_file(self, view, "wchan") == 0 && self->text.size > 1)
        buffer_puts(names, self->text.data);
}

static bool capture(struct thread_source *source, struct thread_view *view, struct capture *out,
                    struct buffer *names)
{
    struct proc_source *self = (struct proc_source *)source;
    struct proc_syscall call =
        procfs_syscall(source->pid, (pid_t)view->record.thread.tid, &self->text);
    *out = (struct capture){.registers = registers_of(&call), .stack.base = call.sp - RED_ZONE};
    /* The thread has been woken, and its counts will not show that until it gets a CPU. */
    if (call.running) {
        view->moving = true;
        return false;
    }
    view->record.thread.registers[CPU_SP] = call.sp;
    read_kernel_names(self, view, names);
    out->kernel_names = buffer_text(names);
    return true;
}

static void close_source(struct thread_source *source)
{
    CLEANUP_FREE struct proc_source *self = (struct proc_source *)source;
    close_unused(self, true);
    index_free(&self->open);
    index_free_with_values(&self->asleep);
    buffer_free(&self->text);
    free(self->tids.pids.items);
}

struct thread_source *thread_source_proc(pid_t pid)
{
    static const struct thread_source_ops ops = {list, update, capture, has_run, close_source};
    struct proc_source *self = NEW(struct proc_source);
    self->source = (struct thread_source){&ops, pid, .lacks_thread_pointers = true};
    return &self->source;
}
