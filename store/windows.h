/* What one job did on one host in one window: a compressed blob of samples, and one of series. */
#pragma once

#include "store/database.h"

#define WINDOW_BYTES_MAX (256 * MIB) /* Before compression. */

/* These numbers are stored. */
enum window_content {
    WINDOW_ANY = 0, /* Only in a filter. */
    WINDOW_SAMPLES = 1,
    WINDOW_SERIES = 2,
};

struct window_loss {
    uint64_t process_id, samples;
};

/* It starts zeroed. Rows name a process, whose record gives their rank when they are read. */
struct window {
    uint64_t start_ns, end_ns, period_ns;
    ARRAY(struct window_loss) losses;
    ARRAY(struct batch_thread) threads;
    ARRAY(struct sample) samples;
    ARRAY(struct series) series;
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
    enum window_content content;
    const char *host;
    const struct rankset *ranks; /* Only the hosts that had one of these. */
    uint64_t since_ns, until_ns;
};

/* Appends the job's windows that match, oldest first. */
void windows_find(struct store *store, int64_t job, const struct window_filter *filter,
                  struct window_ids *out);

/* The time that the job's windows within the selection's time cover, or zeros. */
void windows_span(struct store *store, int64_t job, const struct selection *selection,
                  uint64_t *start_ns, uint64_t *end_ns);

/* Moves a process's rows since `since_ns` from one job to another, or with 0 drops them. */
void windows_refile(struct store *store, uint64_t process_id, const char *host, uint64_t since_ns,
                    int64_t from_job, int64_t to_job);
