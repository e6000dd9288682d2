#include "probe/sampler/aggregator.h"

#include "probe/sampler/task_reads.h"

#include <errno.h>

#define STACK_KEYS_MAX 16384 /* Then they are forgotten. */

struct aggregator aggregator_of(struct watchlist *list, struct assembler *assembler,
                                struct monitor *monitor, uint64_t period_ns)
{
    struct frame *runnable = frame_new(&(struct frame){.kind = FRAME_NOTE, .name = NOTE_RUNNABLE});
    struct frame *awaiting = frame_new(&(struct frame){.kind = FRAME_NOTE, .name = NOTE_AWAITING});
    return (struct aggregator){
        list, assembler, monitor, period_ns, .runnable = runnable, .awaiting = awaiting};
}

void aggregator_free(struct aggregator *aggregator)
{
    batch_free(batch_builder_seal(&aggregator->window));
    index_free(&aggregator->stack_ids);
    frame_release(aggregator->runnable);
    frame_release(aggregator->awaiting);
}

/* Returns NULL, and counts the loss, if the assembly is of no use. */
static struct assembly *usable_or_lost(struct aggregator *aggregator, struct watched *watched,
                                       struct assembly *assembly, uint64_t count)
{
    watchlist_sync(aggregator->list, watched);
    int failure = watched->target->failure;
    if (assembly && failure != -EPERM && failure != -EACCES)
        return assembly;
    watched->lost += count;
    return NULL;
}

static struct assembly *assemble(struct aggregator *aggregator, struct watched *watched,
                                 const struct capture *capture, uint64_t count)
{
    return usable_or_lost(
        aggregator, watched,
        assembler_run(aggregator->assembler, watched->target, capture, aggregator->now_ns), count);
}

/* Adds the assembly without its `skipped` innermost frames. */
static uint64_t add_assembly(struct aggregator *aggregator, struct assembly *assembly,
                             size_t skipped)
{
    for (size_t low = 0, high = assembly->depth - 1; low < high; low++, high--) {
        struct frame *frame = assembly->frames[low];
        assembly->frames[low] = assembly->frames[high];
        assembly->frames[high] = frame;
    }
    return dictionary_add(&aggregator->window.batch.dictionary, assembly->frames,
                          assembly->depth - skipped);
}

/* The stack of an idle event loop goes on into the tasks that it awaits, in place of its epoll. */
static void add_sleeper(struct aggregator *aggregator, struct watched *watched,
                        struct scanned_thread *thread)
{
    struct assembly *assembly = assemble(aggregator, watched, &thread->capture, 1);
    size_t loop_depth = assembly ? assembly_idle_loop_depth(assembly) : 0;
    struct task_reads *reads = NULL;
    if (loop_depth || (assembly && watched->process.mesh && thread->capture.python_depth)) {
        reads = task_reads_new(watched->target, false);
        task_reads_add_thread(reads, &thread->view.record.thread, &thread->capture, loop_depth);
        reads = task_reads_run(reads, watched->target) ? reads : NULL;
    }
    const struct task_thread *found = reads ? reads->threads.items : NULL;
    const struct python_stack *awaited = found ? &found->awaited : NULL;
    bool awaits = assembly && awaited && awaited->frames.count &&
                  assembly->depth + awaited->frames.count < STACK_DEPTH_MAX;
    thread->call = found ? found->call.id : 0;
    thread->stack_id = assembly ? add_assembly(aggregator, assembly, awaits ? loop_depth : 0) : 0;
    if (awaits) {
        struct dictionary *dictionary = &aggregator->window.batch.dictionary;
        CLEANUP(dump_thread_clear) struct dump_thread named = {0};
        task_frames_name(watched->target, awaited, &named);
        thread->stack_id = dictionary_extend(dictionary, thread->stack_id, aggregator->awaiting);
        for (size_t i = named.frames.count; i--;)
            thread->stack_id =
                dictionary_extend(dictionary, thread->stack_id, named.frames.items[i].frame);
    }
    task_reads_free(reads);
}

static uint32_t add_sample(struct aggregator *aggregator, struct watched *watched,
                           const struct thread_state *thread, struct sample sample)
{
    char name[sizeof(thread->name) + 1] = "";
    memcpy(name, thread->name, sizeof(thread->name));
    const char *phase = client_phase_at(watched->client, (pid_t)thread->tid, aggregator->seen_ns);
    watched->unreported = true;
    return batch_builder_add(&aggregator->window, watched->process.id, (int32_t)thread->tid, name,
                             phase, sample);
}

/* `os_state` is the thread's letter in /proc. */
static void add_observation(struct aggregator *aggregator, const struct watched *watched,
                            const struct thread_state *thread, char os_state, uint64_t stack,
                            const struct assembly *assembly, uint64_t call, uint64_t ns,
                            uint64_t began_ns)
{
    monitor_see(aggregator->monitor, &watched->process, &aggregator->window.batch.dictionary,
                assembly,
                (struct observation){(int32_t)thread->tid, os_state != 'R', os_state == 'D',
                                     os_state == 'T' || os_state == 't', stack, thread->switches,
                                     ns, thread->registers[CPU_SP], .at_ns = aggregator->seen_ns,
                                     .began_ns = began_ns, .call = call,
                                     .autograd = !strncmp(thread->name, AUTOGRAD_THREAD_PREFIX,
                                                          strlen(AUTOGRAD_THREAD_PREFIX))});
}

/*
 * The kernel counts a thread's wait for a CPU exactly, and it is charged to where the thread runs.
 * A scan could not measure it: the scan itself takes a CPU from the thread that it looks at.
 */
static void add_running(struct aggregator *aggregator, struct watched *watched,
                        const struct thread_state *thread, uint64_t stack,
                        const struct assembly *assembly, uint64_t count)
{
    uint64_t ns = count * aggregator->period_ns;
    add_sample(aggregator, watched, thread, (struct sample){0, ORIGIN_CPU, stack, count, ns});
    struct scanned_thread *known =
        scanner_thread(watchlist_scanner(aggregator->list, watched), (pid_t)thread->tid);
    add_observation(aggregator, watched, thread, 'R', stack, assembly, 0, ns,
                    stack == known->spin_stack_id ? known->python_since_ns : 0);
    watched->samples += count;
    aggregator->sampled_ns += ns;

    if (known->counting_delay && thread->run_delay_ns > known->counted_delay_ns) {
        ns = thread->run_delay_ns - known->counted_delay_ns;
        if (ns < aggregator->period_ns)
            return;
        stack =
            dictionary_extend(&aggregator->window.batch.dictionary, stack, aggregator->runnable);
        add_sample(aggregator, watched, thread, (struct sample){0, ORIGIN_OFF_CPU, stack, 1, ns});
    }
    known->counting_delay = true;
    known->counted_delay_ns = thread->run_delay_ns;
}

static uint64_t add_capture(struct aggregator *aggregator, struct watched *watched,
                            const struct thread_state *thread, const struct capture *capture,
                            uint64_t count)
{
    struct assembler *assembler = aggregator->assembler;
    uint64_t key = assembler_unwind(assembler, watched->target, capture, aggregator->now_ns);
    uint64_t stack = index_get(&aggregator->stack_ids, key);
    struct assembly *assembly = NULL;
    aggregator->reused += stack != 0;
    if (!stack) {
        assembly = usable_or_lost(aggregator, watched,
                                  assembler_finish(assembler, watched->target, capture), count);
        if (!assembly)
            return 0;
        stack = add_assembly(aggregator, assembly, 0);
        if (aggregator->stack_ids.count == STACK_KEYS_MAX)
            index_free(&aggregator->stack_ids);
        if (key && !assembly->lacks_code)
            index_set(&aggregator->stack_ids, key, stack);
    }
    add_running(aggregator, watched, thread, stack, assembly, count);
    return stack;
}

/* Without a timer, a capture stands for all the CPU time that its thread has had since the last. */
static void add_uncounted(struct aggregator *aggregator, struct watched *watched,
                          struct scanned_thread *thread, const struct capture *capture)
{
    uint64_t count = (thread->view.cpu_ns - MIN(thread->counted_cpu_ns, thread->view.cpu_ns)) /
                     aggregator->period_ns;
    thread->counted_cpu_ns += count * aggregator->period_ns;
    if (!count)
        return;
    const struct thread_state *state = &thread->view.record.thread;
    if (thread->result == SCAN_RUNNING && thread->spin_stack_id)
        add_running(aggregator, watched, state, thread->spin_stack_id, NULL, count);
    else
        add_capture(aggregator, watched, state, capture, count);
}

/*
 * Native frames of a running thread come too seldom for a profile, so they are kept only if they
 * show a wait. They then stand for the thread until its Python frames change.
 */
static void note_spin(struct aggregator *aggregator, struct watched *watched,
                      struct scanned_thread *thread)
{
    struct assembly *assembly = assemble(aggregator, watched, &thread->capture, 0);
    uint64_t stack = assembly ? add_assembly(aggregator, assembly, 0) : 0;
    bool waits = stack && monitor_shows_wait(aggregator->monitor,
                                             &aggregator->window.batch.dictionary, stack);
    thread->spin_stack_id = waits ? stack : 0;
    thread->capture.registers.known = 0;
}

static void add_scanned(struct aggregator *aggregator, struct watched *watched,
                        struct scanned_thread *thread, uint64_t elapsed_ns)
{
    const struct thread_state *state = &thread->view.record.thread;
    if (thread->result == SCAN_RUNNING) {
        if (thread->capture.registers.known)
            note_spin(aggregator, watched, thread);
        add_uncounted(aggregator, watched, thread, &thread->capture);
        return;
    }
    /* A thread with no Python would show nothing more if it were caught running. */
    if (!thread->python_state && thread->sleep_site)
        add_uncounted(aggregator, watched, thread, &(struct capture){0});
    if (thread->result == SCAN_STILL)
        add_sleeper(aggregator, watched, thread);
    watched->lost += thread->result == SCAN_LOST;
    if (thread->stack_id && (thread->result == SCAN_STILL || thread->result == SCAN_UNCHANGED)) {
        /* An idle process changes no thread's stack, name or phase. */
        if (watched->scanner->idle_scans && thread->sleep_row)
            batch_builder_add_to(&aggregator->window, thread->sleep_row, 1, elapsed_ns);
        else
            thread->sleep_row =
                add_sample(aggregator, watched, state,
                           (struct sample){0, ORIGIN_OFF_CPU, thread->stack_id, 1, elapsed_ns});
        add_observation(aggregator, watched, state, thread->view.state, thread->stack_id, NULL,
                        thread->call, elapsed_ns, 0);
    }
}

uint64_t aggregator_sample(struct aggregator *aggregator, struct watched *watched,
                           const struct sample_record *record, const struct capture *capture)
{
    aggregator->now_ns = aggregator->seen_ns = record->taken_ns;
    return add_capture(aggregator, watched, &record->at.thread, capture, record->weight);
}

void aggregator_busy_scan(struct aggregator *aggregator, struct watched *watched, uint64_t now_ns)
{
    struct scanner *scanner = watched->scanner;
    aggregator->now_ns = now_ns;
    aggregator->seen_ns = scanner->listed_ns;
    for (size_t i = 0; i < scanner->busy.count; i++) {
        struct scanned_thread *thread = scanner->busy.items[i];
        if (thread->result == SCAN_RUNNING)
            add_uncounted(aggregator, watched, thread, &thread->capture);
    }
}

void aggregator_scan(struct aggregator *aggregator, struct watched *watched, uint64_t now_ns,
                     uint64_t elapsed_ns)
{
    aggregator->now_ns = now_ns;
    aggregator->seen_ns = watched->scanner->listed_ns;
    scanner_prefetch(watched->scanner);
    INDEX_EACH (slot, &watched->scanner->threads)
        add_scanned(aggregator, watched, slot->pointer, elapsed_ns);
}

/* Sleepers and spinners keep their stack ids, so the next window needs those stacks too. */
static void carry_sleepers(struct aggregator *aggregator, const struct dictionary *from)
{
    struct dictionary *to = &aggregator->window.batch.dictionary;
    struct frame *frames[STACK_DEPTH_MAX];
    INDEX_EACH (process, &aggregator->list->living) {
        struct scanner *scanner = ((struct watched *)process->pointer)->scanner;
        if (!scanner)
            continue;
        INDEX_EACH (slot, &scanner->threads) {
            struct scanned_thread *thread = slot->pointer;
            thread->sleep_row = 0;
            const uint64_t ids[] = {thread->stack_id, thread->spin_stack_id};
            for (size_t i = 0; i < LENGTH(ids); i++)
                if (ids[i] && !dictionary_find(to, ids[i]))
                    dictionary_add(to, frames, dictionary_expand(from, ids[i], frames));
        }
    }
}

struct batch *aggregator_seal(struct aggregator *aggregator)
{
    struct batch *batch = batch_builder_seal(&aggregator->window);
    index_free(&aggregator->stack_ids);
    carry_sleepers(aggregator, &batch->dictionary);
    batch->period_ns = aggregator->period_ns;
    return batch;
}
