#include "store/marker_owner.h"

#include "metrics/status.h"
#include "store/marker_rows.h"
#include "wire/marker_codec.h"
#include "wire/metadata.h"

#include <sys/wait.h>

#define OOM_REASON "killed by the kernel for lack of memory"

struct marker_owner *marker_owner_of_process(sqlite3_stmt *row)
{
    struct marker_owner *owner = NEW(struct marker_owner);
    *owner = (struct marker_owner){
        .id = column_int(row, 0),
        .job = xstrdup(column_text(row, 1)),
        .party = {xasprintf("%s/%d", column_text(row, 1), column_int32(row, 2)),
                  column_int32(row, 3), column_int32(row, 4), column_int32(row, 5)},
        .kind = column_int(row, 6) == ROLE_RANK ? OWNER_RANK : OWNER_WORKER,
        .host = xstrdup(column_text(row, 7)),
        .agent = column_uint(row, 8),
        .pid = column_int32(row, 9),
        .wait_status = column_int32(row, 10),
        .oom_killed = column_int(row, 11) && column_int(row, 10) == SIGKILL,
        .start_ns = MAX(column_int(row, 12), 0),
        .end_ns = MAX(column_int(row, 13), 0),
    };
    return owner;
}

struct marker_owner *marker_owner_of_session(sqlite3_stmt *row)
{
    struct marker_owner *owner = NEW(struct marker_owner);
    *owner = (struct marker_owner){.kind = OWNER_SESSION,
                                   .id = -column_int(row, 0),
                                   .job = xstrdup(column_text(row, 1)),
                                   .party = {xstrdup(column_text(row, 2)), -1, -1, -1}};
    return owner;
}

void marker_owner_free(struct marker_owner *owner)
{
    if (!owner)
        return;
    free(owner->job);
    free(owner->party.session_id);
    free(owner->host);
    free(owner);
}

static void open_metadata(struct json_writer *json, const struct marker_owner *owner)
{
    json_open_object(json, NULL);
    json_put_text(json, "host", owner->host);
    json_put_int(json, "pid", owner->pid);
}

static void add_point(const struct marker_owner *owner, enum marker_type type, const char *label,
                      struct marker_list *list)
{
    struct buffer metadata = {0};
    struct json_writer json = {.out = &metadata};
    open_metadata(&json, owner);
    int32_t status = type == MARKER_START ? -1 : owner->wait_status;
    if (status >= 0 && WIFSIGNALED(status))
        json_put_int(&json, "exit_signal", WTERMSIG(status));
    else if (status >= 0)
        json_put_int(&json, "exit_status", WEXITSTATUS(status));
    if (type == MARKER_OOM)
        json_put_text(&json, "oom_reason", OOM_REASON);
    json_close_object(&json);
    int64_t at_ns = type == MARKER_START ? owner->start_ns : owner->end_ns;
    *ARRAY_PUSH(&list->markers) = (struct marker){.type = type,
                                                  .party = party_copy(&owner->party),
                                                  .start_ns = at_ns,
                                                  .end_ns = at_ns,
                                                  .label = xstrdup(label),
                                                  .metadata = buffer_take(&metadata)};
}

void marker_owner_add_start(const struct marker_owner *owner, struct marker_list *list)
{
    if (owner->kind == OWNER_RANK)
        add_point(owner, MARKER_START, marker_traits[MARKER_START].default_label, list);
}

void marker_owner_add_stop(const struct marker_owner *owner, struct marker_list *list)
{
    if (owner->kind == OWNER_RANK && owner->end_ns)
        add_point(owner, MARKER_STOP, marker_traits[MARKER_STOP].default_label, list);
}

void marker_owner_add_failure(const struct marker_owner *owner, struct marker_list *list)
{
    bool is_rank = owner->kind == OWNER_RANK;
    struct process process = {.role = is_rank ? ROLE_RANK : ROLE_WORKER,
                              .wait_status = owner->wait_status,
                              .ending = {.oom_killed = owner->oom_killed}};
    if (!owner->end_ns || !process_failed(&process))
        return;
    struct buffer label = {0};
    if (owner->oom_killed) {
        buffer_printf(&label, "%s: %s" OOM_REASON, marker_traits[MARKER_OOM].default_label,
                      is_rank ? "" : "a worker was ");
    } else {
        buffer_puts(&label, is_rank ? "Rank failed: " : "Worker failed: ");
        status_describe_exit(owner->wait_status, &label);
    }
    add_point(owner, owner->oom_killed ? MARKER_OOM : MARKER_ERROR, label.data, list);
    buffer_free(&label);
}

static void adopt(const struct marker_owner *owner, struct marker *marker, size_t position)
{
    marker->position = (uint32_t)position;
    free(marker->party.session_id);
    if (owner->kind == OWNER_SESSION)
        marker->party.session_id = xstrdup(owner->party.session_id);
    else
        marker->party = party_copy(&owner->party);
    if (owner->kind != OWNER_DAEMON)
        return;
    struct buffer metadata = {0};
    struct json_writer json = {.out = &metadata};
    open_metadata(&json, owner);
    metadata_write_members(&json, marker->metadata);
    json_close_object(&json);
    free(marker->metadata);
    marker->metadata = buffer_take(&metadata);
}

void marker_owner_add_open_phases(struct store *store, const struct marker_owner *owner,
                                  struct marker_list *list)
{
    int64_t end_ns =
        owner->end_ns
            ? owner->end_ns
            : EXECUTE(store, "SELECT max(seen_ns) FROM raw_agents WHERE id = ?", INT(owner->agent));
    struct timeline open = {0};
    open_phases_load(store, (uint64_t)owner->id, &open);
    for (size_t i = 0; i < open.events.count; i++) {
        struct marker *span = markers_add_phase(list, &open.events.items[i], end_ns);
        span->synthetic_end = true;
        adopt(owner, span, i);
    }
    timeline_clear(&open);
}

void marker_owner_load_row(struct store *store, const struct marker_owner *owner, int64_t row_id,
                           struct marker_list *list)
{
    sqlite3_stmt *row = SELECT(store, "SELECT data FROM raw_markers WHERE id = ?", INT(row_id));
    if (!database_next(store, row))
        return;
    struct span data = {.data = sqlite3_column_blob(row, 0)};
    data.size = (size_t)sqlite3_column_bytes(row, 0);
    if (markers_decode(data, list) < 0) {
        marker_list_clear(list);
        database_fail_damaged(store, "a row of markers");
    }
    for (size_t i = 0; i < list->markers.count; i++)
        adopt(owner, &list->markers.items[i], i);
}
