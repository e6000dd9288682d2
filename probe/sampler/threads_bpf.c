#include "probe/sampler/thread_source.h"

#include "base/file.h"
#include "base/index.h"
#include "probe/process/procfs.h"

#include <errno.h>

struct bpf_source {
    struct thread_source source;
    struct listing *listing;
    struct buffer records;
    struct thread_source *proc; /* Where listings share a pass, for what happens after it. */
};

static char state_letter(const struct thread_state *thread)
{
    enum {
        INTERRUPTIBLE = 1,
        UNINTERRUPTIBLE = 2,
        STOPPED = 4,
        TRACED = 8
    };
    uint32_t state = thread->on_cpu ? 0 : thread->scheduler_state;
    if (state & (STOPPED | TRACED))
        return state & TRACED ? 't' : 'T';
    return !state ? 'R' : state & INTERRUPTIBLE ? 'S' : 'D';
}

static int visit_listed(struct bpf_source *self, bool anew, thread_visitor *visit, void *context)
{
    int rc = listing_read(self->listing, anew, &self->records);
    struct cursor in = cursor_over(self->records.data, self->records.size);
    struct thread_view view = {0};
    for (const void *bytes; (bytes = cursor_take(&in, sizeof(struct thread_state)));) {
        const struct thread_state *thread = bytes;
        size_t size = 8 * kernel_frame_count(thread);
        if (!cursor_take(&in, size) || thread->pid != (uint32_t)self->source.pid)
            continue;
        memcpy(&view.record, thread, sizeof(*thread) + size);
        view.state = state_letter(thread);
        view.moving = thread->on_cpu;
        visit(context, &view);
    }
    return rc < 0 ? rc : view.state ? 0 : -ESRCH;
}

static int list(struct thread_source *source, thread_visitor *visit, void *context)
{
    return visit_listed((struct bpf_source *)source, false, visit, context);
}

/* A dump is rare and wants every register, so it takes as many passes as it needs. */
static bool uses_proc(const struct bpf_source *self)
{
    return self->proc && !self->source.for_dump;
}

/* /proc/PID/status has the same count of switches, and costs far less than a pass over the host. */
static void update_from_proc(struct bpf_source *self, struct thread_view *view)
{
    struct thread_state *thread = &view->record.thread;
    struct buffer *text = &self->records;
    int rc = file_read(text, 64 * KIB, "/proc/%u/task/%u/status", thread->pid, thread->tid);
    const char *line = rc < 0 ? NULL : strstr(buffer_text(text), "\nState:\t");
    char state = (char)(line ? line[strlen("\nState:\t")] : 'X');
    uint64_t switches = (uint64_t)(procfs_number_after(text, "\nvoluntary_ctxt_switches:", 0) +
                                   procfs_number_after(text, "\nnonvoluntary_ctxt_switches:", 0));
    view->state = (char)(state == 'Z' ? 'X' : state);
    view->moving = state == 'R';
    if (view->moving || switches != thread->switches) {
        thread->switches = switches;
        thread->kernel_depth = -1;
        memset(thread->registers, 0, sizeof(thread->registers));
    }
}

/* Takes the thread's view out of the index. It keeps a kernel stack that the listing left out. */
static void update_view(void *by_tid, const struct thread_view *now)
{
    const struct thread_state *thread = &now->record.thread;
    struct thread_view *view = index_find(by_tid, thread->tid);
    if (!view)
        return;
    index_remove(by_tid, thread->tid);
    if (now->moving || thread->kernel_depth >= 0 ||
        thread->switches != view->record.thread.switches)
        *view = *now;
}

static void update(struct thread_source *source, struct thread_view *const *views, size_t count)
{
    struct bpf_source *self = (struct bpf_source *)source;
    if (uses_proc(self)) {
        for (size_t i = 0; i < count; i++)
            update_from_proc(self, views[i]);
        return;
    }
    CLEANUP(index_free) struct index by_tid = {0};
    for (size_t i = 0; i < count; i++)
        index_put(&by_tid, views[i]->record.thread.tid, views[i]);
    visit_listed(self, true, update_view, &by_tid);
    INDEX_EACH (slot, &by_tid)
        ((struct thread_view *)slot->pointer)->state = 'X';
}

static bool capture(struct thread_source *source, struct thread_view *view, struct capture *out,
                    struct buffer *names)
{
    struct bpf_source *self = (struct bpf_source *)source;
    if (view->record.thread.kernel_depth < 0) {
        listing_forget(self->listing, (pid_t)view->record.thread.tid);
        return uses_proc(self) && self->proc->ops->capture(self->proc, view, out, names);
    }
    *out = capture_of_thread(&view->record);
    return true;
}

static void close_source(struct thread_source *source)
{
    CLEANUP_FREE struct bpf_source *self = (struct bpf_source *)source;
    listing_close(self->listing);
    if (self->proc)
        self->proc->ops->close(self->proc);
    buffer_free(&self->records);
}

struct thread_source *thread_source_bpf(struct loader *loader, pid_t pid)
{
    static const struct thread_source_ops ops = {list, update, capture, .close = close_source};
    struct listing *listing = listing_open(loader, pid);
    if (!listing)
        return NULL;
    struct bpf_source *self = NEW(struct bpf_source);
    *self = (struct bpf_source){.source = {.ops = &ops, .pid = pid}, .listing = listing};
    self->proc = loader_lists_whole_host(loader) ? thread_source_proc(pid) : NULL;
    return &self->source;
}
