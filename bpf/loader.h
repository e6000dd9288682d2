/* Loads the BPF programs. The agent uses them only through this interface. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "bpf/shared.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct loader;

/* A record whose size has been checked, and which lasts until the callback returns. */
struct loader_sink {
    void (*sample)(void *context, const struct sample_record *record);
    void (*lifecycle)(void *context, const struct lifecycle_record *record);
    void *context;
    /* Optional. Any later type of record. */
    void (*error)(void *context, pid_t pid, const struct record_head *record);
    bool wants_unchanged; /* Every sample is sent whole, with a note of what could be left out. */
};

/* Starts sampling on every CPU. Nothing is read until a process is watched. */
int loader_open(struct loader **loader, uint32_t hz, struct loader_sink sink, struct error *err);

/* A listing holds a reference, since a blocked read can outlive the sampler. */
void loader_release(struct loader *loader);

/* Readable, until acknowledged, when the ring should be drained at once. */
int loader_wake_fd(const struct loader *loader);
void loader_acknowledge_wake(struct loader *loader);
void loader_drain(struct loader *loader);

/* From now on, takes a sample on one of every `stride` timer ticks. */
void loader_set_stride(struct loader *loader, uint32_t stride);

/* The time that taking samples has cost so far, on all CPUs. */
uint64_t loader_cost_ns(const struct loader *loader);

/* The kernel function at an address, or "". It lasts until the next call. */
const char *loader_name_address(struct loader *loader, uint64_t address);

/* Returns 0, or -E2BIG if WATCHED_MAX processes are watched already. */
int loader_watch(struct loader *loader, pid_t pid, const struct watch *watch);
void loader_unwatch(struct loader *loader, pid_t pid);
bool loader_find_watch(struct loader *loader, pid_t pid, struct watch *watch);

/*
 * Before Linux 6.1, an iterator can only visit every thread of the host. Listings then share one
 * such pass, until it is expired at the start of the next scan.
 */
bool loader_lists_whole_host(const struct loader *loader);
void loader_expire_pass(struct loader *loader);

/* Lists one process's threads, from any thread of the agent. */
struct listing;
struct listing *listing_open(struct loader *loader, pid_t pid);
void listing_close(struct listing *listing);

/* Replaces `out` with the process's thread records. With `anew`, no earlier pass will do. */
int listing_read(struct listing *listing, bool anew, struct buffer *out);

/* Makes the next listing include this thread's kernel stack, even if it has not run. */
void listing_forget(struct listing *listing, pid_t tid);
