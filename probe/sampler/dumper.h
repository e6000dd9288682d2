/* Gathers one stack for every thread of some watched processes, from scans and from samples. */
#pragma once

#include "metrics/dump/dump.h"
#include "probe/sampler/watchlist.h"
#include "probe/stack/assembler.h"

struct dumper;

struct dumper *dumper_new(struct watchlist *list, struct assembler *assembler,
                          const struct dump_request *request, bool forbid_locals);

/* Scans the processes that still lack a thread, and returns whether any does afterwards. */
bool dumper_scan(struct dumper *dumper, enum scan_mode mode);

/* Takes the sample if its thread is wanted and has no stack yet. */
void dumper_offer(struct dumper *dumper, const struct thread_state *thread,
                  const struct capture *capture, uint64_t taken_ns);

/* Frees the dumper. */
struct dump *dumper_finish(struct dumper *dumper);
