#include "bpf/loader.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <sampler.skel.h>

#if LIBBPF_MAJOR_VERSION < 1
#error "rankscope needs libbpf 1.0 or later. `make setup` says what to do."
#endif

/* A busy CPU fills about 2 MiB a second, and indexing a big library can take a good part of one. */
#define RING_BYTES_PER_CPU (2 * MIB)
#define RING_BYTES_MIN (4 * MIB)
#define RING_BYTES_MAX (64 * MIB)
#define DRAIN_RECORDS_MAX 8192 /* In one go, so that a flood cannot starve the mailbox. */
#define LISTING_BYTES_MAX (64 * MIB)

/* libbpf refuses options whose padding is not zero, as its own LIBBPF_OPTS can leave it. */
#define ZEROED_OPTIONS(type, name)                                                                 \
    struct type name;                                                                              \
    memset(&(name), 0, sizeof(name));                                                              \
    (name).sz = sizeof(name)

/* One pass over all of the host's threads, which the listings of a scan share. */
struct host_pass {
    struct bpf_link *link; /* NULL where each process has an iterator of its own. */
    atomic_bool is_current;
    pthread_mutex_t lock; /* Guards what follows. */
    struct buffer records;
    int error;
};

struct loader {
    atomic_int references;
    struct sampler_bpf *skeleton;
    ARRAY(struct bpf_link *) timers;
    struct ring_buffer *ring;
    int wake_fd;
    struct loader_sink sink;
    size_t drained;
    struct host_pass pass;
};

struct listing {
    struct loader *loader;
    struct bpf_link *link;
    pid_t pid;
};

static int choose_listing(struct loader *loader);

static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && getenv("RANKSCOPE_BPF_LOG")
               ? vfprintf(stderr, format, arguments)
               : 0;
}

static int explain(struct error *err, int rc, const char *step)
{
    fail(err, rc, "cannot %s", step);
    if (rc == -EPERM || (rc == -EACCES && geteuid() != 0)) /* The verifier says EACCES too. */
        error_advise(err, "The bpf sampler needs root, or CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE. "
                          "Without them, use --sampler proc.");
    else
        error_advise(
            err,
            "The bpf sampler needs BTF and the BPF features of Linux 5.15. Use --sampler proc, "
            "or set RANKSCOPE_BPF_LOG=1 to see what the kernel said.");
    return rc;
}

static int on_record(void *context, void *data, size_t size)
{
    struct loader *loader = context;
    const struct sample_record *sample = data;
    const struct record_head *head = data;
    bool has_stack = head->type == RECORD_SAMPLE || head->type == RECORD_SIGNAL;
    if (has_stack && sample->python_sent * sizeof(struct python_frame) + sample->stack_sent >
                         size - sizeof(*sample))
        return 0;
    if (head->type == RECORD_SAMPLE)
        loader->sink.sample(loader->sink.context, sample);
    else if (head->type <= RECORD_EXIT)
        loader->sink.lifecycle(loader->sink.context, data);
    else if (loader->sink.error)
        loader->sink.error(loader->sink.context,
                           (pid_t)(has_stack ? sample->at.thread.pid : head->pid), head);
    return ++loader->drained < DRAIN_RECORDS_MAX ? 0 : -EAGAIN;
}

static int start_timers(struct loader *loader, uint32_t hz, int cpus)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof(attributes),
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = SECOND / hz,
        .disabled = 1,
        .exclude_idle = 1,
    };
    for (int cpu = 0; cpu < cpus; cpu++) {
        int fd = (int)syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
        if (fd < 0 && errno == ENODEV)
            continue; /* It is offline. */
        if (fd < 0)
            return -errno;
        struct bpf_link *link = bpf_program__attach_perf_event(loader->skeleton->progs.sample, fd);
        if (!link) {
            int rc = -errno;
            close(fd);
            return rc;
        }
        *ARRAY_PUSH(&loader->timers) = link;
    }
    return 0;
}

/* The ring's descriptor is readable while it has data. `wake_fd` is so only on a wake-up. */
static int open_wake_fd(struct loader *loader, int ring_fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    loader->wake_fd = epoll_create1(EPOLL_CLOEXEC);
    if (loader->wake_fd < 0 || epoll_ctl(loader->wake_fd, EPOLL_CTL_ADD, ring_fd, &event))
        return -errno;
    return 0;
}

static int load(struct loader *loader, uint32_t hz, struct error *err)
{
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace))
        return fail(err, -errno, "cannot find this PID namespace in /proc");
    int cpus = libbpf_num_possible_cpus();
    struct sampler_bpf *skeleton = loader->skeleton = sampler_bpf__open();
    if (!skeleton || cpus < 0)
        return explain(err, -errno, "open the BPF programs");

    size_t ring_bytes = RING_BYTES_MIN;
    while (ring_bytes <
           MIN((size_t)sysconf(_SC_NPROCESSORS_ONLN) * RING_BYTES_PER_CPU, RING_BYTES_MAX))
        ring_bytes *= 2;
    bpf_map__set_max_entries(skeleton->maps.records, (uint32_t)ring_bytes);
    bpf_map__set_max_entries(skeleton->maps.scratches, (uint32_t)cpus * SCRATCH_SLOTS);
    skeleton->rodata->wake_at_bytes = ring_bytes / 2;
    skeleton->rodata->sends_unchanged = loader->sink.wants_unchanged;
    skeleton->rodata->agent_pid_namespace = (uint32_t) namespace.st_ino;
    bpf_program__set_autoattach(skeleton->progs.list_threads, false);
    int rc = sampler_bpf__load(skeleton);
    if (rc < 0)
        return explain(err, rc, "load the BPF programs");

    int ring_fd = bpf_map__fd(skeleton->maps.records);
    loader->ring = ring_buffer__new(ring_fd, on_record, loader, NULL);
    rc = loader->ring ? open_wake_fd(loader, ring_fd) : -errno;
    if (rc < 0)
        return explain(err, rc, "map the BPF ring buffer");
    rc = sampler_bpf__attach(skeleton);
    if (rc < 0)
        return explain(err, rc, "attach to the kernel's tracepoints");
    rc = choose_listing(loader);
    if (rc < 0)
        return explain(err, rc, "attach the BPF iterator");
    rc = start_timers(loader, hz, cpus);
    if (rc < 0)
        explain(err, rc, "start a perf timer");
    if (rc == -EACCES)
        error_advise(err,
                     "Some kernels ignore CAP_PERFMON while kernel.perf_event_paranoid is above 2. "
                     "Set that to 2, or add CAP_SYS_ADMIN, or use --sampler proc.");
    return rc;
}

int loader_open(struct loader **loader, uint32_t hz, struct loader_sink sink, struct error *err)
{
    libbpf_set_print(print_libbpf);
    *loader = NEW(struct loader);
    **loader = (struct loader){.references = 1, .wake_fd = -1, .sink = sink};
    pthread_mutex_init(&(*loader)->pass.lock, NULL);
    int rc = load(*loader, hz, err);
    if (rc < 0) {
        loader_release(*loader);
        *loader = NULL;
    }
    return rc;
}

void loader_release(struct loader *loader)
{
    if (!loader || atomic_fetch_sub(&loader->references, 1) > 1)
        return;
    for (size_t i = 0; i < loader->timers.count; i++)
        bpf_link__destroy(loader->timers.items[i]);
    free(loader->timers.items);
    bpf_link__destroy(loader->pass.link);
    pthread_mutex_destroy(&loader->pass.lock);
    buffer_free(&loader->pass.records);
    file_close(&loader->wake_fd);
    ring_buffer__free(loader->ring);
    sampler_bpf__destroy(loader->skeleton);
    free(loader);
}

int loader_wake_fd(const struct loader *loader)
{
    return loader->wake_fd;
}

void loader_acknowledge_wake(struct loader *loader)
{
    struct epoll_event event;
    epoll_wait(loader->wake_fd, &event, 1, 0);
}

void loader_drain(struct loader *loader)
{
    loader->drained = 0;
    ring_buffer__consume(loader->ring);
}

void loader_set_stride(struct loader *loader, uint32_t stride)
{
    loader->skeleton->data->stride = stride;
}

uint64_t loader_cost_ns(const struct loader *loader)
{
    size_t cpus = (size_t)libbpf_num_possible_cpus();
    uint64_t *costs_ns = xcalloc(cpus, sizeof(*costs_ns)), sum_ns = 0;
    bpf_map_lookup_elem(bpf_map__fd(loader->skeleton->maps.sample_cost_ns), &(uint32_t){0},
                        costs_ns);
    for (size_t cpu = 0; cpu < cpus; cpu++)
        sum_ns += costs_ns[cpu];
    free(costs_ns);
    return sum_ns;
}

const char *loader_name_address(struct loader *loader, uint64_t address)
{
    char *name = loader->skeleton->bss->kernel_name;
    loader->skeleton->bss->kernel_address = address;
    ZEROED_OPTIONS(bpf_test_run_opts, options);
    if (bpf_prog_test_run_opts(bpf_program__fd(loader->skeleton->progs.name_address), &options))
        return "";
    name[strcspn(name, " ")] = '\0'; /* Its module follows. */
    return text_starts_with(name, "0x") ? "" : name;
}

int loader_watch(struct loader *loader, pid_t pid, const struct watch *watch)
{
    return bpf_map_update_elem(bpf_map__fd(loader->skeleton->maps.watches), &pid, watch, BPF_ANY);
}

void loader_unwatch(struct loader *loader, pid_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(loader->skeleton->maps.watches), &pid);
}

bool loader_find_watch(struct loader *loader, pid_t pid, struct watch *watch)
{
    return bpf_map_lookup_elem(bpf_map__fd(loader->skeleton->maps.watches), &pid, watch) == 0;
}

static struct bpf_link *attach_to_process(struct loader *loader, pid_t pid)
{
    /* The `task` member of union bpf_iter_link_info, which older headers lack. */
    uint32_t only_this[4] = {0, (uint32_t)pid};
    ZEROED_OPTIONS(bpf_iter_attach_opts, options);
    options.link_info = (void *)only_this;
    options.link_info_len = sizeof(only_this);
    return bpf_program__attach_iter(loader->skeleton->progs.list_threads, &options);
}

/* A kernel that cannot list one process's threads refuses the option that names the process. */
static int choose_listing(struct loader *loader)
{
    struct bpf_link *link = attach_to_process(loader, getpid());
    if (link)
        return bpf_link__destroy(link);
    loader->pass.link = bpf_program__attach_iter(loader->skeleton->progs.list_threads, NULL);
    return loader->pass.link ? 0 : -errno;
}

bool loader_lists_whole_host(const struct loader *loader)
{
    return loader->pass.link != NULL;
}

void loader_expire_pass(struct loader *loader)
{
    loader->pass.is_current = false;
}

struct listing *listing_open(struct loader *loader, pid_t pid)
{
    struct bpf_link *link = NULL;
    if (!loader->pass.link && !(link = attach_to_process(loader, pid)))
        return NULL;
    struct listing *listing = NEW(struct listing);
    *listing = (struct listing){loader, link, pid};
    atomic_fetch_add(&loader->references, 1);
    return listing;
}

void listing_close(struct listing *listing)
{
    if (!listing)
        return;
    bpf_link__destroy(listing->link);
    loader_release(listing->loader);
    free(listing);
}

static int iterate(struct bpf_link *link, struct buffer *out)
{
    buffer_truncate(out, 0);
    int fd = bpf_iter_create(bpf_link__fd(link));
    if (fd < 0)
        return fd;
    int rc = file_read_fd(fd, LISTING_BYTES_MAX, out);
    close(fd);
    return rc;
}

int listing_read(struct listing *listing, bool anew, struct buffer *out)
{
    if (listing->link)
        return iterate(listing->link, out);
    struct host_pass *pass = &listing->loader->pass;
    pthread_mutex_lock(&pass->lock);
    if (!atomic_exchange(&pass->is_current, true) || anew)
        pass->error = iterate(pass->link, &pass->records);
    buffer_truncate(out, 0);
    struct cursor in = cursor_over(pass->records.data, pass->records.size);
    for (const struct thread_state *thread; (thread = cursor_take(&in, sizeof(*thread)));) {
        size_t size = 8 * (size_t)MAX(thread->kernel_depth, 0);
        if (cursor_take(&in, size) && thread->pid == (uint32_t)listing->pid)
            buffer_append(out, thread, sizeof(*thread) + size);
    }
    int rc = pass->error;
    pthread_mutex_unlock(&pass->lock);
    return rc;
}

void listing_forget(struct listing *listing, pid_t tid)
{
    listing->loader->skeleton->bss->listed[(uint32_t)tid % LISTED_SLOTS] = 0;
}
