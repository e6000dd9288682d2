#include "metrics/dump.h"

static void clear_frame(struct dump_frame *frame)
{
    for (size_t i = 0; i < frame->locals.count; i++) {
        free(frame->locals.items[i].name);
        free(frame->locals.items[i].repr);
    }
    free(frame->locals.items);
    frame_release(frame->frame);
}

void process_dump_clear(struct process_dump *process)
{
    for (size_t i = 0; i < process->threads.count; i++) {
        struct dump_thread *thread = &process->threads.items[i];
        for (size_t j = 0; j < thread->frames.count; j++)
            clear_frame(&thread->frames.items[j]);
        free(thread->frames.items);
        free(thread->name);
    }
    free(process->threads.items);
    free(process->error);
    free(process->notice);
    *process = (struct process_dump){0};
}

void dump_free(struct dump *dump)
{
    if (!dump)
        return;
    for (size_t i = 0; i < dump->processes.count; i++)
        process_dump_clear(&dump->processes.items[i]);
    free(dump->processes.items);
    free(dump);
}
