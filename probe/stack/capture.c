#include "probe/stack/capture.h"

struct capture capture_of_thread(const struct thread_record *record)
{
    const struct thread_state *thread = &record->thread;
    struct capture capture = {
        .registers.known = REGISTERS_ALL_KNOWN,
        .stack.base = thread->registers[CPU_SP] - RED_ZONE,
        .code_pages = thread->code_pages,
        .kernel = record->kernel,
        .kernel_depth = kernel_frame_count(thread),
    };
    memcpy(capture.registers.values, thread->registers, sizeof(thread->registers));
    return capture;
}

struct capture capture_of_sample(const struct sample_record *record)
{
    struct capture capture = capture_of_thread(&record->at);
    capture.exiting = !record->stack_size;
    capture.python = (const struct python_frame *)(record + 1);
    capture.python_depth = record->python_depth;
    capture.python_outcome = record->python_outcome;
    capture.python_cframe = record->python_cframe;
    capture.stack.bytes = (const uint8_t *)(capture.python + record->python_sent);
    capture.stack.size = record->stack_size;
    return capture;
}
