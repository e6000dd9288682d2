#include "probe/sampler/dumper.h"

#include "base/hash.h"
#include "base/text.h"
#include "probe/process/procfs.h"
#include "probe/sampler/dump_details.h"
#include "probe/sampler/task_reads.h"

#include <errno.h>

struct dumped_process {
    struct process_dump dump;
    ARRAY(struct thread_origin) origins; /* One for each dumped thread. */
    struct index dumped;                 /* By tid. */
    struct index stacks; /* From a hash of frames to the first thread with them, plus one. */
    struct scanner *scanner;
    struct task_reads *task_reads; /* NULL until it has a thread that runs Python. */
    bool finished;
    size_t torn;
};

struct dumper {
    struct watchlist *list;
    struct assembler *assembler;
    const struct dump_request *request;
    bool forbid_locals;
    ARRAY(struct dumped_process) dumped_processes;
};

/* NULL if the process has ended since the dump began. */
static struct target *target_of(const struct dumper *dumper, const struct dumped_process *dumped)
{
    struct watched *watched = watchlist_find(dumper->list, dumped->dump.process.pid);
    return watched && watched->process.id == dumped->dump.process.id ? watched->target : NULL;
}

static char *describe(const struct error *err)
{
    return xasprintf("%s%s%s", err->message, *err->remedy ? ". " : "", err->remedy);
}

static void give_up(struct dumped_process *dumped, int rc)
{
    struct error err;
    if (rc == -ESRCH)
        fail_because(&err, rc, "pid %d has exited", dumped->dump.process.pid);
    else
        remote_explain(&err, rc, dumped->dump.process.pid);
    dumped->finished = true;
    *(dumped->dump.threads.count ? &dumped->dump.notice : &dumped->dump.error) = describe(&err);
}

static bool reads_locals(const struct dumper *dumper)
{
    return dumper->request->locals && !dumper->forbid_locals;
}

static void add_frames(const struct dumper *dumper, const struct capture *capture,
                       const struct assembly *assembly, struct dump_thread *thread,
                       struct thread_origin *origin)
{
    const struct python_frame *end = capture->python + capture->python_depth;
    for (size_t i = 0; i < assembly->depth; i++) {
        struct frame *frame = assembly->frames[i];
        const struct python_frame *python = assembly->python[i];
        bool python_note = frame->kind == FRAME_NOTE && strcmp(frame->name, NOTE_RUNNING) != 0;
        if (dumper->request->python_only && !python && !python_note)
            continue;
        *ARRAY_PUSH(&thread->frames) = (struct dump_frame){
            .frame = frame_retain(frame),
            .is_entry = python && python->is_entry,
            .is_shim_entry = python && python + 1 < end && !python[1].code,
        };
        if (python && reads_locals(dumper))
            *ARRAY_PUSH(&origin->frames) = *python;
    }
}

/* The threads of a pool have one stack between them, which is kept once. */
static void share_frames(struct dumped_process *dumped, struct dump_thread *thread)
{
    uint64_t key = 0;
    ARRAY_EACH (frame, &thread->frames)
        key =
            hash_pair(key + 2 * (uint64_t)frame->is_entry + frame->is_shim_entry, frame->frame->id);
    uint64_t first = index_get(&dumped->stacks, key);
    if (!first) {
        index_set(&dumped->stacks, key, dumped->dump.threads.count);
        return;
    }
    dump_thread_clear(&(struct dump_thread){.frames = thread->frames});
    dump_thread_share(thread, &dumped->dump.threads.items[first - 1]);
}

/* With no capture, the thread is listed without frames. */
static bool add_thread(struct dumper *dumper, struct dumped_process *dumped,
                       const struct thread_state *state, char letter, const struct capture *capture,
                       uint64_t taken_ns)
{
    struct target *target = target_of(dumper, dumped);
    struct capture wanted = capture ? *capture : (struct capture){0};
    if (dumper->request->python_only) {
        wanted.registers.known = 0;
        wanted.kernel_depth = 0;
        wanted.kernel_names = NULL;
    }
    struct assembly *assembly =
        capture && target ? assembler_run(dumper->assembler, target, &wanted, taken_ns) : NULL;
    if (capture && !assembly)
        return false;

    char *name = text_dup_valid(state->name, strnlen(state->name, sizeof(state->name)));
    struct dump_thread *thread = ARRAY_PUSH(&dumped->dump.threads);
    *thread = (struct dump_thread){.thread_id = state->tid,
                                   .os_thread_id = state->tid,
                                   .name = name,
                                   .os_state = letter,
                                   .active = letter == 'R'};
    struct thread_origin *origin = ARRAY_PUSH(&dumped->origins);
    origin->thread_pointer = state->thread_pointer;
    if (assembly)
        add_frames(dumper, &wanted, assembly, thread, origin);
    if (assembly && !reads_locals(dumper))
        share_frames(dumped, thread);
    if (assembly && wanted.python_depth) {
        dumped->task_reads = dumped->task_reads ?: task_reads_new(target, true);
        task_reads_add_thread(dumped->task_reads, state, &wanted,
                              letter != 'R' && assembly_idle_loop_depth(assembly));
    }
    index_set(&dumped->dumped, state->tid, 1);
    return true;
}

static void take_scan(struct dumper *dumper, struct dumped_process *dumped, bool last)
{
    struct scanner *scanner = dumped->scanner;
    if (!scanner || scanner->error) {
        give_up(dumped, scanner ? scanner->error : -ETIMEDOUT);
        return;
    }
    dumped->finished = true;
    INDEX_EACH (slot, &scanner->threads) {
        struct scanned_thread *thread = slot->pointer;
        const struct thread_view *view = &thread->view;
        if (index_get(&dumped->dumped, slot->key) || view->state == 'X')
            continue;
        bool captured = thread->result == SCAN_STILL || thread->result == SCAN_RUNNING;
        /* The mappings were read for this dump, so no capture counts as newer than they are. */
        if (captured &&
            add_thread(dumper, dumped, &view->record.thread, view->state, &thread->capture, 0))
            thread->stack_id = 1; /* So that the next scan passes over it. */
        else if (last)
            dumped->torn += add_thread(dumper, dumped, &view->record.thread, view->state, NULL, 0);
        else
            dumped->finished = false;
    }
    scanner_release_captures(scanner);
}

/* One process after another, so that only one's stacks are copied at a time. */
bool dumper_scan(struct dumper *dumper, enum scan_mode mode)
{
    bool lacking = false;
    if (dumper->list->loader)
        loader_expire_pass(dumper->list->loader);
    ARRAY_EACH (dumped, &dumper->dumped_processes) {
        struct target *target = target_of(dumper, dumped);
        if (!dumped->finished && !target)
            give_up(dumped, -ESRCH);
        if (dumped->finished || !target)
            continue;
        if (!dumped->scanner)
            dumped->scanner = scanner_new(dumper->list->loader, target->pid);
        if (!blocking_reader_run(dumper->list->blocking_reader,
                                 scanner_prepare(dumped->scanner, target, mode)))
            dumped->scanner = NULL;
        take_scan(dumper, dumped, mode == SCAN_ALL);
        lacking |= !dumped->finished;
        if (dumped->finished) {
            scanner_free(dumped->scanner);
            dumped->scanner = NULL;
        }
    }
    return lacking;
}

void dumper_offer(struct dumper *dumper, const struct thread_state *thread,
                  const struct capture *capture, uint64_t taken_ns)
{
    ARRAY_EACH (dumped, &dumper->dumped_processes)
        if (dumped->dump.process.pid == (pid_t)thread->pid && !dumped->finished &&
            !index_get(&dumped->dumped, thread->tid))
            add_thread(dumper, dumped, thread, 'R', capture, taken_ns);
}

static bool is_asked_for(const struct dump_request *request, const struct process *process)
{
    bool asked = !request->rank_slots.count;
    for (size_t i = 0; i < request->rank_slots.count && !asked; i++)
        asked = request->rank_slots.items[i] == process->rank_slot;
    return asked && role_is_sampled(process->role);
}

struct dumper *dumper_new(struct watchlist *list, struct assembler *assembler,
                          const struct dump_request *request, bool forbid_locals)
{
    struct dumper *dumper = NEW(struct dumper);
    *dumper = (struct dumper){
        .list = list, .assembler = assembler, .request = request, .forbid_locals = forbid_locals};
    INDEX_EACH (slot, &list->living) {
        struct watched *watched = slot->pointer;
        if (!is_asked_for(request, &watched->process))
            continue;
        struct dumped_process *dumped = ARRAY_PUSH(&dumper->dumped_processes);
        dumped->dump.process = watched->process;
        int rc = target_refresh(watched->target);
        watchlist_sync(list, watched);
        generated_code_expire(&watched->target->generated);
        if (rc < 0)
            give_up(dumped, rc);
    }
    return dumper;
}

/* The main thread comes first, even where thread ids have wrapped around. */
static int compare_threads(const void *a, const void *b, void *context)
{
    const struct dump_thread *left = a, *right = b;
    uint64_t pid = (uint64_t)((const struct process *)context)->pid;
    return COMPARE(right->os_thread_id == pid, left->os_thread_id == pid)
               ?: COMPARE(left->os_thread_id, right->os_thread_id);
}

/* Threads that are not Python's have no place in a dump of Python alone. */
static void drop_native_threads(struct process_dump *dump)
{
    CLEANUP(process_dump_clear) struct process_dump dropped = {0};
    size_t kept = 0;
    for (size_t i = 0; i < dump->threads.count; i++) {
        struct dump_thread thread = dump->threads.items[i];
        if (thread.frames.count || thread.thread_id != thread.os_thread_id)
            dump->threads.items[kept++] = thread;
        else
            *ARRAY_PUSH(&dropped.threads) = thread;
    }
    dump->threads.count = kept;
}

static void complete(struct dumper *dumper, struct dumped_process *dumped, struct target *target)
{
    struct process_dump *dump = &dumped->dump;
    bool detailed = dump_add_details(target, dump, dumped->origins.items);
    if (dumped->task_reads && task_reads_run(dumped->task_reads, target)) {
        task_reads_add_to_dump(dumped->task_reads, target, dump);
    } else if (dumped->task_reads) {
        dumped->task_reads = NULL;
        detailed = false;
    }
    if (dumper->request->python_only)
        drop_native_threads(dump);
    if (dump->threads.count)
        qsort_r(dump->threads.items, dump->threads.count, sizeof(struct dump_thread),
                compare_threads, &dump->process);
    if (dump->notice)
        return;
    if (dumper->request->locals && dumper->forbid_locals)
        dump->notice = xstrdup("its agent forbids reading locals (--no-locals)");
    else if (!detailed)
        dump->notice = xstrdup("reading its thread names, locals and tasks blocked");
    else if (dumped->torn)
        dump->notice = xasprintf("%zu threads changed too fast to be read", dumped->torn);
    else if (*target_notice(target)->message)
        dump->notice = describe(target_notice(target));
}

struct dump *dumper_finish(struct dumper *dumper)
{
    struct dump *dump = NEW(struct dump);
    ARRAY_EACH (dumped, &dumper->dumped_processes) {
        struct target *target = target_of(dumper, dumped);
        if (target && !dumped->dump.error)
            complete(dumper, dumped, target);
        /* A worker that has just ended is left out, and is not an error. */
        struct proc_stat stat;
        if (dumped->dump.error && dumped->dump.process.role == ROLE_WORKER &&
            (procfs_stat(dumped->dump.process.pid, 0, &stat) < 0 || !stat.rss_bytes))
            process_dump_clear(&dumped->dump);
        else
            *ARRAY_PUSH(&dump->processes) = dumped->dump;
        ARRAY_EACH (origin, &dumped->origins)
            free(origin->frames.items);
        free(dumped->origins.items);
        index_free(&dumped->dumped);
        index_free(&dumped->stacks);
        scanner_free(dumped->scanner);
        task_reads_free(dumped->task_reads);
    }
    free(dumper->dumped_processes.items);
    free(dumper);
    return dump;
}
