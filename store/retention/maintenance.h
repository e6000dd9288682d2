/*
 * Keeps a store quick to read and within its limits, by rolling up, merging and deleting. The work
 * comes in short steps, each a transaction on the writing handle, between those that store batches.
 */
#pragma once

#include "base/clock.h"
#include "store/store.h"

#define RETENTION_DEFAULT_NS (7 * (86400 * SECOND))
#define MAX_DISK_DEFAULT ((uint64_t)10 << 30)
#define MAX_DISK_MIN ((uint64_t)4 << 20)

/* 0 stands for the default. */
struct store_limits {
    uint64_t retention_ns;
    uint64_t disk_bytes; /* For the store and its log together. */
};

enum maintenance_result {
    MAINTENANCE_IDLE,   /* Come back in a second or so. */
    MAINTENANCE_BUSY,   /* There is more to do. */
    MAINTENANCE_URGENT, /* The store is at its disk limit: step again before adding data. */
};

struct maintenance;
struct rollup_task;

struct maintenance *maintenance_new(struct store *store, struct store_limits limits);
void maintenance_free(struct maintenance *maintenance);

/* Returns a maintenance_result or -errno. After a failure, the next steps try other work. */
int maintenance_step(struct maintenance *maintenance, uint64_t now_ns, struct error *err);

/*
 * From now on, a step that finds a rollup due gives a task to `sum`, which takes it. The next task
 * comes after that one has been through rollups_sum and maintenance_finish_rollup.
 */
void maintenance_delegate_rollups(struct maintenance *maintenance,
                                  void (*sum)(void *context, struct rollup_task *task),
                                  void *context);

/* Returns MAINTENANCE_BUSY or -errno. The task stays the caller's. */
int maintenance_finish_rollup(struct maintenance *maintenance, const struct rollup_task *task,
                              struct error *err);

/* Steps until the store is within its disk limit, for an owner with no loop to step it from. */
int maintenance_make_room(struct maintenance *maintenance, uint64_t now_ns, struct error *err);

/* Whether the data or the log has outgrown its share of the disk limit. The check is cheap. */
bool maintenance_is_urgent(struct maintenance *maintenance);

/* The time before which the disk limit has evicted data since maintenance_new, or 0. */
uint64_t maintenance_evicted_before_ns(const struct maintenance *maintenance);
