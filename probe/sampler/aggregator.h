/* Adds captured stacks to the open window, and passes them on to the health monitor. */
#pragma once

#include "metrics/batch_builder.h"
#include "probe/sampler/health_monitor.h"
#include "probe/sampler/watchlist.h"
#include "probe/stack/assembler.h"

struct aggregator {
    /* Borrowed from the sampler. */
    struct watchlist *list;
    struct assembler *assembler;
    struct monitor *monitor;

    uint64_t period_ns;
    struct batch_builder window;
    uint64_t sampled_ns; /* The CPU time that samples stood for, until the owner clears it. */

    struct index stack_ids; /* In the window, by the keys of assembler_unwind. */
    uint64_t reused;        /* Captures whose stacks were found there. */
    struct frame *runnable, *awaiting;
    uint64_t now_ns;  /* When the current captures had all been taken. */
    uint64_t seen_ns; /* When their threads were in the captured state. */
};

struct aggregator aggregator_of(struct watchlist *list, struct assembler *assembler,
                                struct monitor *monitor, uint64_t period_ns);
void aggregator_free(struct aggregator *aggregator);

/* Returns the sample's stack id, or 0 if it is lost. */
uint64_t aggregator_sample(struct aggregator *aggregator, struct watched *watched,
                           const struct sample_record *record, const struct capture *capture);

/*
 * What the process's scanner found, by `now_ns`: in a scan of its busy threads, or in a full scan
 * that stands for the `elapsed_ns` since the last.
 */
void aggregator_busy_scan(struct aggregator *aggregator, struct watched *watched, uint64_t now_ns);
void aggregator_scan(struct aggregator *aggregator, struct watched *watched, uint64_t now_ns,
                     uint64_t elapsed_ns);

/* Closes the window and opens the next. */
struct batch *aggregator_seal(struct aggregator *aggregator);
