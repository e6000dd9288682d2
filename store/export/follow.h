/*
 * A follower reads the store in the order in which it was written, for export. Windows and rows of
 * markers are each numbered consecutively, so a follower's position is one number, and a missing
 * number is data that expired before the follower reached it.
 */
#pragma once

#include "base/clock.h"
#include "metrics/profile/breakdown.h"
#include "metrics/window.h"
#include "store/markers/markers.h"

/*
 * A launcher looks like a rank until its ranks appear, and exported data cannot be taken back. So a
 * new rank's data is held back this long.
 */
#define SETTLE_NS (15 * SECOND)
#define LAUNCHER_SETTLE_NS (120 * SECOND) /* For a job that is named after a known launcher. */

/* Positions up to `settled` may be read. At `until_ns`, so may those up to `settling`. */
struct hold {
    int64_t settled, settling;
    uint64_t until_ns;
};

enum stream {
    STREAM_WINDOWS,
    STREAM_MARKERS,
};

struct follower {
    enum stream stream;
    int64_t position;     /* The last number read. */
    bool holds_new_ranks; /* See SETTLE_NS. */

    /* What the last read found. */
    uint64_t expired, damaged; /* How many positions it had to skip. */
    uint64_t backlog;          /* How many positions come after `position`. */
    bool more;                 /* Whether another read would find data at once. */

    struct hold rank_hold, launcher_hold;
};

/* A follower's stored position, and any state that must be stored with the position. */
struct bookmark {
    const char *name;
    int64_t position;
    struct buffer state;
};

/* Fills in the bookmark of that name. A new bookmark lies before the stream's oldest data. */
int store_load_bookmark(struct store *store, enum stream stream, struct bookmark *bookmark,
                        struct error *err);
int store_save_bookmark(struct store *store, const struct bookmark *bookmark, struct error *err);

/* Stacks without the interpreter's plumbing, kept from one read to the next. It starts zeroed. */
struct stack_cache {
    struct dictionary stored, dictionary;
    struct index folded_ids; /* By the id that is stored. */
};

void stack_cache_clear(struct stack_cache *cache);

struct series_sources {
    ARRAY(struct source_series) sources;
    struct pool pool; /* Holds what the series point to. */
    size_t row_count;
};

void series_sources_clear(struct series_sources *set);

/*
 * Each fills a zeroed `out` and advances the follower, which stays where it was on failure. A read
 * takes whole windows until it has `rows` rows, and never two windows of the same process. In a
 * breakdown, values are samples on the CPU and nanoseconds off the CPU.
 */
int store_follow_samples(struct store *store, struct follower *follower, size_t rows,
                         struct stack_cache *stacks, struct breakdown *out, struct error *err);
int store_follow_series(struct store *store, struct follower *follower, size_t rows,
                        struct series_sources *out, struct error *err);
int store_follow_markers(struct store *store, struct follower *follower, size_t rows,
                         unsigned hidden_types, struct marker_feed *out, struct error *err);

/* Returns whether it has room for another window. */
typedef bool window_taker(void *context, int64_t id, const struct window *window);

/* Within a transaction: gives each next window as it arrived, and holds none back. */
void follow_windows(struct store *store, struct follower *follower, window_taker *take,
                    void *context);

/* Brings `backlog` up to date, and reads nothing. */
void store_follow_backlog(struct store *store, struct follower *follower);
