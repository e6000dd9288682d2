#include "probe/sampler/scanner.h"

#include "base/hash.h"
#include "health/activity/tracker.h"
#include "probe/process/procfs.h"
#include "probe/sampler/perf_oneshot.h"

#define BUSY_NS (5 * SECOND)
#define SPIN_MIN_NS (400 * MILLISECOND)
#define IDLE_SCANS_MAX 7 /* Only a listing shows a thread that has woken and gets no CPU. */
#define RETURNS_MAX 32   /* Returns to the same sleep site before it is captured again. */

/* The longest wait for the perf events of all of a process's running threads together. */
#define PERF_WAIT_NS (BLOCKING_READ_TIMEOUT_NS / 2)

struct scanned_thread *scanner_thread(struct scanner *scanner, pid_t tid)
{
    struct scanned_thread *thread = index_find(&scanner->threads, (uint64_t)tid);
    if (!thread) {
        thread = NEW(struct scanned_thread);
        index_put(&scanner->threads, (uint64_t)tid, thread);
    }
    return thread;
}

static void release_capture(struct scanned_thread *thread)
{
    if (!thread->holds_capture)
        return;
    thread->holds_capture = false;
    buffer_free(&thread->stack);
    buffer_free(&thread->kernel_names);
    free(thread->python.frames.items);
    thread->python = (struct python_stack){0};
    thread->capture = (struct capture){0};
}

void scanner_release_captures(struct scanner *scanner)
{
    INDEX_EACH (slot, &scanner->threads)
        release_capture(slot->pointer);
}

void scanner_prefetch(const struct scanner *scanner)
{
    INDEX_EACH (slot, &scanner->threads)
        for (size_t at = 0; at < offsetof(struct scanned_thread, view.record.kernel); at += 64)
            __builtin_prefetch((const char *)slot->pointer + at);
}

/* /proc does not give a thread's pointer, so the interpreter's threads are matched by their ids. */
static void find_thread_pointers(struct scanner *scanner)
{
    CLEANUP(index_free) struct index by_inner_tid = {0}, matched = {0};
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        if (!thread->inner_tid)
            thread->inner_tid = procfs_inner_id(scanner->job.pid, (pid_t)slot->key);
        if (thread->view.record.thread.thread_pointer)
            index_put(&matched, thread->view.record.thread.thread_pointer, thread);
        index_put(&by_inner_tid, (uint64_t)thread->inner_tid, thread);
    }
    uint32_t native_id = scanner->interpreter.layout.thread_native_id;
    ARRAY_EACH (python, &scanner->python_threads.threads) {
        const uint64_t places[] = {python->ident + GLIBC_TID_OFFSET,
                                   native_id ? python->state + native_id
                                             : python->ident + MUSL_TID_OFFSET};
        struct scanned_thread *thread = index_find(&matched, python->ident);
        for (size_t j = 0; j < LENGTH(places) && !thread; j++) {
            struct remote in = {.pid = scanner->reader};
            thread = index_find(&by_inner_tid, remote_uint(&in, places[j], 4));
        }
        if (thread)
            thread->view.record.thread.thread_pointer = python->ident;
    }
}

static void read_frames(struct scanner *scanner, const struct scanned_thread *thread,
                        uint64_t state, struct python_stack *out)
{
    if (thread->view.moving)
        python_stack_read_running(scanner->reader, &scanner->interpreter, state,
                                  &scanner->stack_history, out);
    else
        python_stack_read(scanner->reader, &scanner->interpreter, state, out);
}

static bool runs_state(const struct scanner *scanner, const struct scanned_thread *thread,
                       const struct python_thread *python)
{
    const struct thread_state *state = &thread->view.record.thread;
    return python_thread_runs(&scanner->python_threads, python, state->thread_pointer,
                              state->tid == state->pid);
}

/* Adds the frames that the thread has in the states after `inner`, if that is a sub-interpreter's.
 */
static void add_callers(struct scanner *scanner, struct scanned_thread *thread,
                        const struct python_thread *inner)
{
    const struct python_threads *list = &scanner->python_threads;
    const struct python_thread *last = &list->threads.items[list->threads.count - 1];
    if (inner->interp == last->interp)
        return;
    scanner->has_subinterpreters = true;
    struct python_stack other = {0};
    for (const struct python_thread *python = inner + 1;
         python <= last && thread->python.outcome == PYTHON_WHOLE; python++) {
        if (!runs_state(scanner, thread, python))
            continue;
        read_frames(scanner, thread, python->state, &other);
        if (python_stack_has_code(&other))
            python_stack_join(&thread->python, &other);
    }
    /* A running thread may have left the sub-interpreter before its caller was read. */
    if (thread->view.moving) {
        python_stack_walk(scanner->reader, &scanner->interpreter, inner->state, &other, NULL);
        if (!python_stack_has_code(&other))
            thread->python.outcome = PYTHON_TORN;
    }
    free(other.frames.items);
}

/* With several interpreters a thread has several states; the newest with frames is innermost. */
static void search_python(struct scanner *scanner, struct scanned_thread *thread)
{
    if (!scanner->python_threads_fresh) {
        /* A thread that ends meanwhile can break the list. */
        for (int tries = 0; tries < 3 && !scanner->python_threads_fresh; tries++)
            scanner->python_threads_fresh = !python_threads_read(
                scanner->reader, &scanner->interpreter, &scanner->python_threads);
        if (scanner->source->lacks_thread_pointers)
            find_thread_pointers(scanner);
    }
    thread->python_state = 0;
    ARRAY_EACH (python, &scanner->python_threads.threads) {
        if (!runs_state(scanner, thread, python))
            continue;
        thread->python_state = python->state;
        read_frames(scanner, thread, python->state, &thread->python);
        if (python_stack_has_code(&thread->python)) {
            add_callers(scanner, thread, python);
            return;
        }
    }
}

static bool has_one_interpreter(struct scanner *scanner)
{
    const struct python_stack_layout *layout = &scanner->interpreter.layout.stack;
    struct remote in = {.pid = scanner->reader};
    uint64_t first = remote_u64(&in, scanner->interpreter.runtime + layout->runtime_interpreters);
    scanner->has_subinterpreters = remote_u64(&in, first + layout->interp_next);
    return !scanner->has_subinterpreters;
}

static void read_python(struct scanner *scanner, struct scanned_thread *thread)
{
    thread->python.frames.count = 0;
    thread->python.outcome = PYTHON_WHOLE;
    if (scanner->interpreter.runtime) {
        if (thread->python_state &&
            (scanner->mode == SCAN_BUSY ? !scanner->has_subinterpreters
                                        : has_one_interpreter(scanner)) &&
            python_thread_is(scanner->reader, &scanner->interpreter, thread->python_state,
                             thread->view.record.thread.thread_pointer))
            read_frames(scanner, thread, thread->python_state, &thread->python);
        if (!thread->python.frames.count)
            search_python(scanner, thread);
    }
    thread->capture.python = thread->python.frames.items;
    thread->capture.python_depth = thread->python.frames.count;
    thread->capture.python_outcome = thread->python.outcome;
    thread->capture.python_cframe = thread->python.cframe;
}

static void read_stack(struct scanner *scanner, struct scanned_thread *thread)
{
    struct stack_copy *stack = &thread->capture.stack;
    size_t size =
        thread->capture.registers.known ? stack_size_in_use(&thread->view.record.thread) : 0;
    char *bytes = buffer_reserve(&thread->stack, size);
    ssize_t got = size ? remote_read_some(scanner->reader, stack->base, bytes, size) : 0;
    stack->bytes = (const uint8_t *)bytes;
    stack->size = (size_t)MAX(got, 0);
    scanner->bytes += size;
}

static bool wants_still_capture(const struct scanner *scanner, const struct thread_view *view)
{
    return !view->moving && view->state != 'X' &&
           (view->state != 'R' || scanner->mode >= SCAN_OFF_CPU);
}

static uint64_t hash_sleep_site(const struct thread_view *view, const struct registers *registers)
{
    static const uint8_t kept[] = {CALLEE_SAVED_REGISTERS};
    const uint64_t *values = registers->values;
    uint64_t place = hash_pair(values[CPU_PC] + (uint64_t)view->state, values[CPU_SP]);
    for (size_t i = 0; i < LENGTH(kept); i++)
        place = hash_pair(place, values[kept[i]]);
    return registers->known ? place : 0;
}

static bool begin_capture(struct scanner *scanner, struct scanned_thread *thread)
{
    struct thread_source *source = scanner->source;
    thread->holds_capture = true;
    return source->ops->capture(source, &thread->view, &thread->capture, &thread->kernel_names);
}

/*
 * An event loop wakes a hundred times a second, and goes back to the same call with the same
 * registers. That says nothing of Python's frames, so it spares only native threads a capture.
 */
static bool has_returned(struct scanner *scanner, struct scanned_thread *thread)
{
    return thread->sleep_site && thread->returns++ < RETURNS_MAX &&
           begin_capture(scanner, thread) &&
           hash_sleep_site(&thread->view, &thread->capture.registers) == thread->sleep_site;
}

/* Captures each thread, then looks at all of them again. Returns how many must be retried. */
static size_t capture_round(struct scanner *scanner, struct thread_view **views, size_t count)
{
    struct thread_source *source = scanner->source;
    scanner->python_threads_fresh = false;
    for (size_t i = 0; i < count; i++) {
        struct scanned_thread *thread = CONTAINER_OF(views[i], struct scanned_thread, view);
        thread->result = SCAN_LOST;
        if (scanner->bytes < SCAN_BYTES_MAX && begin_capture(scanner, thread)) {
            read_python(scanner, thread);
            read_stack(scanner, thread);
            thread->captured_switches = views[i]->record.thread.switches;
            thread->result = SCAN_STILL;
            thread->sleep_site =
                thread->python_state ? 0 : hash_sleep_site(views[i], &thread->capture.registers);
            thread->returns = 0;
            thread->python_hash = 0;
        }
    }
    source->ops->update(source, views, count);
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        struct scanned_thread *thread = CONTAINER_OF(views[i], struct scanned_thread, view);
        if (!wants_still_capture(scanner, views[i])) {
            thread->result = SCAN_SKIPPED;
        } else if (thread->result != SCAN_STILL ||
                   thread->captured_switches != views[i]->record.thread.switches) {
            thread->result = SCAN_LOST;
            views[left++] = views[i];
        }
    }
    return left;
}

static uint64_t hash_python(const struct scanned_thread *thread)
{
    size_t size = thread->python.frames.count * sizeof(struct python_frame);
    return hash_bytes(thread->python.outcome, size ? (void *)thread->python.frames.items : "",
                      size);
}

static void capture_running(struct scanner *scanner, struct scanned_thread *thread)
{
    thread->view.moving = thread->holds_capture = true;
    thread->capture = (struct capture){0};
    read_python(scanner, thread);
    thread->result = SCAN_RUNNING;
    uint64_t hash = hash_python(thread);
    if (hash != thread->python_hash) {
        thread->python_hash = hash;
        thread->python_since_ns = scanner->listed_ns;
        thread->spin_stack_id = 0;
    }
}

/* Native frames are read at another instant, so they are kept only if Python's stood still. */
static void add_native_frames(struct scanner *scanner, struct scanned_thread *thread,
                              uint64_t until_ns)
{
    thread->spin_checked_ns = scanner->listed_ns;
    if (!perf_oneshot_capture((pid_t)thread->view.record.thread.tid, until_ns, &thread->capture,
                              &thread->stack))
        return;
    for (int i = 0; i < 2; i++) {
        read_python(scanner, thread);
        if (hash_python(thread) != thread->python_hash)
            thread->capture.registers.known = 0;
    }
}

/* Only its native frames can tell whether a thread that stays in one call computes or waits. */
static bool may_spin(const struct scanner *scanner, const struct scanned_thread *thread)
{
    const struct thread_state *state = &thread->view.record.thread;
    bool drives = thread->python_state || state->tid == state->pid ||
                  !strncmp(state->name, AUTOGRAD_THREAD_PREFIX, strlen(AUTOGRAD_THREAD_PREFIX));
    return drives && thread->result == SCAN_RUNNING &&
           scanner->listed_ns >= thread->python_since_ns + SPIN_MIN_NS &&
           scanner->listed_ns >= thread->spin_checked_ns + SPIN_MIN_NS;
}

static uint64_t next_due_ns(const struct scanner *scanner, const struct scanned_thread *thread)
{
    return thread->counted_cpu_ns + scanner->period_ns;
}

static void scan_busy(struct scanner *scanner)
{
    struct thread_source *source = scanner->source;
    for (size_t i = 0; i < scanner->busy.count; i++) {
        struct scanned_thread *thread = scanner->busy.items[i];
        thread->result = SCAN_SKIPPED;
        if (source->ops->has_run(source, &thread->view, next_due_ns(scanner, thread)))
            capture_running(scanner, thread);
    }
}

static void list_busy(struct scanner *scanner)
{
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        bool first = slot->key == (uint64_t)scanner->job.pid;
        if (scanner->listed_ns < thread->busy_until_ns && (thread->python_state || first))
            *ARRAY_PUSH(&scanner->busy) = thread;
    }
}

/* Fields that a listing leaves out keep their earlier values. */
static void adopt_view(struct thread_view *kept, const struct thread_view *view)
{
    const struct thread_state before = kept->record.thread;
    struct thread_state *now = &kept->record.thread;
    memcpy(kept, view,
           offsetof(struct thread_view, record.kernel) +
               8 * kernel_frame_count(&view->record.thread));
    if (!now->thread_pointer)
        now->thread_pointer = before.thread_pointer;
    if (now->kernel_depth < 0 && now->switches == before.switches)
        memcpy(now->registers, before.registers, sizeof(now->registers));
}

static void take_view(void *context, const struct thread_view *view)
{
    struct scanner *scanner = context;
    struct scanned_thread *thread = scanner_thread(scanner, (pid_t)view->record.thread.tid);
    if (scanner->scans == 1) /* What it used before it was watched does not count. */
        thread->counted_cpu_ns = view->cpu_ns;
    if (view->cpu_ns >= thread->busy_cpu_ns + scanner->period_ns) {
        thread->busy_cpu_ns = view->cpu_ns;
        thread->busy_until_ns = scanner->listed_ns + BUSY_NS;
    }
    adopt_view(&thread->view, view);
    if (!scanner->listed_count++)
        scanner->first_listed = (pid_t)view->record.thread.tid;
    scanner->stack_start = view->record.thread.stack_start ?: scanner->stack_start;
    thread->scan = scanner->scans;
    thread->result = SCAN_SKIPPED;
}

static void list_threads(struct scanner *scanner)
{
    scanner->scans++;
    scanner->listed_count = scanner->stack_start = 0;
    scanner->listed_ns = clock_monotonic_ns();
    scanner_prefetch(scanner);
    scanner->error = scanner->source->ops->list(scanner->source, take_view, scanner);
    scanner->listed_ns = clock_monotonic_ns();
    if (scanner->threads.count == scanner->listed_count)
        return;
    INDEX_EACH_REMOVABLE (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        if (thread->scan != scanner->scans) {
            index_remove(&scanner->threads, slot->key);
            release_capture(thread);
            free(thread);
        }
    }
}

/* A process's CPU clock costs far less than its listing, and moves whenever a thread has run. */
static bool is_idle(struct scanner *scanner)
{
    uint64_t before_ns = scanner->cpu_ns;
    bool may_be = scanner->all_asleep && scanner->mode < SCAN_OFF_CPU;
    scanner->cpu_ns = may_be ? clock_process_cpu_ns(scanner->job.pid) : 0;
    if (before_ns != scanner->cpu_ns)
        scanner->idle_since_ns = clock_monotonic_ns();
    if (!before_ns || before_ns != scanner->cpu_ns || scanner->idle_scans == IDLE_SCANS_MAX)
        return false;
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        if (!thread->stack_id)
            return false;
        thread->result = SCAN_UNCHANGED;
    }
    return true;
}

static void scan(struct blocking_read *job)
{
    struct scanner *scanner = (struct scanner *)job;
    scanner->python_threads_fresh = false;
    if (scanner->mode == SCAN_BUSY) {
        scanner->listed_ns = clock_monotonic_ns();
        scan_busy(scanner);
        return;
    }
    scanner->busy.count = 0;
    scanner->idle_scans = is_idle(scanner) ? scanner->idle_scans + 1 : 0;
    if (scanner->idle_scans) {
        scanner->listed_ns = clock_monotonic_ns();
        if (scanner->mode == SCAN_PROFILE)
            list_busy(scanner);
        return;
    }
    list_threads(scanner);
    scanner->all_asleep = scanner->threads.count && scanner->mode < SCAN_OFF_CPU;
    if (!scanner->threads.count)
        return;
    if (!index_find(&scanner->threads, (uint64_t)scanner->reader))
        scanner->reader = scanner->first_listed;
    scanner->bytes = 0;

    ARRAY(struct thread_view *) pending = {0};
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        struct thread_view *view = &thread->view;
        if (!wants_still_capture(scanner, view) && scanner->mode == SCAN_PROFILE &&
            view->cpu_ns >= next_due_ns(scanner, thread))
            capture_running(scanner, thread);
        else if (!wants_still_capture(scanner, view))
            continue;
        else if (thread->stack_id && (thread->captured_switches == view->record.thread.switches ||
                                      has_returned(scanner, thread)))
            thread->result = SCAN_UNCHANGED;
        else
            *ARRAY_PUSH(&pending) = view;
    }
    for (size_t i = 0; i < pending.count; i++)
        CONTAINER_OF(pending.items[i], struct scanned_thread, view)->stack_id = 0;
    for (int round = 0; pending.count && round < SCAN_ROUNDS_MAX; round++)
        pending.count = capture_round(scanner, pending.items, pending.count);
    free(pending.items);
    if (scanner->mode == SCAN_PROFILE)
        list_busy(scanner);

    uint64_t until_ns = clock_monotonic_ns() + PERF_WAIT_NS;
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        bool missed = thread->result == SCAN_SKIPPED || thread->result == SCAN_LOST;
        scanner->all_asleep &= thread->result == SCAN_STILL || thread->result == SCAN_UNCHANGED;
        bool wanted = scanner->mode == SCAN_ALL && missed && thread->view.state != 'X';
        if (wanted)
            capture_running(scanner, thread);
        if (wanted || (scanner->mode == SCAN_PROFILE && may_spin(scanner, thread)))
            add_native_frames(scanner, thread, until_ns);
    }
}

static void discard(struct blocking_read *job)
{
    scanner_free((struct scanner *)job);
}

struct scanner *scanner_new(struct loader *loader, pid_t pid)
{
    struct scanner *scanner = NEW(struct scanner);
    scanner->job = (struct blocking_read){pid, scan, discard};
    scanner->source = loader ? thread_source_bpf(loader, pid) : NULL;
    if (!scanner->source)
        scanner->source = thread_source_proc(pid);
    return scanner;
}

struct blocking_read *scanner_prepare(struct scanner *scanner, const struct target *target,
                                      enum scan_mode mode)
{
    scanner->mode = mode;
    scanner->source->for_dump = mode >= SCAN_OFF_CPU;
    scanner->reader = target->reader;
    scanner->interpreter = target->interpreter;
    return &scanner->job;
}

void scanner_free(struct scanner *scanner)
{
    if (!scanner)
        return;
    scanner_release_captures(scanner);
    index_free_with_values(&scanner->threads);
    stack_history_free(&scanner->stack_history);
    scanner->source->ops->close(scanner->source);
    free(scanner->busy.items);
    free(scanner->python_threads.threads.items);
    free(scanner);
}
