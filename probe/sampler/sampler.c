#include "probe/sampler/sampler.h"

#include "probe/sampler/aggregator.h"
#include "probe/sampler/collective_polls.h"
#include "probe/sampler/dumper.h"
#include "probe/sampler/error_reader.h"
#include "probe/sampler/reuse_check.h"
#include "probe/sampler/scan_schedule.h"
#include "probe/stack/kept_samples.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* Samples cost least in batches. The BPF ring wakes the agent as it fills; a client's cannot. */
#define DRAIN_INTERVAL_NS SECOND
#define CLIENT_INTERVAL_NS (100 * MILLISECOND)

#define GROUP_THREADS 1024 /* Scanned in one go, since their stacks are all held until its end. */

struct sampler {
    bool forbid_locals;
    uint64_t period_ns;
    char features[128];
    struct watchlist list;
    struct assembler *assembler;
    struct monitor *monitor;
    struct aggregator aggregator;
    struct kept_samples kept;
    struct reuse_check check;
    struct error_reader errors;
    uint64_t window_start_ns; /* On the wall clock. */
    struct scan_schedule schedule;
    struct collective_polls collective_polls;
    struct cpu_budget budget;
    uint64_t dumps_ns;     /* The CPU time of dumps, which the budget leaves out. */
    uint64_t drain_due_ns; /* 0 for the next poll. */
    bool has_busy_threads;
    struct dumper *dumper; /* While a dump waits for samples. */
};

static void on_sample(void *context, const struct sample_record *record)
{
    struct sampler *sampler = context;
    const struct thread_state *thread = &record->at.thread;
    struct capture capture = kept_samples_complete(&sampler->kept, record);
    struct watched *watched = watchlist_find(&sampler->list, (pid_t)thread->pid);
    if (!watched) {
        /* The record of its fork was lost. Discovery will bring it back. */
        loader_unwatch(sampler->list.loader, (pid_t)thread->pid);
        return;
    }
    if (sampler->dumper)
        dumper_offer(sampler->dumper, thread, &capture, record->taken_ns);
    uint64_t stack = aggregator_sample(&sampler->aggregator, watched, record, &capture);
    if (sampler->check.is_on && stack)
        reuse_check_sample(&sampler->check, &sampler->aggregator, watched->target, record, stack);
}

static void on_lifecycle(void *context, const struct lifecycle_record *record)
{
    struct sampler *sampler = context;
    struct watched *watched = watchlist_find(&sampler->list, (pid_t)record->pid);
    watchlist_follow(&sampler->list, record);
    if (watched && record->type == RECORD_EXIT)
        error_reader_ended(&sampler->errors, watched);
}

static void on_error(void *context, pid_t pid, const struct record_head *record)
{
    struct sampler *sampler = context;
    struct watched *watched = watchlist_find(&sampler->list, pid);
    if (watched)
        error_reader_record(&sampler->errors, watched, record);
}

static void drain(struct sampler *sampler)
{
    sampler->drain_due_ns = clock_monotonic_ns() + DRAIN_INTERVAL_NS;
    if (sampler->list.loader)
        loader_drain(sampler->list.loader);
    else
        watchlist_reap(&sampler->list);
}

/* Without BPF nothing tells of an exec, or of the libpython that is loaded a moment after it. */
static bool follow_exec(struct sampler *sampler, struct watched *watched, uint64_t now_ns)
{
    uint64_t before = watched->stack_start;
    watched->stack_start = watched->scanner->stack_start ?: before;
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

static void take_scan(struct sampler *sampler, struct watched *watched, struct scanner *scanner,
                      uint64_t started_ns, uint64_t now_ns)
{
    uint64_t elapsed_ns = started_ns - watched->scanned_ns;
    watched->scanned_ns = started_ns;
    watched->scanner = scanner;
    struct target *target = watched->target;
    if (!scanner) {
        watched->lost += MAX(watched->thread_count, 1);
        target->failure = remote_explain(&target->problem, -ETIMEDOUT, target->pid);
        return;
    }
    uint64_t runtime = target->interpreter.runtime;
    if (!sampler->list.loader && follow_exec(sampler, watched, now_ns))
        return;
    if (target->failure == -ETIMEDOUT)
        target_refresh(target);
    target->reader = scanner->reader;
    watched->thread_count = scanner->threads.count;
    size_t searched = sampler->list.loader ? PYTHON_THREADS_MAX : PYTHON_THREADS_ALL - 1;
    if (scanner->python_threads.threads.count > searched && !*target->problem.message)
        fail_because(&target->problem, -E2BIG,
                     "pid %d has over %zu Python threads, so older ones may lack Python frames",
                     target->pid, searched);
    sampler->has_busy_threads |= scanner->busy.count > 0;
    aggregator_scan(&sampler->aggregator, watched, now_ns, elapsed_ns);
    scanner_release_captures(scanner);
    /* These stacks were read before their Python was found. */
    if (runtime != target->interpreter.runtime)
        INDEX_EACH (slot, &scanner->threads)
            ((struct scanned_thread *)slot->pointer)->stack_id = 0;
}

/* How many of these processes to scan in one go. One of unknown size ends a group. */
static size_t group_size(struct watched *const *processes, size_t count)
{
    size_t size = 0;
    for (size_t threads = 0; size < count && threads < GROUP_THREADS; size++)
        threads += processes[size]->thread_count ?: GROUP_THREADS;
    return size;
}

static void scan(struct sampler *sampler, enum scan_mode mode)
{
    uint64_t started_ns = clock_monotonic_ns();
    size_t count = 0, room = sampler->list.living.count;
    if (sampler->list.loader)
        loader_expire_pass(sampler->list.loader);
    CLEANUP_FREE struct watched **processes = xcalloc(room, sizeof(struct watched *));
    CLEANUP_FREE struct blocking_read **jobs = xcalloc(room, sizeof(struct blocking_read *));
    INDEX_EACH (slot, &sampler->list.living) {
        struct watched *watched = slot->pointer;
        if (!role_is_sampled(watched->process.role))
            continue;
        struct scanner *scanner = watchlist_scanner(&sampler->list, watched);
        if (mode == SCAN_BUSY && !scanner->busy.count)
            continue;
        scanner->period_ns = sampler->period_ns;
        processes[count] = watched;
        jobs[count++] = scanner_prepare(scanner, watched->target, mode);
    }
    for (size_t i = 0; i < count;) {
        size_t end = i + group_size(processes + i, count - i);
        blocking_reader_run_all(sampler->list.blocking_reader, jobs + i, end - i);
        for (uint64_t now_ns = clock_monotonic_ns(); i < end; i++) {
            if (mode == SCAN_BUSY && jobs[i])
                aggregator_busy_scan(&sampler->aggregator, processes[i], now_ns);
            else
                take_scan(sampler, processes[i], (struct scanner *)jobs[i], started_ns, now_ns);
        }
    }
}

static uint64_t own_cpu_ns(const struct sampler *sampler)
{
    return clock_read_ns(CLOCK_THREAD_CPUTIME_ID) +
           blocking_reader_cpu_ns(sampler->list.blocking_reader);
}

/* Scans if it is time to, and returns when it next is. */
static uint64_t keep_schedule(struct sampler *sampler, uint64_t now_ns)
{
    struct scan_schedule *schedule = &sampler->schedule;
    uint32_t stride = sampler->budget.stride;
    if (now_ns + MILLISECOND >= schedule->scan_due_ns) {
        drain(sampler);
        uint64_t before_ns = own_cpu_ns(sampler);
        sampler->has_busy_threads = false;
        scan(sampler, sampler->list.loader ? SCAN_SLEEPERS : SCAN_PROFILE);
        scan_schedule_next_scan(schedule, now_ns, own_cpu_ns(sampler) - before_ns,
                                sampler->aggregator.sampled_ns, sampler->period_ns, stride);
        sampler->aggregator.sampled_ns = 0;
        scan_schedule_next_busy_scan(schedule, now_ns, sampler->period_ns, stride);
    } else if (sampler->has_busy_threads && now_ns + MILLISECOND >= schedule->busy_scan_due_ns) {
        scan(sampler, SCAN_BUSY);
        scan_schedule_next_busy_scan(schedule, now_ns, sampler->period_ns, stride);
    }
    return MIN(schedule->scan_due_ns,
               sampler->has_busy_threads ? schedule->busy_scan_due_ns : UINT64_MAX);
}

static void keep_budget(struct sampler *sampler, uint64_t now_ns)
{
    struct loader *loader = sampler->list.loader;
    if (now_ns - sampler->budget.checked_ns < SECOND)
        return;
    cpu_budget_check(&sampler->budget, now_ns,
                     own_cpu_ns(sampler) - sampler->dumps_ns +
                         (loader ? loader_cost_ns(loader) : 0));
    if (loader)
        loader_set_stride(loader, sampler->budget.stride);
}

/* Samples wait for a wake-up or a look for errors. A scan or a report takes them first too. */
static bool must_drain(const struct sampler *sampler)
{
    return clock_monotonic_ns() + MILLISECOND >=
           MIN(sampler->errors.poll_due_ns, sampler->drain_due_ns);
}

uint64_t sampler_poll(struct sampler *sampler)
{
    if (must_drain(sampler))
        drain(sampler);
    uint64_t interval_ns = DRAIN_INTERVAL_NS;
    INDEX_EACH (slot, &sampler->list.living) {
        struct client *client = ((struct watched *)slot->pointer)->client;
        client_poll(client);
        if (client) {
            interval_ns = CLIENT_INTERVAL_NS;
            sampler->drain_due_ns = 0; /* It keeps its phases only briefly. */
        }
    }
    uint64_t now_ns = clock_monotonic_ns();
    keep_budget(sampler, now_ns);
    if (!sampler->list.living.count)
        return SECOND;
    uint64_t sp_poll_ns = monitor_sp_poll(sampler->monitor, now_ns);
    uint64_t error_poll_ns = error_reader_poll(&sampler->errors, now_ns);
    interval_ns = MIN(interval_ns, MIN(sp_poll_ns, error_poll_ns));
    uint64_t collectives_ns =
        collective_polls_run(&sampler->collective_polls, &sampler->list, false);
    interval_ns = MIN(interval_ns, collectives_ns);
    uint64_t due_ns = keep_schedule(sampler, clock_monotonic_ns());
    now_ns = clock_monotonic_ns();
    return sampler->list.rank_ended ? 0 : MIN(due_ns - MIN(due_ns, now_ns), interval_ns);
}

void sampler_watch(struct sampler *sampler, const struct process *processes, size_t count)
{
    drain(sampler); /* An exit's own record comes before its absence from the list. */
    watchlist_update(&sampler->list, processes, count);
    if (sampler->list.ranks_changed)
        scan_schedule_restart(&sampler->schedule, clock_monotonic_ns());
}

void sampler_attach(struct sampler *sampler, const struct process *process,
                    struct attachment *attachment)
{
    watchlist_attach(&sampler->list, process, attachment);
}

struct batch *sampler_seal(struct sampler *sampler)
{
    drain(sampler);
    watchlist_report(&sampler->list, &sampler->aggregator.window.batch);
    monitor_add_exit_info(sampler->monitor, &sampler->aggregator.window.batch);
    error_reader_report(&sampler->errors, &sampler->aggregator.window.batch);
    struct batch *batch = aggregator_seal(&sampler->aggregator);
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
    if (request->collectives)
        return collective_polls_dump(&sampler->collective_polls, &sampler->list, request);
    uint64_t before_ns = own_cpu_ns(sampler);
    if (sampler->list.loader)
        loader_set_stride(sampler->list.loader, 1);
    struct dumper *dumper =
        dumper_new(&sampler->list, sampler->assembler, request, sampler->forbid_locals);
    /* A thread that is on a CPU shows itself in the timer's next sample. */
    uint64_t wait_ns = MIN(4 * sampler->period_ns + 20 * MILLISECOND, request->timeout_ns / 4);
    uint64_t until_ns = clock_monotonic_ns() + wait_ns;
    sampler->dumper = dumper;
    while (sampler->list.loader && dumper_scan(dumper, SCAN_OFF_CPU) &&
           clock_monotonic_ns() < until_ns) {
        clock_sleep(MIN(sampler->period_ns / 4, wait_ns));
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
    sampler->forbid_locals = config->forbid_locals;
    sampler->period_ns = SECOND / config->hz;
    sampler->window_start_ns = sampler->collective_polls.since_ns = clock_wall_ns();
    sampler->list.blocking_reader = sampler->list.modules.blocking_reader = blocking_reader_new();
    double share = config->cpu_budget
                       ? config->cpu_budget / 100.0
                       : cpu_budget_default(config->hz, (uint32_t)sysconf(_SC_NPROCESSORS_ONLN));
    sampler->budget = cpu_budget_of(share, config->hz, clock_monotonic_ns(), 0);
    sampler->monitor = monitor_new(config->wait_frames, config->forbid_locals);

    sampler->check.is_on = getenv(REUSE_CHECK_VARIABLE);
    struct loader_sink sink = {on_sample, on_lifecycle, sampler, on_error, sampler->check.is_on};
    int rc = config->choice == SAMPLER_PROC
                 ? 0
                 : loader_open(&sampler->list.loader, config->hz, sink, err);
    if (rc < 0 && config->choice == SAMPLER_BPF) {
        sampler_close(sampler);
        *out = NULL;
        return rc;
    }
    sampler->assembler = assembler_new(sampler->list.loader);
    sampler->errors = (struct error_reader){&sampler->list, sampler->assembler, sampler->monitor,
                                            .hide_messages = config->forbid_locals};
    sampler->aggregator =
        aggregator_of(&sampler->list, sampler->assembler, sampler->monitor, sampler->period_ns);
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
    if (sampler->check.is_on)
        reuse_check_log(&sampler->check, sampler->aggregator.reused);
    kept_samples_free(&sampler->kept);
    aggregator_free(&sampler->aggregator);
    watchlist_free(&sampler->list);
    loader_release(sampler->list.loader);
    blocking_reader_free(sampler->list.blocking_reader);
    assembler_free(sampler->assembler);
    monitor_free(sampler->monitor);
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

const struct cpu_budget *sampler_budget(const struct sampler *sampler)
{
    return &sampler->budget;
}

struct watchlist *sampler_watchlist(struct sampler *sampler)
{
    return &sampler->list;
}

const struct monitor *sampler_examine(struct sampler *sampler)
{
    drain(sampler);
    monitor_update(sampler->monitor, &sampler->list);
    if (monitor_wants_scans(sampler->monitor))
        scan_schedule_hurry(&sampler->schedule, clock_monotonic_ns());
    memory_watch_update(&sampler->list, clock_monotonic_ns());
    error_reader_update(&sampler->errors);
    return sampler->monitor;
}

int sampler_wake_fd(struct sampler *sampler)
{
    return sampler->list.loader ? loader_wake_fd(sampler->list.loader)
                                : exit_watches_wake_fd(&sampler->list.exit_watches);
}

void sampler_acknowledge_wake(struct sampler *sampler)
{
    sampler->drain_due_ns = 0;
    if (sampler->list.loader)
        loader_acknowledge_wake(sampler->list.loader);
    else
        watchlist_reap(&sampler->list);
}

bool sampler_should_seal(const struct sampler *sampler)
{
    return sampler->errors.has_news || batch_builder_is_full(&sampler->aggregator.window);
}
