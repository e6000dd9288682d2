/*
 * Follows one rank's Flight Recorder. While collectives complete it reads only what metrics need,
 * and the stacks of the newest few in case the rank dies. Once they stop it reads all the stacks.
 *
 * A reader is its own job for a blocking reader. NULL stands for a rank that has none.
 */
#pragma once

#include "metrics/batch.h"
#include "metrics/collectives/log.h"
#include "probe/collectives/locate.h"
#include "probe/process/blocking_read.h"
#include "probe/python/interpreter.h"

#define COLLECTIVE_POLL_NS (250 * MILLISECOND)

struct collective_reader;

/*
 * Calls from before `since_ns`, on the wall clock, are left out of the metrics. `roots` is NULL, to
 * find them by the process's symbols.
 */
struct collective_reader *collective_reader_new(pid_t pid, uint64_t process_id, uint64_t since_ns,
                                                const struct recorder_roots *roots);
void collective_reader_free(struct collective_reader *reader);

struct collective_poll {
    pid_t thread; /* Any living one. */
    const struct interpreter *interpreter;
    bool has_client;   /* Then each stack is read, to tell the calls that the client counts. */
    bool wants_stacks; /* As if collectives had stopped. */
    uint64_t now_ns, wall_ns;
    uint64_t code_pages; /* Changes with the process's mapped code; 0 if unknown. */
};

/* The job that polls, or NULL if there is nothing to read yet. */
struct blocking_read *collective_reader_prepare(struct collective_reader *reader,
                                                const struct collective_poll *poll);

/* As of the last poll. */
struct collective_progress collective_reader_progress(const struct collective_reader *reader);
void collective_reader_step(const struct collective_reader *reader, struct position *position);

/* Borrowed until the next poll. NULL while collectives complete. */
struct collective_log *collective_reader_stopped_log(const struct collective_reader *reader);

/* A new log with so many of the newest entries and the time of the last poll, or NULL. */
struct collective_log *collective_reader_log(const struct collective_reader *reader, size_t recent);

/* Appends the series since the last report, and returns whether there were any. */
bool collective_reader_report(struct collective_reader *reader, struct batch *batch);
