/* What the BPF programs and the agent both know: limits, records, and CPython's layout. */
#pragma once

#include "bpf/arch/arch.h"

#define WATCHED_MAX 16384           /* Processes. */
#define LISTED_SLOTS 32768          /* Threads that the iterator remembers. */
#define USER_STACK_MAX (128 * 1024) /* Bytes copied from one stack. */
#define KEPT_STACK_MAX (64 * 1024)  /* A larger stack is always sent whole. */
#define KERNEL_FRAMES_MAX 64
#define KERNEL_NAME_SIZE 512
#define PYTHON_FRAMES_MAX 1280
#define PYTHON_THREADS_MAX 4096 /* Searched for the one that was interrupted. */
#define PYTHON_THREADS_ALL                                                                         \
    65536                    /* Searched for the main thread, which is last, and by the agent. */
#define THREAD_STATES_MAX 16 /* Of one thread, in interpreters that call each other. */
#define WALK_OBJECT_MAX 255  /* Bytes read of a frame or code object, and a mask. */

#define MEMORY_BLOCK_SIZE 256
#define COPIED_OBJECT_MAX (32 * 1024) /* Bytes copied of one message or line table. */
#define EXCEPTION_CHAIN_MAX 4         /* An exception, and its causes or contexts. */
#define EXCEPTION_ARGUMENTS_MAX 3
#define TRACEBACK_DEPTH_MAX 2048
#define TRACEBACK_FRAMES_MAX 32 /* Named, at the inner end. */

/* Bits of a CPython type's flags. */
#define TYPE_IS_HEAP (1u << 9)
#define TYPE_IS_STRING (1u << 28)
#define TYPE_IS_EXCEPTION (1u << 30)

/* One program can interrupt another, so on each CPU each has its own scratch memory. */
enum {
    SLOT_TIMER,
    SLOT_SYSCALL,
    SLOT_SIGNAL,
    SCRATCH_SLOTS
};

/* Byte offsets within CPython's structures. Those that a version lacks are 0. */
struct python_stack_layout {
    __u32 minor;
    __u32 runtime_interpreters, interp_next, interp_threads;
    __u32 thread_next, thread_id;
    __u32 thread_cframe, cframe_previous; /* 3.10 to 3.12 */
    __u32 thread_frame;                   /* In 3.11 and 3.12, within the cframe. */
    __u32 frame_previous, frame_code, frame_position, frame_owner, frame_is_entry, frame_locals;
    __u32 frame_size;              /* Of the part that has those fields. */
    __u32 frame_copy, code_copies; /* Free-threaded builds run a copy of the bytecode per thread. */
    __u32 code_name, code_filename, code_first_line, code_lines, code_version;
    __u32 code_size; /* From 3.11, where the bytecode starts. */
    __u32 string_length, string_ascii;
};

/* The same, for finding and reading an exception. */
struct python_error_layout {
    __u32 runtime_main, interp_sys;
    __u32 thread_handler, thread_raising, handler_value, handler_previous;
    __u16 arguments, traceback, context, cause, suppress_context, os_errno, os_filename;
    __u16 traceback_next, traceback_frame, traceback_lasti, traceback_line;
    __u16 frame_data; /* From 3.11, where a frame object points to its frame. */
    __u16 object_type, object_size, type_name, type_flags, string_compact, tuple_items;
    __u16 dict_keys, keys_index_bytes, keys_kind, keys_count, keys_indices, padding;
};

/* What the programs remember of a process's exceptions, so as to copy each only once. */
struct error_state {
    __u64 uncaught, handled; /* An address, and a hash. */
    __u64 root_code, cpu_ns; /* Of the main thread, when it was last seen in a handler. */
    __u32 sys_size, terminating_tid;
    __u32 second, copies;
};

/* A watched process. */
struct watch {
    __u64 python_runtime; /* The address of _PyRuntime, or 0 for native stacks only. */
    __u64 code_pages;     /* At its last sample. */
    struct python_stack_layout python;
    __u32 sampled; /* If not, only its forks, execs and exit are reported. */
    __u32 eager;   /* This many more samples wake the agent, to name a short-lived process. */
    __u32 lost;
    struct python_error_layout errors;
    struct error_state errors_seen;
};

struct python_frame {
    __u64 address;
    __u64 code;     /* 0 for the shim that stands for an entry into the evaluation loop. */
    __s32 position; /* In bytes, within the bytecode. */
    __u32 fingerprint : 31;
    __u32 is_entry : 1;
};

/* In place of a stack's cframe: its frames are those of several thread states, one after another.
 */
#define CFRAME_JOINED 1

enum python_outcome {
    PYTHON_WHOLE,
    PYTHON_TRUNCATED,
    PYTHON_TORN, /* Caught between two steps of a call or return. */
};

enum record_type {
    RECORD_SAMPLE,
    RECORD_FORK,
    RECORD_EXEC,
    RECORD_EXIT,
    RECORD_MEMORY, /* For the process's next exception or signal. */
    RECORD_EXCEPTION,
    RECORD_TERMINATE,
    RECORD_SIGNAL, /* A struct sample_record. */
};

/* Every record starts so, except a sample or a signal. */
struct record_head {
    __u32 type, pid;
};

struct memory_record {
    __u32 type, pid;
    __u64 address; /* A multiple of the block's size. */
    __u8 bytes[MEMORY_BLOCK_SIZE];
};

enum exception_event {
    EXCEPTION_UNCAUGHT, /* It is in sys.last_value. */
    EXCEPTION_HANDLED,
    EXCEPTION_AT_EXIT,       /* The process exits from within the handler. */
    EXCEPTION_SURVIVED,      /* The main thread has left the handler, and its program goes on. */
    EXCEPTION_THEN_SHUTDOWN, /* By its next system call, its program had ended. */
};

struct exception_record {
    __u32 type, pid, tid, event;
    __u64 address;
    __u64 at_ns; /* On the monotonic clock. */
};

/* A piece of what the C++ runtime writes before it aborts. */
struct text_record {
    __u32 type, pid, size;
    char text[1024];
};

/* Pids and tids are always those of the agent's PID namespace. */
struct lifecycle_record {
    __u32 type, pid;
    __u32 parent;      /* Of a fork. */
    __s32 wait_status; /* Of an exit. */
    __u64 lost;        /* Of an exit: the last value of its watch's counter. */
    __u64 start_ns;    /* Since boot. */
    __u64 exit_ns;     /* On the monotonic clock. */
    __u64 oom_victim;
};

struct thread_state {
    __u32 pid, tid;
    char name[16];
    __u64 registers[CPU_REGISTERS];
    __u64 thread_pointer; /* Compare it with a pthread_self() by ARCH_IS_THREAD. */
    __u64 stack_start;    /* The top of the first thread's stack. */
    __u64 code_pages;     /* Changes when code is mapped or unmapped. */
    __u64 switches;
    __u64 run_delay_ns; /* The total time that it has waited for a CPU. */
    __u32 scheduler_state, on_cpu;
    __s32 kernel_depth; /* Negative, with no registers, if it is running or has not run since. */
    __u32 padding;
};

/* The iterator writes these, cut after `kernel_depth` addresses. */
struct thread_record {
    struct thread_state thread;
    __u64 kernel[KERNEL_FRAMES_MAX];
};

/*
 * Followed by `python_sent` Python frames and then `stack_sent` bytes of the stack, which starts
 * RED_ZONE below its pointer. Less than all is sent only if `stack_unchanged` is not 0.
 */
struct sample_record {
    __u32 type, stack_size;
    __u32 python_depth, python_outcome;
    __u64 python_cframe;
    __u32 stack_sent, python_sent;
    /* So many bytes at the top, and the Python frames, are as in this CPU's previous sample. */
    __u32 stack_unchanged;
    __u16 cpu, keep; /* With `keep`, this CPU's next sample may refer to this one. */
    __u32 weight;    /* The ticks of the timer that it stands for. */
    __u16 signal;
    __s16 signal_code; /* Its si_code. */
    __u64 taken_ns;    /* On the monotonic clock. */
    struct thread_record at;
};

/* Whether a traceback's entry is named: the one that caught the exception, and the innermost. */
static inline __attribute__((always_inline)) int traceback_keeps(__u32 at, __u32 depth)
{
    return !at || depth - at <= TRACEBACK_FRAMES_MAX;
}

/* How many bytes of a stack are in use. glibc and musl keep a thread's descriptor at its top. */
static inline __attribute__((always_inline)) __u64 stack_size_in_use(const struct thread_state *t)
{
    __u64 bottom = t->registers[CPU_SP] - RED_ZONE;
    __u64 to_start = t->stack_start + 64 - bottom, to_descriptor = t->thread_pointer - bottom;
    __u64 size = to_start < to_descriptor ? to_start : to_descriptor;
    return size < USER_STACK_MAX ? size : USER_STACK_MAX;
}
