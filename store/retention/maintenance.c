#include "store/retention/maintenance.h"

#include "store/retention/expiry.h"
#include "store/retention/stack_gc.h"
#include "store/retention/watermarks.h"
#include "store/retention/window_merge.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#define LOG_BYTES_MAX (128 * MIB)
#define LOG_WAIT_MS 200
#define LOG_COOLDOWN_NS (2 * SECOND)
#define SCAN_INTERVAL_NS SECOND
#define EXPIRY_INTERVAL_MAX_NS (600 * SECOND)
#define COOLDOWN_FACTOR 50 /* A search pauses this many times as long as it took. */
#define RETRY_NS (10 * SECOND)
#define VACUUM_PAGES 4096

/* A pause before some work is due again. Setting the clock back ends the pause. */
struct cooldown {
    uint64_t since_ns, length_ns;
};

struct maintenance {
    struct store *store;
    uint64_t retention_ns;
    uint64_t log_bytes_max, file_bytes_max, data_bytes_max; /* Shares of the disk limit. */
    uint64_t page_bytes;
    char *log_path;

    struct rollup_cells due;
    struct index counts;
    void (*sum)(void *context, struct rollup_task *task);
    void *sum_context;
    bool summing; /* The last cell in `due` is with `sum`. */
    struct window_merge window_merge;
    struct stack_gc stack_gc;
    bool has_garbage;
    uint64_t stack_gc_took_ns;
    struct cooldown rollup_search, expiry, merging, collecting, eviction_search, log_restart;

    /* The cutoff times of the deletions under way, or 0. */
    uint64_t expire_before_ns, evict_before_ns;
    bool rollup_failed;
    int64_t phase_cursor;
    uint64_t evicted_ns;
    int log_frames_copied; /* By the last checkpoint that waited for readers in vain, or -1. */
};

static bool cooldown_is_over(const struct cooldown *cooldown, uint64_t now_ns)
{
    return now_ns - cooldown->since_ns >= cooldown->length_ns;
}

static uint64_t time_before(uint64_t now_ns, uint64_t age_ns)
{
    return now_ns - MIN(now_ns, age_ns);
}

struct maintenance *maintenance_new(struct store *store, struct store_limits limits)
{
    uint64_t disk_bytes = limits.disk_bytes ? limits.disk_bytes : MAX_DISK_DEFAULT;
    struct maintenance *maintenance = NEW(struct maintenance);
    maintenance->store = store;
    maintenance->log_frames_copied = -1;
    maintenance->retention_ns = limits.retention_ns ? limits.retention_ns : RETENTION_DEFAULT_NS;
    maintenance->log_bytes_max = MIN(disk_bytes / 8, LOG_BYTES_MAX);
    maintenance->file_bytes_max = disk_bytes - 2 * maintenance->log_bytes_max;
    maintenance->data_bytes_max = maintenance->file_bytes_max - maintenance->log_bytes_max;
    maintenance->page_bytes = (uint64_t)MAX(EXECUTE(store, "PRAGMA page_size"), 512);
    maintenance->log_path = xasprintf("%s-wal", store->path);
    char *settings = xasprintf(
        "PRAGMA journal_size_limit = %" PRIu64 "; PRAGMA wal_autocheckpoint = %" PRIu64,
        maintenance->log_bytes_max / 2, maintenance->log_bytes_max / 4 / maintenance->page_bytes);
    database_script(store, settings);
    free(settings);
    database_end(store, NULL); /* A store that fails here fails at its first step too. */
    return maintenance;
}

void maintenance_free(struct maintenance *maintenance)
{
    if (!maintenance)
        return;
    stack_gc_end(maintenance->store, &maintenance->stack_gc);
    free(maintenance->window_merge.left.items);
    free(maintenance->due.items);
    index_free(&maintenance->counts);
    free(maintenance->log_path);
    free(maintenance);
}

static uint64_t file_size(struct maintenance *maintenance)
{
    return (uint64_t)EXECUTE(maintenance->store, "PRAGMA page_count") * maintenance->page_bytes;
}

static uint64_t free_size(struct maintenance *maintenance)
{
    return (uint64_t)EXECUTE(maintenance->store, "PRAGMA freelist_count") * maintenance->page_bytes;
}

static uint64_t data_size(struct maintenance *maintenance)
{
    return file_size(maintenance) - free_size(maintenance);
}

static uint64_t log_size(const struct maintenance *maintenance)
{
    struct stat log;
    return stat(maintenance->log_path, &log) == 0 ? (uint64_t)log.st_size : 0;
}

bool maintenance_is_urgent(struct maintenance *maintenance)
{
    bool over = data_size(maintenance) > maintenance->data_bytes_max;
    return database_end(maintenance->store, NULL) == 0 &&
           (over || log_size(maintenance) > maintenance->log_bytes_max);
}

uint64_t maintenance_evicted_before_ns(const struct maintenance *maintenance)
{
    return maintenance->evicted_ns;
}

/* Each kind of work below returns whether it did anything. */

static bool expire(struct maintenance *maintenance, uint64_t now_ns)
{
    struct store *store = maintenance->store;
    if (!maintenance->expire_before_ns && cooldown_is_over(&maintenance->expiry, now_ns)) {
        maintenance->expiry =
            (struct cooldown){now_ns, MIN(maintenance->retention_ns / 32, EXPIRY_INTERVAL_MAX_NS)};
        maintenance->expire_before_ns = time_before(now_ns, maintenance->retention_ns);
    }
    if (!maintenance->expire_before_ns)
        return false;
    int64_t changes = sqlite3_total_changes64(store->db);
    if (!expire_all(store, maintenance->expire_before_ns, now_ns))
        maintenance->expire_before_ns = 0;
    /* One change is the update of the watermarks. */
    maintenance->has_garbage |= sqlite3_total_changes64(store->db) > changes + 1;
    return true;
}

static bool evict_detail(struct maintenance *maintenance, uint64_t now_ns)
{
    uint64_t before_ns = maintenance->evict_before_ns;
    if (!before_ns)
        return false;
    /* A window that cannot be rolled up is damaged, and must not keep the store from shrinking. */
    if (maintenance->rollup_failed) {
        EXECUTE(maintenance->store, "DELETE FROM raw_backlog WHERE end_ns < ?", INT(before_ns));
    } else if (rollups_roll_before(maintenance->store, before_ns, now_ns)) {
        maintenance->rollup_failed = maintenance->store->failure == -EUCLEAN;
        return true;
    }
    maintenance->rollup_failed = false;
    maintenance->evicted_ns = MAX(maintenance->evicted_ns, before_ns);
    if (!expire_detail(maintenance->store, before_ns, &maintenance->phase_cursor))
        maintenance->evict_before_ns = 0;
    return true;
}

static bool collect_stacks(struct maintenance *maintenance, bool urgent, uint64_t now_ns)
{
    if (!maintenance->stack_gc.running) {
        if (!maintenance->has_garbage ||
            !(urgent || cooldown_is_over(&maintenance->collecting, now_ns)))
            return false;
        maintenance->has_garbage = false;
        maintenance->stack_gc_took_ns = 0;
        stack_gc_begin(maintenance->store, &maintenance->stack_gc);
    }
    uint64_t began_ns = clock_monotonic_ns();
    stack_gc_step(maintenance->store, &maintenance->stack_gc);
    maintenance->stack_gc_took_ns += clock_monotonic_ns() - began_ns;
    maintenance->collecting =
        (struct cooldown){now_ns, COOLDOWN_FACTOR * maintenance->stack_gc_took_ns};
    return true;
}

/*
 * Starts a deletion at the disk limit. Windows go first, while they take over an eighth of the
 * space; then unused stacks; and then everything in the oldest eighth of the stored time.
 */
static bool make_room(struct maintenance *maintenance, uint64_t now_ns)
{
    struct store *store = maintenance->store;
    if (watermarks_read(store).window_bytes > maintenance->data_bytes_max / 8) {
        maintenance->evict_before_ns = expiry_time_freeing(store, maintenance->data_bytes_max / 64);
        if (maintenance->evict_before_ns)
            return true;
    }
    if (collect_stacks(maintenance, true, now_ns))
        return true;
    uint64_t oldest_ns =
        cooldown_is_over(&maintenance->eviction_search, now_ns) ? expiry_oldest(store) : 0;
    if (!oldest_ns || oldest_ns >= INT64_MAX) {
        maintenance->eviction_search = (struct cooldown){now_ns, SCAN_INTERVAL_NS};
        return false;
    }
    maintenance->expire_before_ns = oldest_ns + time_before(now_ns, oldest_ns) / 8 + MICROSECOND;
    maintenance->evicted_ns = MAX(maintenance->evicted_ns, maintenance->expire_before_ns);
    return true;
}

static bool shrink_file(struct maintenance *maintenance)
{
    /* Some free pages stay for new data, since shrinking the file moves pages. */
    uint64_t size = file_size(maintenance), spare = free_size(maintenance);
    if (!spare || (size <= maintenance->file_bytes_max && spare <= MAX(size / 4, MIB)))
        return false;
    CLEANUP_FREE char *sql = xasprintf("PRAGMA incremental_vacuum(%d)", VACUUM_PAGES);
    database_script(maintenance->store, sql);
    return free_size(maintenance) < spare;
}

static void note_rolled(struct maintenance *maintenance, bool more_may_be_left)
{
    if (!more_may_be_left || maintenance->store->failure)
        maintenance->due.count--;
}

static bool roll_up(struct maintenance *maintenance, uint64_t now_ns)
{
    if (!maintenance->due.count && cooldown_is_over(&maintenance->rollup_search, now_ns)) {
        uint64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        rollups_find_due(maintenance->store, now_ns, &maintenance->counts, &maintenance->due);
        uint64_t took_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
        maintenance->rollup_search =
            (struct cooldown){now_ns, MAX(SCAN_INTERVAL_NS, COOLDOWN_FACTOR * took_ns)};
    }
    if (!maintenance->due.count || maintenance->summing)
        return false;
    struct rollup_cell cell = maintenance->due.items[maintenance->due.count - 1];
    maintenance->summing = maintenance->sum;
    if (maintenance->sum)
        maintenance->sum(maintenance->sum_context, rollup_task_new(maintenance->store, cell));
    else
        note_rolled(maintenance, rollups_roll(maintenance->store, cell));
    return true;
}

void maintenance_delegate_rollups(struct maintenance *maintenance,
                                  void (*sum)(void *context, struct rollup_task *task),
                                  void *context)
{
    maintenance->sum = sum;
    maintenance->sum_context = context;
}

int maintenance_finish_rollup(struct maintenance *maintenance, const struct rollup_task *task,
                              struct error *err)
{
    maintenance->summing = false;
    database_begin(maintenance->store, STORE_WRITE);
    note_rolled(maintenance, rollups_finish(maintenance->store, task));
    int rc = database_end(maintenance->store, err);
    return rc < 0 ? rc : MAINTENANCE_BUSY;
}

/* Windows are merged at half of the retention, or as soon as they fill a third of the space. */
static bool merge_windows(struct maintenance *maintenance, uint64_t now_ns)
{
    if (!cooldown_is_over(&maintenance->merging, now_ns))
        return false;
    bool crowded = watermarks_read(maintenance->store).fine_bytes > maintenance->data_bytes_max / 3;
    uint64_t until_ns = time_before(now_ns, crowded ? 30 * SECOND : maintenance->retention_ns / 2);
    bool worked =
        window_merge_step(maintenance->store, &maintenance->window_merge, until_ns, now_ns);
    if (maintenance->store->failure)
        maintenance->merging = (struct cooldown){now_ns, RETRY_NS};
    return worked;
}

/*
 * Overlapping readers would otherwise keep the write-ahead log from ever starting over. Waiting for
 * the readers holds up new batches, so this is done seldom while the disk limit leaves room, and
 * only once for a long read: until that ends, no checkpoint gets further than the last one did.
 */
static void restart_log_if_long(struct maintenance *maintenance, uint64_t now_ns)
{
    uint64_t log_bytes = log_size(maintenance);
    if (log_bytes <= maintenance->log_bytes_max)
        return;
    bool has_room = file_size(maintenance) + log_bytes < maintenance->file_bytes_max;
    database_end(maintenance->store, NULL);
    if (has_room && !cooldown_is_over(&maintenance->log_restart, now_ns))
        return;
    maintenance->log_restart = (struct cooldown){now_ns, LOG_COOLDOWN_NS};
    sqlite3 *db = maintenance->store->db;
    int frames, copied;
    sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_PASSIVE, &frames, &copied);
    if (copied == maintenance->log_frames_copied && copied < frames)
        return;
    sqlite3_busy_timeout(db, LOG_WAIT_MS);
    int code = sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, &copied);
    maintenance->log_frames_copied = code == SQLITE_BUSY ? copied : -1;
    sqlite3_busy_timeout(db, BUSY_WAIT_MS);
}

int maintenance_step(struct maintenance *maintenance, uint64_t now_ns, struct error *err)
{
    struct store *store = maintenance->store;
    restart_log_if_long(maintenance, now_ns);
    database_begin(store, STORE_WRITE);
    bool urgent = data_size(maintenance) > maintenance->data_bytes_max;
    bool deleted = evict_detail(maintenance, now_ns) || expire(maintenance, now_ns) ||
                   (urgent && make_room(maintenance, now_ns));
    bool worked = deleted || shrink_file(maintenance) || roll_up(maintenance, now_ns) ||
                  merge_windows(maintenance, now_ns) || collect_stacks(maintenance, false, now_ns);
    int rc = database_end(store, err);
    if (rc < 0) {
        maintenance->has_garbage |= maintenance->stack_gc.running;
        stack_gc_end(store, &maintenance->stack_gc);
        maintenance->window_merge.left.count = 0;
        maintenance->expire_before_ns = 0;
        maintenance->phase_cursor = 0;
        return rc;
    }
    return urgent && deleted ? MAINTENANCE_URGENT : worked ? MAINTENANCE_BUSY : MAINTENANCE_IDLE;
}

int maintenance_make_room(struct maintenance *maintenance, uint64_t now_ns, struct error *err)
{
    int rc = maintenance_is_urgent(maintenance) ? MAINTENANCE_URGENT : MAINTENANCE_IDLE;
    while (rc > MAINTENANCE_IDLE)
        rc = maintenance_step(maintenance, now_ns, err);
    return rc;
}
