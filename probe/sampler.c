#include "probe/sampler.h"

#include "metrics/window.h"
#include "probe/assembler.h"
#include "probe/budget.h"
#include "probe/dumper.h"
#include "probe/monitor.h"
#include "probe/schedule.h"
#include "probe/watchlist.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* Samples cost least in batches, and a ring that fills up says so. A client's ring cannot. */
#define DRAIN_INTERVAL_NS SECOND
#define CLIENT_INTERVAL_NS (100 * MILLISECOND)

#define BUDGET_PERCENT 10 /* By default, at up to... */
#define BUDGET_HZ 99

struct sampler {
    struct sampler_config config;
    uint64_t period_ns;
    char features[128];
    struct watchlist list;
    struct assembler *assembler;
    struct monitor *monitor;
    struct frame *runnable;
    struct window window;
    uint64_t window_start_ns; /* On the wall clock. */
    uint64_t now_ns;          /* When the captures in hand had all been taken. */
    uint64_t seen_ns;         /* When their threads were seen as captured. */
    struct schedule schedule;
    struct budget budget;
    uint64_t dumps_ns; /* The CPU time of dumps, which the budget leaves out. */
    bool has_busy_threads;
    struct dumper *dumper; /* While a dump waits for samples. */
};

/* Returns 0, and counts the loss, if the capture is of no use. */
static uint64_t add_stack(struct sampler *sampler, struct watched *watched,
                          const struct capture *capture, uint64_t count)
{
    struct assembly *assembly =
        assembler_run(sampler->assembler, watched->target, capture, sampler->now_ns);
    watchlist_sync(&sampler->list, watched);
    int failure = watched->target->failure;
    if (!assembly || failure == -EPERM || failure == -EACCES) {
        watched->lost += count;
        return 0;
    }
    for (size_t low = 0, high = assembly->depth - 1; low < high; low++, high--) {
        struct frame *frame = assembly->frames[low];
        assembly->frames[low] = assembly->frames[high];
        assembly->frames[high] = frame;
    }
    return dictionary_add(&sampler->window.batch.dictionary, assembly->frames, assembly->depth);
}

static void add_sample(struct sampler *sampler, struct watched *watched,
                       const struct thread_state *thread, struct sample sample)
{
    char name[sizeof(thread->name) + 1] = "";
    memcpy(name, thread->name, sizeof(thread->name));
    const char *phase = client_phase_at(watched->client, (pid_t)thread->tid, sampler->seen_ns);
    window_add(&sampler->window, watched->process.id, (int32_t)thread->tid, name, phase, sample);
    watched->unreported = true;
}

/* `os_state` is the thread's letter in /proc. */
static void add_sighting(struct sampler *sampler, const struct watched *watched,
                         const struct thread_state *thread, char os_state, uint64_t stack,
                         uint64_t ns)
{
    monitor_see(sampler->monitor, &watched->process, &sampler->window.batch.dictionary,
                (struct sighting){(int32_t)thread->tid, os_state != 'R', os_state == 'D',
                                  os_state == 'T' || os_state == 't', stack, thread->switches, ns,
                                  thread->registers[CPU_RSP], .at_ns = sampler->seen_ns});
}

static struct scanner *scanner_of(struct sampler *sampler, struct watched *watched)
{
    if (!watched->scanner)
        watched->scanner = scanner_new(sampler->list.loader, watched->process.pid);
    return watched->scanner;
}

/*
 * The kernel counts a thread's wait for a CPU exactly, and it is charged to where the thread runs.
 * A scan could not measure it: the scan itself takes a CPU from the thread that it looks at.
 */
static void add_running(struct sampler *sampler, struct watched *watched,
                        const struct thread_state *thread, const struct capture *capture,
                        uint64_t count)
{
    uint64_t stack = add_stack(sampler, watched, capture, count), ns = count * sampler->period_ns;
    if (!stack)
        return;
    add_sample(sampler, watched, thread, (struct sample){0, ORIGIN_CPU, stack, count, ns});
    add_sighting(sampler, watched, thread, 'R', stack, ns);
    watched->samples += count;
    sampler->schedule.sampled_ns += ns;

    struct scanned_thread *known = scanner_thread(scanner_of(sampler, watched), (pid_t)thread->tid);
    if (known->counting_delay && thread->run_delay_ns > known->counted_delay_ns) {
        ns = thread->run_delay_ns - known->counted_delay_ns;
        if (ns < sampler->period_ns)
            return;
        stack = dictionary_extend(&sampler->window.batch.dictionary, stack, sampler->runnable);
        add_sample(sampler, watched, thread, (struct sample){0, ORIGIN_OFF_CPU, stack, 1, ns});
    }
    known->counting_delay = true;
    known->counted_delay_ns = thread->run_delay_ns;
}

static void on_sample(void *context, const struct sample_record *record)
{
    struct sampler *sampler = context;
    const struct thread_state *thread = &record->at.thread;
    struct watched *watched = watchlist_find(&sampler->list, (pid_t)thread->pid);
    if (!watched) {
        /* The record of its fork was lost. Discovery will bring it back. */
        loader_unwatch(sampler->list.loader, (pid_t)thread->pid);
        return;
    }
    struct capture capture = capture_of_sample(record);
    sampler->now_ns = sampler->seen_ns = record->taken_ns;
    if (sampler->dumper)
        dumper_offer(sampler->dumper, thread, &capture, record->taken_ns);
    add_running(sampler, watched, thread, &capture, record->weight);
}

static void on_lifecycle(void *context, const struct lifecycle_record *record)
{
    watchlist_follow(&((struct sampler *)context)->list, record);
}

static void drain(struct sampler *sampler)
{
    if (sampler->list.loader)
        loader_drain(sampler->list.loader);
    else
        watchlist_reap(&sampler->list);
}

/* Without a timer, a capture stands for all the CPU time that its thread has had since the last. */
static void add_uncounted(struct sampler *sampler, struct watched *watched,
                          struct scanned_thread *thread, const struct capture *capture)
{
    uint64_t count = (thread->view.cpu_ns - MIN(thread->counted_cpu_ns, thread->view.cpu_ns)) /
                     sampler->period_ns;
    thread->counted_cpu_ns += count * sampler->period_ns;
    if (count)
        add_running(sampler, watched, &thread->view.record.thread, capture, count);
}

static void add_scanned(struct sampler *sampler, struct watched *watched,
                        struct scanned_thread *thread, uint64_t elapsed_ns)
{
    const struct thread_state *state = &thread->view.record.thread;
    if (thread->result == SCAN_RUNNING) {
        add_uncounted(sampler, watched, thread, &thread->capture);
        return;
    }
    /* A thread with no Python would show nothing more if it were caught running. */
    if (!thread->python_state && thread->resting_place)
        add_uncounted(sampler, watched, thread, &(struct capture){0});
    if (thread->result == SCAN_STILL)
        thread->stack_id = add_stack(sampler, watched, &thread->capture, 1);
    watched->lost += thread->result == SCAN_LOST;
    if (thread->stack_id && (thread->result == SCAN_STILL || thread->result == SCAN_UNCHANGED)) {
        add_sample(sampler, watched, state,
                   (struct sample){0, ORIGIN_OFF_CPU, thread->stack_id, 1, elapsed_ns});
        add_sighting(sampler, watched, state, thread->view.state, thread->stack_id, elapsed_ns);
    }
}

/* Without BPF nothing tells of an exec, or of the libpython that is loaded a moment after it. */
static bool follow_exec(struct sampler *sampler, struct watched *watched)
{
    const struct thread_views *views = &watched->scanner->views;
    uint64_t before = watched->stack_start, now_ns = sampler->now_ns;
    for (size_t i = 0; i < views->views.count; i++)
        if (views->views.items[i].record.thread.stack_start)
            watched->stack_start = views->views.items[i].record.thread.stack_start;
    if (watched->stack_start != before) {
        watchlist_restart(&sampler->list, watched);
        return true;
    }
    struct target *target = watched->target;
    if (!target->interpreter.runtime &&
        now_ns - target->refreshed_ns > target->refreshed_ns - target->created_ns)
        target_refresh(target);
    return false;
}

static void take_look(struct sampler *sampler, struct watched *watched)
{
    struct scanner *scanner = watched->scanner;
    sampler->seen_ns = scanner->listed_ns;
    for (size_t i = 0; i < scanner->busy.count; i++) {
        struct scanned_thread *thread = scanner->busy.items[i];
        if (thread->result == SCAN_RUNNING)
            add_uncounted(sampler, watched, thread, &thread->capture);
    }
}

static void take_scan(struct sampler *sampler, struct watched *watched, struct scanner *scanner,
                      uint64_t started_ns)
{
    uint64_t elapsed_ns = started_ns - watched->scanned_ns;
    watched->scanned_ns = started_ns;
    watched->scanner = scanner;
    sampler->seen_ns = scanner ? scanner->listed_ns : 0;
    struct target *target = watched->target;
    if (!scanner) {
        watched->lost += MAX(watched->thread_count, 1);
        target->failure = remote_explain(&target->problem, -ETIMEDOUT, target->pid);
        return;
    }
    uint64_t runtime = target->interpreter.runtime;
    if (!sampler->list.loader && follow_exec(sampler, watched))
        return;
    if (target->failure == -ETIMEDOUT)
        target_refresh(target);
    target->reader = scanner->reader;
    watched->thread_count = scanner->threads.count;
    sampler->has_busy_threads |= scanner->busy.count > 0;
    INDEX_EACH (slot, &scanner->threads)
        add_scanned(sampler, watched, slot->pointer, elapsed_ns);
    scanner_release_captures(scanner);
    /* These stacks were read before their Python was found. */
    if (runtime != target->interpreter.runtime)
        INDEX_EACH (slot, &scanner->threads)
            ((struct scanned_thread *)slot->pointer)->stack_id = 0;
}

static void scan(struct sampler *sampler, enum scan_mode mode)
{
    uint64_t started_ns = clock_monotonic_ns();
    size_t count = 0, room = sampler->list.living.count;
    struct watched **processes = xcalloc(room, sizeof(struct watched *));
    struct guard_job **jobs = xcalloc(room, sizeof(struct guard_job *));
    INDEX_EACH (slot, &sampler->list.living) {
        struct watched *watched = slot->pointer;
        if (!role_is_sampled(watched->process.role))
            continue;
        struct scanner *scanner = scanner_of(sampler, watched);
        if (mode == SCAN_BUSY && !scanner->busy.count)
            continue;
        scanner->mode = mode;
        scanner->period_ns = sampler->period_ns;
        scanner->reader = watched->target->reader;
        scanner->interpreter = watched->target->interpreter;
        processes[count] = watched;
        jobs[count++] = &scanner->job;
    }
    if (count)
        guard_run_all(sampler->list.guard, jobs, count);
    sampler->now_ns = clock_monotonic_ns();
    for (size_t i = 0; i < count; i++) {
        if (mode == SCAN_BUSY && jobs[i])
            take_look(sampler, processes[i]);
        else
            take_scan(sampler, processes[i], (struct scanner *)jobs[i], started_ns);
    }
    free(processes);
    free(jobs);
}

static uint64_t own_cpu_ns(const struct sampler *sampler)
{
    return clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + guard_cpu_ns(sampler->list.guard);
}

/* Scans if it is time to, and returns when it next is. */
static uint64_t keep_schedule(struct sampler *sampler, uint64_t now_ns)
{
    struct schedule *schedule = &sampler->schedule;
    uint32_t stride = sampler->budget.stride;
    if (now_ns + MILLISECOND >= schedule->scan_due_ns) {
        uint64_t before_ns = own_cpu_ns(sampler);
        sampler->has_busy_threads = false;
        scan(sampler, sampler->list.loader ? SCAN_SLEEPERS : SCAN_PROFILE);
        schedule_next_scan(schedule, now_ns, own_cpu_ns(sampler) - before_ns, sampler->period_ns,
                           stride);
        schedule_next_look(schedule, now_ns, sampler->period_ns, stride);
    } else if (sampler->has_busy_threads && now_ns + MILLISECOND >= schedule->look_due_ns) {
        scan(sampler, SCAN_BUSY);
        schedule_next_look(schedule, now_ns, sampler->period_ns, stride);
    }
    return MIN(schedule->scan_due_ns,
               sampler->has_busy_threads ? schedule->look_due_ns : UINT64_MAX);
}

static void keep_budget(struct sampler *sampler, uint64_t now_ns)
{
    struct loader *loader = sampler->list.loader;
    if (!budget_is_due(&sampler->budget, now_ns))
        return;
    budget_check(&sampler->budget, now_ns,
                 own_cpu_ns(sampler) - sampler->dumps_ns + (loader ? loader_cost_ns(loader) : 0));
    if (loader)
        loader_set_stride(loader, sampler->budget.stride);
}

uint64_t sampler_poll(struct sampler *sampler)
{
    drain(sampler);
    uint64_t interval_ns = DRAIN_INTERVAL_NS;
    INDEX_EACH (slot, &sampler->list.living) {
        struct client *client = ((struct watched *)slot->pointer)->client;
        client_poll(client);
        interval_ns = client ? CLIENT_INTERVAL_NS : interval_ns;
    }
    uint64_t now_ns = clock_monotonic_ns();
    keep_budget(sampler, now_ns);
    if (!sampler->list.living.count)
        return SECOND;
    uint64_t glance_ns = monitor_glance(sampler->monitor, now_ns);
    interval_ns = MIN(interval_ns, glance_ns);
    uint64_t due_ns = keep_schedule(sampler, now_ns);
    now_ns = clock_monotonic_ns();
    return MIN(due_ns - MIN(due_ns, now_ns), interval_ns);
}

void sampler_watch(struct sampler *sampler, const struct process *processes, size_t count)
{
    drain(sampler); /* An exit's own record comes before its absence from the list. */
    watchlist_update(&sampler->list, processes, count);
    if (sampler->list.ranks_changed)
        schedule_restart(&sampler->schedule, clock_monotonic_ns());
}

void sampler_attach(struct sampler *sampler, const struct process *process,
                    struct attachment *attachment)
{
    watchlist_attach(&sampler->list, process, attachment);
}

/* Sleepers keep their stack ids, so the next window needs those stacks too. */
static void carry_sleepers(struct sampler *sampler, const struct dictionary *from)
{
    struct dictionary *to = &sampler->window.batch.dictionary;
    struct frame *frames[STACK_DEPTH_MAX];
    INDEX_EACH (process, &sampler->list.living) {
        struct scanner *scanner = ((struct watched *)process->pointer)->scanner;
        if (!scanner)
            continue;
        INDEX_EACH (slot, &scanner->threads) {
            uint64_t id = ((struct scanned_thread *)slot->pointer)->stack_id;
            if (id && !dictionary_find(to, id))
                dictionary_add(to, frames, dictionary_expand(from, id, frames));
        }
    }
}

struct batch *sampler_seal(struct sampler *sampler)
{
    drain(sampler);
    watchlist_report(&sampler->list, &sampler->window.batch);
    monitor_add_endings(sampler->monitor, &sampler->window.batch);
    struct batch *batch = window_seal(&sampler->window);
    carry_sleepers(sampler, &batch->dictionary);
    batch->period_ns = sampler->period_ns;
    batch->end_ns = clock_wall_ns();
    batch->start_ns = MIN(sampler->window_start_ns, batch->end_ns);
    sampler->window_start_ns = batch->end_ns;
    if (batch->processes.count)
        return batch;
    batch_free(batch);
    return NULL;
}

struct dump *sampler_dump(struct sampler *sampler, const struct dump_request *request)
{
    drain(sampler);
    uint64_t before_ns = own_cpu_ns(sampler);
    if (sampler->list.loader)
        loader_set_stride(sampler->list.loader, 1);
    struct dumper *dumper =
        dumper_new(&sampler->list, sampler->assembler, request, sampler->config.forbid_locals);
    /* A thread that is on a CPU shows itself in the timer's next sample. */
    uint64_t patience_ns = MIN(4 * sampler->period_ns + 20 * MILLISECOND, request->timeout_ns / 4);
    uint64_t until_ns = clock_monotonic_ns() + patience_ns;
    sampler->dumper = dumper;
    while (sampler->list.loader && dumper_scan(dumper, SCAN_OFF_CPU) &&
           clock_monotonic_ns() < until_ns) {
        clock_sleep(MIN(sampler->period_ns / 4, patience_ns));
        drain(sampler);
    }
    sampler->dumper = NULL;
    if (sampler->list.loader)
        loader_set_stride(sampler->list.loader, sampler->budget.stride);
    dumper_scan(dumper, SCAN_ALL);
    struct dump *dump = dumper_finish(dumper);
    sampler->dumps_ns += own_cpu_ns(sampler) - before_ns;
    return dump;
}

int sampler_open(struct sampler **out, const struct sampler_config *config, struct error *err)
{
    struct sampler *sampler = *out = NEW(struct sampler);
    sampler->config = *config;
    sampler->period_ns = SECOND / config->hz;
    sampler->window_start_ns = clock_wall_ns();
    sampler->list.guard = guard_new();
    uint32_t percent =
        config->cpu_budget ?: BUDGET_PERCENT * MAX(config->hz, BUDGET_HZ) / BUDGET_HZ;
    sampler->budget = budget_of(percent / 100.0, config->hz, clock_monotonic_ns(), 0);
    sampler->monitor = monitor_new(config->wait_frames);
    sampler->runnable = frame_new(&(struct frame){.kind = FRAME_NOTE, .name = NOTE_RUNNABLE});

    struct loader_sink sink = {on_sample, on_lifecycle, sampler};
    int rc = config->choice == SAMPLER_PROC
                 ? 0
                 : loader_open(&sampler->list.loader, config->hz, sink, err);
    if (rc < 0 && config->choice == SAMPLER_BPF) {
        sampler_close(sampler);
        *out = NULL;
        return rc;
    }
    sampler->assembler = assembler_new(sampler->list.loader);
    if (sampler->list.loader)
        snprintf(sampler->features, sizeof(sampler->features), "python, native and kernel stacks");
    else
        snprintf(sampler->features, sizeof(sampler->features),
                 "python stacks; native and %s only while a thread sleeps%s",
                 geteuid() ? "one kernel frame" : "kernel stacks",
                 rc == -EPERM || rc == -EACCES ? "; BPF is not permitted"
                 : rc < 0                      ? "; BPF does not load"
                                               : "");
    return 0;
}

void sampler_close(struct sampler *sampler)
{
    if (!sampler)
        return;
    batch_free(window_seal(&sampler->window));
    watchlist_free(&sampler->list);
    loader_release(sampler->list.loader);
    guard_free(sampler->list.guard);
    assembler_free(sampler->assembler);
    monitor_free(sampler->monitor);
    frame_release(sampler->runnable);
    free(sampler);
}

const char *sampler_name(const struct sampler *sampler)
{
    return sampler->list.loader ? "bpf" : "proc";
}

const char *sampler_features(const struct sampler *sampler)
{
    return sampler->features;
}

const struct budget *sampler_budget(const struct sampler *sampler)
{
    return &sampler->budget;
}

struct watchlist *sampler_watchlist(struct sampler *sampler)
{
    return &sampler->list;
}

const struct monitor *sampler_examine(struct sampler *sampler)
{
    monitor_update(sampler->monitor, &sampler->list);
    return sampler->monitor;
}

int sampler_wake_fd(struct sampler *sampler)
{
    return sampler->list.loader ? loader_wake_fd(sampler->list.loader)
                                : fates_wake_fd(&sampler->list.fates);
}

void sampler_acknowledge_wake(struct sampler *sampler)
{
    if (sampler->list.loader)
        loader_acknowledge_wake(sampler->list.loader);
    else
        watchlist_reap(&sampler->list);
}

bool sampler_is_full(const struct sampler *sampler)
{
    return window_is_full(&sampler->window);
}
