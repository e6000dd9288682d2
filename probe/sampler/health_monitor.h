/* Tracks the health of each watched rank, by feeding its samples and counters to a tracker. */
#pragma once

#include "health/activity/tracker.h"
#include "probe/sampler/watchlist.h"
#include "probe/stack/assembler.h"

struct monitor;

/* `added` is valid lines to add to the table of wait frames, or NULL. */
struct monitor *monitor_new(const char *added, bool forbid_locals);
void monitor_free(struct monitor *monitor);

struct waits *monitor_waits(struct monitor *monitor);

/* One sample, whose stack is in the dictionary. Its `wall_ns` is filled in here. `assembly` has its
 * frames, root first, or is NULL. */
void monitor_see(struct monitor *monitor, const struct process *process,
                 const struct dictionary *dictionary, const struct assembly *assembly,
                 struct observation observation);

/* Whether a running thread with this stack waits on peers, or may be waiting for its GPU. */
bool monitor_shows_wait(struct monitor *monitor, const struct dictionary *dictionary,
                        uint64_t stack_id);

/* Reads the counters, unless that was done within the last half second. */
void monitor_update(struct monitor *monitor, struct watchlist *list);

/* Polls the stack pointers of the ranks that need it, if due. Returns the time to the next poll. */
uint64_t monitor_sp_poll(struct monitor *monitor, uint64_t now_ns);

/* Whether trackers_want_scans held at the last update. */
bool monitor_wants_scans(const struct monitor *monitor);

/* A rank's health, as of the last update. */
struct rank_health monitor_health(const struct monitor *monitor, uint64_t process_id);

/* Fills in the `exit_info` of each rank in the batch that has ended. */
void monitor_add_exit_info(const struct monitor *monitor, struct batch *batch);
