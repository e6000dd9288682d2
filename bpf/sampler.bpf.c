/*
 * Copies raw state out of watched processes, and interprets none of it.
 *
 * `sample` runs on each CPU's timer, `list_threads` is an iterator that the agent runs, and three
 * tracepoints follow forks, execs and exits. Two more, in error_capture.h, see exceptions and fatal
 * signals. Each looks its process up in `watches` first.
 * Loops call global functions, which the verifier checks once: Linux 5.15 has no bpf_loop.
 */
#include "bpf/kernel.h"
#include "bpf/python_walk.h"

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define PID_LEVELS_MAX 8
#define EAGER_SAMPLES 4
#define SEEN_CODE_SLOTS 65536
#define SEEN_CODE_DEPTH 48 /* New code is at the inner end of a stack. */
#define RECENT_THREADS 16
#define STACK_BLOCK_SIZE 1024
#define RECENT_CODE_BITS 5
#define FRAME_WORDS 12  /* Enough for the fields of a frame, from 3.11 on. */
#define SPIN_REACH 1024 /* A stack pointer that moves further belongs to no spinning thread. */
#define ROOT_PID_NAMESPACE 0xeffffffc

/* The kernel offers its helpers for reading memory only to programs that declare this. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u32 agent_pid_namespace;
const volatile __u64 wake_at_bytes;
const volatile __u32 sends_unchanged; /* So that the agent can check what would be left out. */

#define MAP(name, map_type, entries, flags, key_type, value_type)                                  \
    struct {                                                                                       \
        __uint(type, map_type);                                                                    \
        __uint(max_entries, entries);                                                              \
        __uint(map_flags, flags);                                                                  \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

/* What `sample` has cost, in nanoseconds. Tools read it by this name. */
MAP(sample_cost_ns, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, __u64);

/* Recently seen fingerprints. New code is read at once: a module's is freed after its import. */
static __u32 seen_code[SEEN_CODE_SLOTS];

/* By the low bits of a tid: that tid, and its switches when it was last listed in full. */
__u64 listed[LISTED_SLOTS];

__u64 kernel_address;
char kernel_name[KERNEL_NAME_SIZE];

/* Of this many ticks of a timer, one takes a sample. */
__u32 stride = 1;

/*
 * One program's state on one CPU. A sample runs with cold caches, and each page that it touches is
 * costly, so what every sample uses comes first.
 */
struct scratch {
    struct sample_record head;
    __u32 ticks, code_sum;
    __u64 frames_changed; /* Not 0 if the walk wrote a frame other than the one that was there. */
    __u64 thread_pointer, interpreter, thread;
    struct {
        __u64 tid, state, only_interpreter;
    } recent[RECENT_THREADS]; /* A cache in front of `python_threads`. */
    struct walk walk;
    __u64 root_code; /* Of the outermost frame walked. */

    /* What this walk has read. The thread stands still meanwhile, and its frames own their code. */
    __u32 walks;
    __u64 page, page_size; /* Of the last frame, and how much of it is in `page_copy`. */
    struct {
        __u64 code;
        __u32 walk, fingerprint;
    } recent_code[1 << RECENT_CODE_BITS];

    struct python_frame frames[PYTHON_FRAMES_MAX];
    __u64 page_copy[PAGE_SIZE_MIN / 8 + FRAME_WORDS];

    /* The timer's: see stack_diff.h. */
    __u64 stack_top, blocks, blocks_known, blocks_same;
    __u64 block_hashes[KEPT_STACK_MAX / STACK_BLOCK_SIZE];

    struct python_error_layout errors;
    __u64 exception, traceback;
    __u32 traceback_at, traceback_depth;
};

/* Before Linux 6.1, a timer program may only use maps that are allocated in advance. */
MAP(watches, BPF_MAP_TYPE_HASH, WATCHED_MAX, 0, __u32, struct watch);
MAP(python_threads, BPF_MAP_TYPE_LRU_HASH, PYTHON_THREADS_MAX, 0, __u32, __u64);
/* The loader sizes it for all CPUs. A value of a per-CPU map could have only 32 KiB. */
MAP(scratches, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct scratch);
MAP(listings, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, struct thread_record);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} records SEC(".maps");

static __always_inline void *only_entry(void *map)
{
    __u32 zero = 0;
    return bpf_map_lookup_elem(map, &zero);
}

static __always_inline struct scratch *scratch_of(__u32 slot)
{
    __u32 position = bpf_get_smp_processor_id() * SCRATCH_SLOTS + slot;
    return bpf_map_lookup_elem(&scratches, &position);
}

WALK_INLINE long walk_read(struct walk *walk, void *to, __u32 size, __u64 address)
{
    return bpf_probe_read_user(to, size, (const void *)address);
}

/* A task's number in the agent's PID namespace, or 0 if it is outside. */
static __noinline int number_in_namespace(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    __u32 deepest = BPF_CORE_READ(pid, level);
    const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);
    for (__u32 level = 0; level < PID_LEVELS_MAX && level <= deepest; level++) {
        const struct upid *number =
            (const void *)(numbers + level * bpf_core_type_size(struct upid));
        if (BPF_CORE_READ(number, ns, ns.inum) == agent_pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

static __always_inline int number_of(struct task_struct *task)
{
    return agent_pid_namespace == ROOT_PID_NAMESPACE ? task->pid : number_in_namespace(task);
}

static __always_inline struct watch *find_watch(struct task_struct *task, __u32 *pid)
{
    *pid = agent_pid_namespace == ROOT_PID_NAMESPACE
               ? task->tgid
               : number_in_namespace(BPF_CORE_READ(task, group_leader));
    return bpf_map_lookup_elem(&watches, pid);
}

static __always_inline void copy_registers(struct task_struct *task, struct thread_state *to)
{
    arch_copy_registers((const void *)bpf_task_pt_regs(task), to->registers);
}

/* A function of its own, since Linux 6.1 allows a whole chain of calls only 512 bytes of stack. */
__noinline int copy_current_registers(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    if (s)
        copy_registers(bpf_get_current_task_btf(), &s->head.at.thread);
    return 0;
}

static __always_inline void describe(struct task_struct *task, __u32 pid, struct thread_state *to)
{
    to->pid = pid;
    to->tid = number_of(task);
    bpf_core_read(to->name, sizeof(to->name), &task->comm);
    to->thread_pointer = ARCH_THREAD_POINTER(task);
    to->stack_start = task->mm->start_stack;
    to->code_pages = task->mm->exec_vm;
    to->switches = task->nvcsw + task->nivcsw;
    to->run_delay_ns =
        bpf_core_field_exists(task->sched_info.run_delay) ? task->sched_info.run_delay : 0;
    to->scheduler_state = task->__state;
    to->on_cpu = 0; /* Its width differs between kernels, and its first byte is enough. */
    bpf_core_read(&to->on_cpu, 1, &task->on_cpu);
}

static __always_inline void enter_if_current(struct scratch *s, __u64 thread)
{
    if (!walk_load_thread(&s->walk, thread) &&
        ARCH_IS_THREAD(s->thread_pointer, walk_field(&s->walk, s->walk.layout.thread_id)))
        walk_begin(&s->walk);
}

/*
 * Before 3.13 any thread runs a sub-interpreter on the state of the thread that made it. From 3.10
 * the state's cframe tells the true thread, on whose stack it lies.
 */
static __always_inline void enter_if_on_stack(struct scratch *s, __u64 thread)
{
    const struct thread_state *current = &s->head.at.thread;
    __u64 bottom = current->registers[CPU_SP];
    if (walk_load_thread(&s->walk, thread))
        return;
    __u64 above = walk_field(&s->walk, s->walk.layout.thread_cframe) - bottom;
    if (above < current->stack_start - bottom && above < current->thread_pointer - bottom)
        walk_begin(&s->walk);
}

/* Calls `step` until it returns 0, at most `count` times. Returns whether to go on. */
#define DEFINE_LOOP(name, step, count)                                                             \
    __noinline int name(__u32 slot)                                                                \
    {                                                                                              \
        for (int i = 0; i < (count); i++)                                                          \
            if (!step(slot))                                                                       \
                return 0;                                                                          \
        return 1;                                                                                  \
    }

/* Looks at the next thread state of any interpreter. Returns whether to go on. */
__noinline int search_step(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    if (!s || (!s->thread && !s->interpreter))
        return 0;
    if (s->thread) {
        s->thread = walk_pointer(&s->walk, s->thread + s->walk.layout.thread_next);
    } else {
        s->thread = walk_pointer(&s->walk, s->interpreter + s->walk.layout.interp_threads);
        s->interpreter = walk_pointer(&s->walk, s->interpreter + s->walk.layout.interp_next);
    }
    /* The main interpreter is the last in the list. */
    if (s->thread && s->interpreter && s->walk.layout.thread_cframe)
        enter_if_on_stack(s, s->thread);
    else if (s->thread)
        enter_if_current(s, s->thread);
    return !walk_has_frames(&s->walk);
}

DEFINE_LOOP(search_some, search_step, 64)
DEFINE_LOOP(search_all, search_some, PYTHON_THREADS_MAX / 64)
DEFINE_LOOP(search_rest, search_all, PYTHON_THREADS_ALL / PYTHON_THREADS_MAX - 1)

/*
 * From 3.11 a frame's callers mostly lie right below it. So at the second frame in a page, one read
 * takes the rest of them. Those on the C stack, which alternate with the others, are left alone.
 */
static __always_inline int preload_frame(struct scratch *s)
{
    if (s->walk.layout.minor < 11 || s->walk.layout.frame_size > 8 * FRAME_WORDS)
        return 0;
    __u64 address = s->walk.next, at = address & (PAGE_SIZE_MIN - 8), size = at + 8 * FRAME_WORDS;
    __u64 page = address & -(__u64)PAGE_SIZE_MIN;
    if (address % 8 || address - s->head.at.thread.registers[CPU_SP] < s->head.stack_size)
        return 0;
    if (page != s->page) {
        s->page = page;
        s->page_size = 0;
        return 0;
    }
    if (size > s->page_size) {
        if (bpf_probe_read_user(s->page_copy, size, (const void *)page))
            return 0;
        s->page_size = size;
    }
    __builtin_memcpy(s->walk.object, &s->page_copy[at / 8], 8 * FRAME_WORDS);
    return 1;
}

/* A stack has many frames of the same few wrappers. */
static __always_inline __u32 fingerprint_once(struct scratch *s, __u64 code)
{
    typeof(*s->recent_code) *recent =
        &s->recent_code[walk_mix(0, code) & ((1 << RECENT_CODE_BITS) - 1)];
    if (recent->code != code || recent->walk != s->walks) {
        recent->code = code;
        recent->walk = s->walks;
        recent->fingerprint = walk_fingerprint(&s->walk, code);
    }
    return recent->fingerprint;
}

/* Records the next Python frame. Returns whether to go on. */
__noinline int frames_step(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    __u64 depth = s ? s->walk.depth : PYTHON_FRAMES_MAX;
    if (!s || depth >= PYTHON_FRAMES_MAX || !s->walk.next)
        return 0;
    struct python_frame *frame = &s->frames[depth];
    const __u64 *words = (const __u64 *)frame, code = frame->code, rest = words[2];
    s->frames_changed |= frame->address ^ s->walk.next;
    s->walk.preloaded = preload_frame(s);
    int stepped = walk_step(&s->walk, frame);
    s->walk.preloaded = 0;
    if (!stepped)
        return 0;
    if (frame->code) {
        s->root_code = frame->code;
        frame->fingerprint = fingerprint_once(s, frame->code);
    }
    s->code_sum += frame->fingerprint;
    s->frames_changed |= (code ^ frame->code) | (rest ^ words[2]);
    return 1;
}

DEFINE_LOOP(frames_some, frames_step, 64)
DEFINE_LOOP(frames_all, frames_some, PYTHON_FRAMES_MAX / 64)

/* Goes on from a whole stack to the thread's next state, which called it. Returns whether it did.
 */
__noinline int enter_caller(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    if (!s || walk_outcome(&s->walk) != PYTHON_WHOLE)
        return 0;
    __u32 depth = s->walk.depth;
    __u64 cframe = s->walk.cframe;
    search_all(slot);
    int found = walk_has_frames(&s->walk);
    s->walk.depth = depth;
    s->walk.cframe = found ? CFRAME_JOINED : cframe;
    return found;
}

__noinline int walk_callers(__u32 slot)
{
    for (int i = 1; enter_caller(slot) && i < THREAD_STATES_MAX; i++)
        frames_all(slot);
    return 0;
}

/* Remembers a fingerprint, and returns whether it is new. An even one is never new. */
static __always_inline __u32 note(__u32 number)
{
    __u32 *seen = &seen_code[(number >> 1) % SEEN_CODE_SLOTS], before = *seen;
    *seen = number;
    return (before ^ number) & -(number & 1);
}

/* Returns whether the stack has new code. If their sum is known, the frames are not checked. */
__noinline int note_new_code(void)
{
    struct scratch *s = scratch_of(SLOT_TIMER);
    if (!s || !s->walk.depth || !note(s->code_sum | 1))
        return 0;
    __u32 changed = 0;
    for (__u32 i = 0; i < SEEN_CODE_DEPTH && i < s->walk.depth; i++)
        changed |= note(s->frames[i].fingerprint);
    return changed != 0;
}

/* Starts the walk at the thread's innermost frame. Returns its state, or 0 if it has no frames. */
static __always_inline __u64 find_python_thread(__u32 slot, struct scratch *s,
                                                const struct watch *watch,
                                                const struct thread_state *thread)
{
    walk_from(&s->walk, 0);
    s->thread = s->frames_changed = s->code_sum = 0;
    if (!watch->python_runtime)
        return 0;
    s->walks++;
    s->page = s->page_size = 0;
    s->walk.layout = watch->python;
    s->thread_pointer = thread->thread_pointer;
    s->interpreter =
        walk_pointer(&s->walk, watch->python_runtime + watch->python.runtime_interpreters);

    /* With several interpreters a thread has several states, and the newest one is innermost. */
    __u32 tid = thread->tid;
    typeof(*s->recent) *recent = &s->recent[tid % RECENT_THREADS];
    if (recent->tid != tid) {
        __u64 *known = bpf_map_lookup_elem(&python_threads, &tid);
        recent->tid = tid;
        recent->state = known ? *known : 0;
        recent->only_interpreter = 0;
    }
    if (recent->state && s->interpreter != recent->only_interpreter &&
        !walk_pointer(&s->walk, s->interpreter + watch->python.interp_next))
        recent->only_interpreter = s->interpreter;
    if (recent->state && s->interpreter && s->interpreter == recent->only_interpreter)
        enter_if_current(s, recent->state);
    if (!walk_has_frames(&s->walk)) {
        recent->only_interpreter = 0;
        if (search_all(slot) && tid == thread->pid)
            search_rest(slot);
        recent->state = walk_has_frames(&s->walk) ? s->thread : 0;
        if (recent->state)
            bpf_map_update_elem(&python_threads, &tid, &s->thread, BPF_ANY);
    }
    return recent->state;
}

/* Fills in the current thread's record, all but its type, time, weight and kernel stack. */
static __always_inline void capture_current(__u32 slot, struct scratch *s, struct task_struct *task,
                                            __u32 pid, const struct watch *watch)
{
    struct sample_record *head = &s->head;
    struct thread_state *thread = &head->at.thread;
    describe(task, pid, thread);
    copy_current_registers(slot);
    thread->kernel_depth = 0;
    head->stack_size = thread->stack_start ? stack_size_in_use(thread) : 0;
    if (find_python_thread(slot, s, watch, thread)) {
        frames_all(slot);
        if (walk_restart(&s->walk))
            frames_all(slot);
        if (s->thread && s->interpreter) /* It was found in a sub-interpreter. */
            walk_callers(slot);
    }
    head->stack_sent = head->stack_size;
    head->python_depth = head->python_sent = s->walk.depth;
    head->python_outcome = walk_outcome(&s->walk);
    head->python_cframe = s->walk.cframe;
}

/*
 * A page can be absent, which fails a whole copy, so the stack goes page by page; a failed page
 * reads as zeros. `room` is a constant, and the caller has checked that the data fits it.
 */
static __always_inline int emit(const __u64 room, const struct sample_record *head,
                                const struct scratch *s, __u64 flags)
{
    const __u64 piece_max = room < PAGE_SIZE_MIN ? room : PAGE_SIZE_MIN;
    __u8 *out = bpf_ringbuf_reserve(&records, sizeof(*head) + room + piece_max, 0);
    if (!out)
        return -1;
    __builtin_memcpy(__builtin_assume_aligned(out, 8), head,
                     sizeof(*head) - sizeof(head->at.kernel));
    if (head->at.thread.kernel_depth)
        bpf_probe_read_kernel(((struct sample_record *)out)->at.kernel, sizeof(head->at.kernel),
                              head->at.kernel);
    __u8 *data = out + sizeof(*head);
    __u64 at = head->python_sent * sizeof(struct python_frame);
    if (at && at <= room && at <= sizeof(s->frames))
        bpf_probe_read_kernel(data, at, s->frames);

    __u64 from = head->at.thread.registers[CPU_SP] - RED_ZONE, end = from + head->stack_sent;
    for (__u64 page = 0; page <= room / piece_max && from < end; page++) {
        __u64 size = PAGE_SIZE_MIN - (from & (PAGE_SIZE_MIN - 1));
        size = size < end - from ? size : end - from;
        __asm__ volatile("" : "+r"(size), "+r"(at));
        if (size > piece_max || at > room)
            break;
        bpf_probe_read_user(data + at, size, (const void *)from);
        from += size;
        at += size;
    }
    bpf_ringbuf_submit(out, flags);
    return 0;
}

/* The size of a reservation must be a constant, so records come in a few sizes. */
#define DEFINE_EMIT(kib)                                                                           \
    __noinline int emit_##kib(__u32 slot, __u64 flags)                                             \
    {                                                                                              \
        struct scratch *s = scratch_of(slot);                                                      \
        return s ? emit((kib)*1024, &s->head, s, flags) : -1;                                      \
    }
DEFINE_EMIT(2)
DEFINE_EMIT(8)
DEFINE_EMIT(16)
DEFINE_EMIT(24)
DEFINE_EMIT(48)
DEFINE_EMIT(160)
_Static_assert(USER_STACK_MAX + PYTHON_FRAMES_MAX * sizeof(struct python_frame) <= 160 * 1024, "");

#include "bpf/stack_diff.h"

/* Captures the current thread, and leaves out what the agent has from the previous sample. */
static __always_inline void capture_changes(struct scratch *s, struct task_struct *task, __u32 pid,
                                            const struct watch *watch)
{
    struct sample_record *head = &s->head;
    const struct thread_state *thread = &head->at.thread;
    __u64 sp_before = thread->registers[CPU_SP];
    __u32 tid_before = thread->tid, depth_before = head->python_depth;
    capture_current(SLOT_TIMER, s, task, pid, watch);

    __u64 sp = thread->registers[CPU_SP];
    int may_spin = thread->tid == tid_before && head->python_depth == depth_before &&
                   !s->frames_changed && sp - sp_before + SPIN_REACH <= 2 * SPIN_REACH;
    int unchanged = may_spin ? stack_diff_update() : -1;
    head->keep = unchanged >= 0;
    head->stack_unchanged = unchanged > 0 ? unchanged : 0;
    if (unchanged > 0 && !sends_unchanged) {
        head->stack_sent -= unchanged;
        head->python_sent = 0;
    }
}

static __always_inline int take_sample(struct bpf_perf_event_data *context, __u64 now_ns)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid;
    struct watch *watch = find_watch(task, &pid);
    struct scratch *s = watch && watch->sampled ? scratch_of(SLOT_TIMER) : NULL;
    if (!watch || !s)
        return 0;
    __u32 weight = stride;
    if (++s->ticks < weight)
        return 0;
    s->ticks = 0;

    struct sample_record *head = &s->head;
    struct thread_state *thread = &head->at.thread;
    capture_changes(s, task, pid, watch);
    if (ARCH_INTERRUPTED_KERNEL(context))
        thread->kernel_depth =
            bpf_get_stack(context, head->at.kernel, sizeof(head->at.kernel), 0) >> 3;
    head->type = RECORD_SAMPLE;
    head->taken_ns = now_ns;
    head->weight = weight;
    head->cpu = bpf_get_smp_processor_id();

    __u64 flags = BPF_RB_NO_WAKEUP;
    if (note_new_code() || watch->eager || watch->code_pages != thread->code_pages ||
        bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA) > wake_at_bytes)
        flags = BPF_RB_FORCE_WAKEUP;
    if (watch->eager)
        watch->eager--;
    watch->code_pages = thread->code_pages;
    __u64 size = head->stack_sent + head->python_sent * sizeof(struct python_frame);
    int rc = size <= 2 * 1024    ? emit_2(SLOT_TIMER, flags)
             : size <= 8 * 1024  ? emit_8(SLOT_TIMER, flags)
             : size <= 16 * 1024 ? emit_16(SLOT_TIMER, flags)
             : size <= 24 * 1024 ? emit_24(SLOT_TIMER, flags)
             : size <= 48 * 1024 ? emit_48(SLOT_TIMER, flags)
                                 : emit_160(SLOT_TIMER, flags);
    if (rc) {
        __sync_fetch_and_add(&watch->lost, weight);
        head->keep = 0;
    }
    return 0;
}

SEC("perf_event")
int sample(struct bpf_perf_event_data *context)
{
    __u64 started_ns = bpf_ktime_get_ns(), *cost_ns = only_entry(&sample_cost_ns);
    take_sample(context, started_ns);
    if (cost_ns)
        *cost_ns += bpf_ktime_get_ns() - started_ns;
    return 0;
}

SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct thread_record *record = only_entry(&listings);
    __u32 pid;
    if (!task || !record || !find_watch(task, &pid) || !task->mm)
        return 0;
    describe(task, pid, &record->thread);

    /* Its kernel stack and registers are the costly part, and cannot change while it sleeps. */
    __u32 tid = record->thread.tid;
    __u64 *last = &listed[tid % LISTED_SLOTS], now = record->thread.switches << 32 | tid;
    long size = -8;
    if (!record->thread.on_cpu && *last != now) {
        copy_registers(task, &record->thread);
        size = bpf_get_task_stack(task, record->kernel, sizeof(record->kernel), 0);
        size = size < 0 ? 0 : size;
        *last = now;
    } else {
        __builtin_memset(record->thread.registers, 0, sizeof(record->thread.registers));
    }
    record->thread.kernel_depth = size >> 3;
    __u64 total = sizeof(record->thread) + (size < 0 ? 0 : size);
    if (total <= sizeof(*record))
        bpf_seq_write(context->meta->seq, record, total);
    return 0;
}

/* The agent runs this. It is far cheaper than /proc/kallsyms, and knows modules loaded later. */
SEC("syscall")
int name_address(void *context)
{
    static const char format[] = "%ps";
    bpf_snprintf(kernel_name, sizeof(kernel_name), format, &kernel_address, sizeof(kernel_address));
    return 0;
}

static __always_inline void publish(struct task_struct *task, struct lifecycle_record record)
{
    record.start_ns = task->group_leader->start_boottime;
    bpf_ringbuf_output(&records, &record, sizeof(record), BPF_RB_FORCE_WAKEUP);
}

/* A child is watched from its first instruction, with its parent's interpreter. */
SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *arguments)
{
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    __u32 parent_pid;
    struct watch *watch = child->pid == child->tgid ? find_watch(parent, &parent_pid) : NULL;
    if (!watch)
        return 0;
    struct watch inherited = *watch;
    inherited.sampled = 1;
    inherited.eager = EAGER_SAMPLES;
    inherited.lost = 0;
    inherited.errors_seen = (struct error_state){0};
    __u32 pid = number_of(child);
    if (!bpf_map_update_elem(&watches, &pid, &inherited, BPF_ANY))
        publish(child, (struct lifecycle_record){RECORD_FORK, pid, .parent = parent_pid});
    return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    __u32 pid;
    struct watch *watch = find_watch(task, &pid);
    if (!watch)
        return 0;
    watch->python_runtime = 0;
    watch->eager = EAGER_SAMPLES;
    publish(task, (struct lifecycle_record){.type = RECORD_EXEC, .pid = pid});
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    __u32 pid;
    struct watch *watch = task->signal->live.counter ? NULL : find_watch(task, &pid);
    if (!watch)
        return 0;
    struct lifecycle_record record = {RECORD_EXIT, pid, .lost = watch->lost};
    record.wait_status = task->signal->group_exit_code ?: task->exit_code;
    record.exit_ns = bpf_ktime_get_ns();
    if (bpf_core_field_exists(task->signal->oom_mm))
        record.oom_victim = task->signal->oom_mm != NULL;
    if (!bpf_map_delete_elem(&watches, &pid))
        publish(task, record);
    return 0;
}

#include "bpf/error_capture.h"
