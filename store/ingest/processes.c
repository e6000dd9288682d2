#include "store/ingest/processes.h"

#include "base/hash.h"
#include "base/text.h"
#include "store/health/collectives.h"
#include "store/health/devices.h"
#include "store/ingest/coverage.h"
#include "store/ingest/job_match.h"
#include "store/ingest/jobs.h"
#include "store/ingest/live.h"
#include "store/ingest/process_cache.h"
#include "store/ingest/windows.h"
#include "store/retention/rollups.h"

/* For a process whose job or rank has changed: moves it and its samples to `job`, or to none. */
static void move_process(struct store *store, uint64_t id, int64_t job)
{
    process_cache_forget(store, id);
    store->processes_moved++;
    sqlite3_stmt *row =
        SELECT(store, "SELECT job, host, first_window_ns FROM raw_processes WHERE id = ?", INT(id));
    if (!database_next(store, row))
        return;
    int64_t old_job = column_int(row, 0);
    char host[HOST_NAME_SIZE];
    TEXT_COPY(host, column_text(row, 1));
    uint64_t since_ns = column_uint(row, 2);
    sqlite3_reset(row);
    /* Rollups hold ranks and not processes, so those with this process's samples are now wrong. */
    if (old_job)
        rollups_undo(store, old_job, since_ns);
    if (old_job == job)
        return;
    EXECUTE(store,
            "UPDATE raw_processes SET job = ?1, samples = iif(?1, samples, 0),"
            "  lost_samples = iif(?1, lost_samples, 0) WHERE id = ?2",
            INT_IF(job, job), INT(id));
    if (old_job) {
        live_note_change(store, old_job, 0);
        windows_move_process(store, id, host, since_ns, old_job, job);
        jobs_prune(store, old_job);
    }
}

/* Moves the processes that `rows` yields. */
static void move_processes(struct store *store, sqlite3_stmt *rows, int64_t job)
{
    struct row_ids processes = {0};
    database_collect(store, rows, &processes);
    for (size_t i = 0; i < processes.count; i++)
        move_process(store, (uint64_t)processes.items[i], job);
    free(processes.items);
}

/* Workers that have exited send no more records, so they follow a rank that was corrected. */
static void move_workers(struct store *store, const struct process *rank, int64_t job)
{
    move_processes(
        store,
        SELECT(store,
               "UPDATE raw_processes SET attempt = ?, rank = ?, local_rank = ?, world_size = ?"
               "  WHERE seat = ? AND role = ? AND job IS NOT NULL AND start_ns >= ?"
               "  RETURNING id",
               INT(rank->attempt), INT(rank->rank), INT_IF(rank->local_rank >= 0, rank->local_rank),
               INT_IF(rank->world_size, rank->world_size), INT(rank->rank_slot), INT(ROLE_WORKER),
               INT(rank->start_ns)),
        job);
}

static bool samples_count(struct store *store, const struct process *process)
{
    return role_is_sampled(process->role) && process->rank >= 0 &&
           (process->rank_slot == process->id ||
            !EXECUTE(store, "SELECT 1 FROM raw_processes WHERE id = ? AND role = ?",
                     INT(process->rank_slot), INT(ROLE_LAUNCHER)));
}

static uint64_t digest_of(const struct stored_agent *from, const struct process *process)
{
    return hash_bytes(hash_text(from->id, from->host), process, sizeof(*process));
}

/* Whether the record repeats the last one stored, as most do. If so, adds its job to `jobs`. */
static bool is_unchanged(struct store *store, const struct stored_agent *from,
                         const struct process *process, struct index *jobs)
{
    struct cached_process cached = process_cache_find(store, process->id);
    if (!cached.job || cached.agent != from->id || cached.digest != digest_of(from, process))
        return false;
    index_set(jobs, process->id, (uint64_t)cached.job);
    return true;
}

/*
 * An agent numbers only its own host's part of each mesh, so two may propose one rank. The later
 * then gets the lowest rank that is free, which leaves no gap. A process keeps the rank it got.
 */
static int32_t settle_mesh_rank(struct store *store, const struct process *process, int64_t job)
{
    int64_t found =
        EXECUTE(store, "SELECT rank + 1 FROM raw_processes WHERE seat = ? AND job = ? AND role = ?",
                INT(process->rank_slot), INT(job), INT(ROLE_RANK));
    if (found)
        return (int32_t)found - 1;
    CLEANUP(rankset_free) struct rankset taken = {0};
    sqlite3_stmt *row = SELECT(store,
                               "SELECT rank FROM raw_processes WHERE job = ? AND role = ?"
                               "  AND rank BETWEEN 0 AND ? AND ifnull(end_ns > ?, 1) ORDER BY rank",
                               INT(job), INT(ROLE_RANK), INT(RANK_MAX), INT(process->start_ns));
    while (database_next(store, row))
        rankset_add(&taken, column_int32(row, 0));
    if (!taken.ranges.items || !rankset_has(&taken, process->rank))
        return process->rank;
    return taken.ranges.items[0].first ? 0 : MIN(taken.ranges.items[0].last + 1, RANK_MAX);
}

/*
 * A batch from an adopted spool can arrive after newer records. So a record never clears a
 * process's end, and only its owner's record changes its host or pid.
 */
static void apply_record(struct store *store, const struct stored_agent *from,
                         const struct process *sent, const struct batch *batch, bool owns)
{
    int64_t job = 0;
    if (samples_count(store, sent) && !live_find_job(store, sent, &job))
        job = jobs_assign(store, from->host, sent);
    struct process numbered = *sent;
    const struct process *process = &numbered;
    if (job && sent->mesh)
        numbered.rank = settle_mesh_rank(store, sent, job);
    bool joins = job && job != process_cache_find(store, process->id).job;
    bool corrected =
        EXECUTE(store,
                "SELECT 1 FROM raw_processes WHERE id = ?"
                "  AND (job IS NOT ? OR attempt != ? OR rank != ?)",
                INT(process->id), INT_IF(job, job), INT(process->attempt), INT(process->rank));
    if (corrected)
        move_process(store, process->id, job);
    EXECUTE(store,
            "INSERT INTO raw_processes (id, job, seat, role, naming, attempt, rank, local_rank,"
            "    world_size, agent, host, pid, container, executable, start_ns, end_ns,"
            "    wait_status, samples, lost_samples, first_window_ns, digest, launch,"
            "    job_is_chosen, covered_until_ns, owned_from_uptime_ns, owned_until_uptime_ns)"
            "  VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17,"
            "    0, 0, ?18, ?19, ?21, ?22, ?23, ?24, ?24)"
            "  ON CONFLICT DO UPDATE SET seat = ?3, role = ?4, naming = ?5, attempt = ?6,"
            "    rank = ?7, local_rank = ?8, world_size = ?9, host = iif(?20, ?11, host),"
            "    pid = iif(?20, ?12, pid), container = iif(?20, ?13, container), executable = ?14,"
            "    end_ns = ifnull(?16, end_ns), wait_status = ifnull(?17, wait_status),"
            "    first_window_ns = min(first_window_ns, ?18), digest = iif(?20, ?19, digest),"
            "    launch = iif(?20, ?21, launch), job_is_chosen = job_is_chosen OR ?22",
            INT(process->id), INT_IF(job, job), INT(process->rank_slot), INT(process->role),
            INT(process->naming), INT(process->attempt), INT(process->rank),
            INT_IF(process->local_rank >= 0, process->local_rank),
            INT_IF(process->world_size, process->world_size), INT(from->id), TEXT(from->host),
            INT(process->pid), TEXT(process->container), TEXT(process->executable),
            INT(process->start_ns), INT_IF(process->end_ns, process->end_ns),
            INT_IF(process->wait_status >= 0, process->wait_status), INT(batch->start_ns),
            INT(digest_of(from, sent)), INT(owns), INT(process->launch),
            INT(process->job_is_chosen), INT(from->sequence ? batch->start_ns : batch->end_ns),
            INT(batch->uptime.start_ns));
    process_cache_forget(store, process->id);
    const struct exit_info *exit_info = &process->exit_info;
    if (exit_info->oom_killed ||
        (role_leads_slot(process->role) &&
         (exit_info->leaving_ns || exit_info->stack_id || exit_info->error)))
        EXECUTE(store,
                "INSERT OR REPLACE INTO raw_endings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                INT(process->id), INT(exit_info->oom_killed), INT(exit_info->leaving_ns),
                INT(exit_info->stack_id), INT(exit_info->activity), INT(exit_info->idle_ms),
                INT(process->end_ns), INT(exit_info->seen_ns), INT(exit_info->error),
                INT(exit_info->growth), INT(exit_info->workers_growth));
    devices_add_exit_fault(store, process);
    if (corrected && job && role_leads_slot(process->role))
        move_workers(store, process, job);
    if (joins && process->launch && process->role == ROLE_RANK)
        move_processes(store, job_match_select_strays(store, from->host, process, job), job);
    if (process->role == ROLE_LAUNCHER)
        move_processes(store,
                       SELECT(store,
                              "SELECT id FROM raw_processes WHERE seat = ? AND job IS NOT NULL",
                              INT(process->id)),
                       0);
}

/*
 * Ranks go first, oldest first, since they decide the job of their workers. Launchers go last, so
 * that a child which has become a rank leaves the launcher's rank slot before that slot's samples
 * are dropped.
 */
static int compare_records(const void *left, const void *right)
{
    const struct process *a = *(const struct process *const *)left;
    const struct process *b = *(const struct process *const *)right;
    return a->role != b->role ? COMPARE(a->role, b->role) : COMPARE(a->start_ns, b->start_ns);
}

void processes_apply(struct store *store, const struct stored_agent *from,
                     const struct batch *batch, struct index *jobs)
{
    size_t count = batch->processes.count, unchanged = 0;
    while (unchanged < count &&
           is_unchanged(store, from, &batch->processes.items[unchanged].process, jobs))
        unchanged++;
    if (unchanged == count)
        return;
    index_free(jobs);
    live_add_missed(store, from, batch);
    const struct process **order = xcalloc(count + 1, sizeof(const struct process *));
    for (size_t i = 0; i < count; i++)
        order[i] = &batch->processes.items[i].process;
    qsort(order, count, sizeof(const struct process *), compare_records);
    CLEANUP_FREE enum coverage *coverage = xcalloc(count + 1, sizeof(*coverage));
    for (size_t i = 0; i < count; i++) {
        coverage[i] = store->live_store ? live_settle_owner(store, from, order[i]->id)
                                        : coverage_settle(store, from, batch, order[i]->id);
        apply_record(store, from, order[i], batch, coverage[i] == COVERAGE_OWNER);
    }
    for (size_t i = 0; i < count; i++) {
        int64_t job = process_cache_find(store, order[i]->id).job;
        if (job && coverage[i] != COVERAGE_DUPLICATE)
            index_set(jobs, order[i]->id, (uint64_t)job);
    }
    free(order);
    ARRAY_EACH (entry, &batch->processes)
        if (entry->last_collectives && entry->last_collectives->process_id == entry->process.id)
            store_add_last_collectives(store, entry->last_collectives);
}
