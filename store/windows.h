/* The samples of one job on one host in one window, stored as a compressed blob. */
#pragma once

#include "store/database.h"

#define WINDOW_BYTES_MAX (256 * MIB) /* Before compression. */

struct window_loss {
    uint64_t process_id, samples;
};

/* It starts zeroed. Rows name a process, whose record gives their rank when they are read. */
struct window {
    uint64_t start_ns, end_ns, period_ns;
    ARRAY(struct window_loss) losses;
    ARRAY(struct batch_thread) threads;
    ARRAY(struct sample) samples;
};

/* Stores the rows of the processes that `jobs` maps to `job`, if they have any. */
void window_save(struct store *store, const struct window *window, const char *host,
                 const struct index *jobs, int64_t job);

/* Replaces `window` with a stored one. Returns false on failure. */
bool window_load(struct store *store, int64_t id, struct window *window);

void window_clear(struct window *window);

struct window_ids {
    ARRAY(int64_t) ids;
};

/* Zeroed, it matches every window. */
struct window_filter {
    const char *host;
    const struct rankset *ranks; /* Only the hosts that had one of these. */
    uint64_t since_ns, until_ns;
};

/* Appends the job's windows that match, oldest first. */
void windows_find(struct store *store, int64_t job, const struct window_filter *filter,
                  struct window_ids *out);

/* Moves a process's rows since `since_ns` from one job to another, or with 0 drops them. */
void windows_refile(struct store *store, uint64_t process_id, const char *host, uint64_t since_ns,
                    int64_t from_job, int64_t to_job);
