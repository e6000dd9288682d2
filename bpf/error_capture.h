/*
 * The programs that see why a process is about to die. Part of sampler.bpf.c.
 *
 * A process can be gone a millisecond after it raises, long before the agent could read it. But it
 * first reports the exception with write(). At that moment these programs copy the blocks of memory
 * that the exception points to, and the agent later reads them as if they were the process.
 */
#pragma once

#define FOLLOWED_SLOTS 1024
#define COPIES_A_SECOND 20                 /* Of one process's handled exceptions. */
#define HANDLER_EXIT_CPU_NS (20 * 1000000) /* More than this after a handler is further work. */
#define SYS_ENTRIES_SEARCHED 8             /* sys.last_value is among the newest entries. */
#define HANDLERS_SEARCHED 8                /* Each running generator has its own. */
#define OBJECT_BYTES 64
#define TYPE_BYTES 176
#define NAME_BYTES 512
#define TERMINATE_TEXT_SIZE 48    /* Of libstdc++'s "terminate called after throwing ...". */
#define FATAL_SIGNALS 0x800009f0u /* SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS */

/* By the low bits of a tid: a thread that wrote within a handler, until it has left that. */
static __u32 followed[FOLLOWED_SLOTS];

static __always_inline __u64 user_pointer(__u64 address)
{
    return walk_pointer(NULL, address);
}

__noinline int copy_block(__u32 slot, __u64 address)
{
    struct scratch *s = scratch_of(slot);
    struct memory_record *record = s ? bpf_ringbuf_reserve(&records, sizeof(*record), 0) : NULL;
    if (!s || !record)
        return 0;
    record->type = RECORD_MEMORY;
    record->pid = s->head.at.thread.pid;
    record->address = address;
    if (bpf_probe_read_user(record->bytes, sizeof(record->bytes), (const void *)address)) {
        bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
        return 0;
    }
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return 1;
}

__noinline int copy_memory(__u32 slot, __u64 address, __u64 size)
{
    __u64 block = address & ~(MEMORY_BLOCK_SIZE - 1ull), end = address + size;
    for (int i = 0; i <= COPIED_OBJECT_MAX / MEMORY_BLOCK_SIZE && block < end; i++) {
        if (!address || !copy_block(slot, block))
            break;
        block += MEMORY_BLOCK_SIZE;
    }
    return 0;
}

static __always_inline void copy_type(__u32 slot, const struct scratch *s, __u64 object)
{
    __u64 type = user_pointer(object + s->errors.object_type);
    copy_memory(slot, type, TYPE_BYTES);
    copy_memory(slot, user_pointer(type + s->errors.type_name), 128);
}

/* An object that may be a string. A subclass of str keeps its text apart from the object. */
__noinline int copy_value(__u32 slot, __u64 object)
{
    struct scratch *s = scratch_of(slot);
    if (!s || !object)
        return 0;
    copy_type(slot, s, object);
    __u64 flags = user_pointer(user_pointer(object + s->errors.object_type) + s->errors.type_flags);
    __u64 length = user_pointer(object + s->walk.layout.string_length);
    __u64 size = flags & TYPE_IS_STRING ? 4 * length : 0;
    copy_memory(slot, object, 2 * OBJECT_BYTES + size);
    if (flags & TYPE_IS_HEAP)
        copy_memory(slot, user_pointer(object + s->errors.string_compact), size);
    return 0;
}

__noinline int copy_code(__u32 slot, __u64 code)
{
    struct scratch *s = scratch_of(slot);
    if (!s || !code)
        return 0;
    const struct python_stack_layout *layout = &s->walk.layout;
    __u64 lines = user_pointer(code + layout->code_lines);
    copy_memory(slot, code, layout->code_size);
    copy_memory(slot, user_pointer(code + layout->code_name), NAME_BYTES / 2);
    copy_memory(slot, user_pointer(code + layout->code_filename), NAME_BYTES);
    copy_memory(slot, lines, OBJECT_BYTES + user_pointer(lines + s->errors.object_size));
    return 0;
}

/* Copies the next entry of a traceback. Returns whether to go on. */
__noinline int traceback_step(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    __u64 entry = s ? s->traceback : 0;
    if (!s || !entry)
        return 0;
    copy_memory(slot, entry, OBJECT_BYTES);
    s->traceback = user_pointer(entry + s->errors.traceback_next);
    if (traceback_keeps(s->traceback_at++, s->traceback_depth)) {
        __u64 frame = user_pointer(entry + s->errors.traceback_frame);
        if (s->errors.frame_data) {
            copy_memory(slot, frame + s->errors.frame_data, 8);
            frame = user_pointer(frame + s->errors.frame_data);
        }
        copy_memory(slot, frame + s->walk.layout.frame_code, 8);
        copy_code(slot, user_pointer(frame + s->walk.layout.frame_code) & ~3ull);
    }
    return 1;
}

__noinline int traceback_count_step(__u32 slot)
{
    struct scratch *s = scratch_of(slot);
    if (!s || !s->traceback)
        return 0;
    s->traceback = user_pointer(s->traceback + s->errors.traceback_next);
    s->traceback_depth++;
    return 1;
}

DEFINE_LOOP(traceback_count_some, traceback_count_step, 64)
DEFINE_LOOP(traceback_count_all, traceback_count_some, TRACEBACK_DEPTH_MAX / 64)
DEFINE_LOOP(traceback_some, traceback_step, 64)

__noinline int copy_exception(__u32 slot, __u64 exception)
{
    struct scratch *s = scratch_of(slot);
    if (!s)
        return 0;
    copy_memory(slot, exception, 2 * OBJECT_BYTES);
    copy_type(slot, s, exception);
    __u64 arguments = user_pointer(exception + s->errors.arguments);
    __u64 count = user_pointer(arguments + s->errors.object_size);
    copy_memory(slot, arguments, 2 * OBJECT_BYTES);
    for (__u64 i = 0; i < EXCEPTION_ARGUMENTS_MAX && i < count; i++)
        copy_value(slot, user_pointer(arguments + s->errors.tuple_items + 8 * i));
    if (count == 2)
        copy_value(slot, user_pointer(exception + s->errors.os_filename));

    __u64 traceback = user_pointer(exception + s->errors.traceback);
    s->traceback = traceback;
    s->traceback_at = s->traceback_depth = 0;
    traceback_count_all(slot);
    s->traceback = traceback;
    for (int i = 0; i < TRACEBACK_DEPTH_MAX / 64 && traceback_some(slot); i++)
        ;
    return 0;
}

__noinline int emit_exception(__u32 event, __u64 exception)
{
    struct scratch *s = scratch_of(SLOT_SYSCALL);
    if (!s)
        return 0;
    __u64 link = exception;
    for (int i = 0; i < EXCEPTION_CHAIN_MAX && link; i++) {
        copy_exception(SLOT_SYSCALL, link);
        link = user_pointer(link + s->errors.cause) ?: user_pointer(link + s->errors.context);
    }
    const struct thread_state *thread = &s->head.at.thread;
    struct exception_record record = {RECORD_EXCEPTION, thread->pid,       thread->tid, event,
                                      exception,        bpf_ktime_get_ns()};
    return (int)bpf_ringbuf_output(&records, &record, sizeof(record), BPF_RB_FORCE_WAKEUP);
}

/* Sets `exception` to sys.last_value, which Python sets before it prints an uncaught exception. */
__noinline int find_last_value(__u64 sys)
{
    struct scratch *s = scratch_of(SLOT_SYSCALL);
    if (!s)
        return 0;
    const struct python_error_layout *layout = &s->errors;
    __u64 keys = user_pointer(sys + layout->dict_keys), entries, count, words = 3;
    if (layout->keys_indices) {
        __u64 log_bytes = user_pointer(keys + layout->keys_index_bytes) & 63;
        entries = keys + layout->keys_indices + (1ull << log_bytes);
        count = user_pointer(keys + layout->keys_count);
        words = (__u8)user_pointer(keys + layout->keys_kind) ? 2 : 3;
    } else { /* Before 3.11: see probe/python/objects.c. */
        __u64 size = user_pointer(keys + 8);
        entries = keys + 40 + (size > 0xff ? 2 * size : size);
        count = user_pointer(keys + 32);
    }
    for (__u64 i = 0; i < SYS_ENTRIES_SEARCHED && i < count; i++) {
        __u64 pair = entries + 8 * words * (count - i) - 16;
        __u64 text = user_pointer(pair) + s->walk.layout.string_ascii;
        if (user_pointer(text + 3) == 0x0065756c61765f74ull && /* "t_value" */
            (__u32)user_pointer(text) == 0x7473616c) {         /* "last" */
            s->exception = user_pointer(pair + 8);
            break;
        }
    }
    return 0;
}

/* Sets `exception` to the one that the thread is handling, in an except or finally block. */
__noinline int find_handled(__u64 thread)
{
    struct scratch *s = scratch_of(SLOT_SYSCALL);
    if (!s)
        return 0;
    __u64 handler = user_pointer(thread + s->errors.thread_handler);
    for (int i = 0; i < HANDLERS_SEARCHED && handler; i++) {
        __u64 value = user_pointer(handler + s->errors.handler_value);
        __u64 type = value ? user_pointer(value + s->errors.object_type) : 0;
        if (type && user_pointer(type + s->errors.type_flags) & TYPE_IS_EXCEPTION) {
            s->exception = value;
            break;
        }
        handler = user_pointer(handler + s->errors.handler_previous);
    }
    return 0;
}

/* Addresses are soon reused, so this includes more than the exception's own. */
static __always_inline __u64 hash_exception(const struct scratch *s)
{
    __u64 traceback = user_pointer(s->exception + s->errors.traceback);
    __u64 hash = walk_mix(s->exception, user_pointer(s->exception + s->errors.object_type));
    hash = walk_mix(hash, user_pointer(s->exception + s->errors.arguments));
    return walk_mix(walk_mix(hash, traceback), user_pointer(traceback + s->errors.traceback_lasti));
}

static __always_inline int may_copy(struct error_state *state)
{
    __u32 second = (__u32)(bpf_ktime_get_ns() >> 30);
    state->copies = state->second == second ? state->copies + 1 : 1;
    state->second = second;
    return state->copies <= COPIES_A_SECOND;
}

/* Returns whether the main thread has an uncaught exception. */
static __always_inline int check_uncaught(struct scratch *s, struct watch *watch, int to_stderr)
{
    __u64 main = user_pointer(watch->python_runtime + s->errors.runtime_main);
    __u64 sys = main ? user_pointer(main + s->errors.interp_sys) : 0;
    __u32 size = sys ? (__u32)user_pointer(sys + s->errors.object_size) : 0;
    if (!sys || (!to_stderr && size == watch->errors_seen.sys_size))
        return 0;
    watch->errors_seen.sys_size = size;
    find_last_value(sys);
    if (!s->exception || s->exception == watch->errors_seen.uncaught)
        return 0;
    watch->errors_seen.uncaught = s->exception;
    if (emit_exception(EXCEPTION_UNCAUGHT, s->exception))
        __sync_fetch_and_add(&watch->lost, 1);
    return 1;
}

static __always_inline __u64 root_code(struct scratch *s)
{
    s->root_code = 0;
    frames_all(SLOT_SYSCALL);
    return s->root_code;
}

/* A C++ program that dies of an exception writes its type and message to standard error. */
static __always_inline void forward_terminate(struct watch *watch, __u32 pid, __u32 tid, __u64 text,
                                              __u64 size)
{
    if (size == TERMINATE_TEXT_SIZE && user_pointer(text) == 0x74616e696d726574ull) /* "terminat" */
        watch->errors_seen.terminating_tid = tid;
    struct text_record *record = watch->errors_seen.terminating_tid == tid
                                     ? bpf_ringbuf_reserve(&records, sizeof(*record), 0)
                                     : NULL;
    if (!record)
        return;
    size = size < sizeof(record->text) ? size : sizeof(record->text);
    __asm__ volatile("" : "+r"(size));
    record->type = RECORD_TERMINATE;
    record->pid = pid;
    record->size = 0;
    if (size <= sizeof(record->text) &&
        !bpf_probe_read_user(record->text, (__u32)size, (const void *)text))
        record->size = (__u32)size;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

/* Inlined, since Linux 6.1 allows a chain of only 8 calls, and copy_block is the eighth. */
static __always_inline int examine_syscall(__u64 number, __u32 is_followed)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid, *following = &followed[(__u32)task->pid % FOLLOWED_SLOTS];
    struct watch *watch = find_watch(task, &pid);
    struct scratch *s = watch && watch->sampled ? scratch_of(SLOT_SYSCALL) : NULL;
    if (is_followed)
        *following = 0;
    if (!watch || !s)
        return 0;
    struct thread_state *thread = &s->head.at.thread;
    copy_current_registers(SLOT_SYSCALL);
    int is_main = task->pid == task->tgid;
    int to_stderr = number == ARCH_SYS_WRITE && (int)thread->registers[CPU_ARGUMENT_1] == 2;
    int exiting = number == ARCH_SYS_EXIT_GROUP;
    if (!is_main && !to_stderr && !exiting)
        return 0;
    describe(task, pid, thread);
    if (to_stderr)
        forward_terminate(watch, pid, thread->tid, thread->registers[CPU_ARGUMENT_2],
                          thread->registers[CPU_ARGUMENT_3]);
    if (!watch->python_runtime)
        return 0;
    __u64 state = find_python_thread(SLOT_SYSCALL, s, watch, thread);
    s->errors = watch->errors;
    s->exception = 0;
    if (is_main && check_uncaught(s, watch, to_stderr))
        return 0;
    s->exception = 0;
    if (state)
        find_handled(state);

    struct error_state *seen = &watch->errors_seen;
    __u64 cpu_ns = task->se.sum_exec_runtime;
    if (!s->exception) {
        if (!is_followed)
            return 0;
        if (state && user_pointer(state + s->errors.thread_raising)) {
            *following = task->pid; /* Its frames are being unwound. */
            return 0;
        }
        int resumed =
            root_code(s) == seen->root_code || cpu_ns - seen->cpu_ns > HANDLER_EXIT_CPU_NS;
        seen->handled = 0;
        emit_exception(resumed ? EXCEPTION_SURVIVED : EXCEPTION_THEN_SHUTDOWN, 0);
        return 0;
    }
    __u64 hash = hash_exception(s);
    if (exiting || hash != seen->handled) {
        if (!exiting && !may_copy(seen)) {
            if (is_followed)
                emit_exception(EXCEPTION_SURVIVED, 0);
            return 0;
        }
        seen->handled = hash;
        if (is_main)
            seen->root_code = root_code(s);
        if (emit_exception(exiting ? EXCEPTION_AT_EXIT : EXCEPTION_HANDLED, s->exception))
            __sync_fetch_and_add(&watch->lost, 1);
    }
    if (is_main) {
        seen->cpu_ns = cpu_ns;
        *following = task->pid;
    }
    return 0;
}

/* This runs for every system call on the host, so it decides in a few instructions. */
SEC("tp_btf/sys_enter")
int on_syscall(__u64 *arguments)
{
    __u64 number = arguments[1];
    __u32 tid = (__u32)bpf_get_current_pid_tgid();
    __u32 is_followed = followed[tid % FOLLOWED_SLOTS] == tid;
    if (is_followed || number == ARCH_SYS_WRITE || number == ARCH_SYS_EXIT_GROUP)
        examine_syscall(number, is_followed);
    return 0;
}

/* A signal that dumps core is delivered in its own thread, whose registers are still the fault's.
 */
SEC("tp_btf/signal_deliver")
int on_signal(__u64 *arguments)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 number = (__u32)arguments[0], pid;
    struct watch *watch =
        number < 32 && FATAL_SIGNALS >> number & 1 ? find_watch(task, &pid) : NULL;
    struct scratch *s = watch && watch->sampled ? scratch_of(SLOT_SIGNAL) : NULL;
    if (!watch || !s || !may_copy(&watch->errors_seen))
        return 0;
    struct sample_record *head = &s->head;
    capture_current(SLOT_SIGNAL, s, task, pid, watch);
    head->type = RECORD_SIGNAL;
    head->taken_ns = bpf_ktime_get_ns();
    head->signal = (__u16)number;
    head->signal_code = (__s16)BPF_CORE_READ((struct kernel_siginfo *)arguments[1], si_code);
    s->errors = watch->errors;
    for (__u32 i = 0; i < TRACEBACK_FRAMES_MAX && i < s->walk.depth; i++)
        copy_code(SLOT_SIGNAL, s->frames[i].code);
    if (emit_160(SLOT_SIGNAL, BPF_RB_FORCE_WAKEUP))
        __sync_fetch_and_add(&watch->lost, 1);
    return 0;
}
