/*
 * Feeds each process's error watch: from the records of bpf/error_capture.h, and by polling the
 * interpreters of ranks. Without BPF only polls see an exception, so they are frequent.
 */
#pragma once

#include "probe/sampler/health_monitor.h"
#include "probe/stack/assembler.h"

/* It starts zeroed, but for what it borrows from the sampler. */
struct error_reader {
    struct watchlist *list;
    struct assembler *assembler;
    struct monitor *monitor;
    bool hide_messages;

    uint64_t poll_due_ns, updated_ns;
    bool has_news; /* A rank is held up by an error that no batch has told of. */
};

void error_reader_record(struct error_reader *reader, struct watched *watched,
                         const struct record_head *record);

/* Call it when a process has ended and its status is known. */
void error_reader_ended(struct error_reader *reader, struct watched *watched);

/* Polls if that is due, and returns the time to the next poll. */
uint64_t error_reader_poll(struct error_reader *reader, uint64_t now_ns);

/* Call it after the monitor's update. */
void error_reader_update(struct error_reader *reader);

/* Adds the errors of the batch's ranks. Their `exit_info` must be filled in. */
void error_reader_report(struct error_reader *reader, struct batch *batch);
