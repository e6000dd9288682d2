/*
 * The SQLite connection behind a store, for the files under store/.
 *
 * Work happens between database_begin and database_end. The first failure is kept, every later
 * statement does nothing and yields no rows, and database_end rolls back and reports the failure.
 * Between store_group_begin and store_group_end, the two calls neither begin nor end a transaction,
 * and a failure is kept until the group ends.
 */
#pragma once

#include "store/store.h"
#include "wire/messages/protocol.h"

#include <pthread.h>
#include <sqlite3.h>

#define BUSY_WAIT_MS 2000

struct store {
    sqlite3 *db;
    char *path, *uri;
    char *copy;  /* A temporary file that is open in place of `path`, or NULL. */
    int lock_fd; /* -1 in a reader. */
    bool read_only_file;
    struct index statements; /* Prepared statements, by the address of their SQL. */
    struct index begun;      /* Statements that have stepped, which database_end must reset. */
    int failure;
    struct error error;
    atomic_bool cancelled;

    /* See store/ingest/live.h. */
    struct store *live;            /* The live store that this one follows, or NULL. */
    struct live_store *live_store; /* Only in a live store, as is the next. */
    pthread_mutex_t *turn;         /* Held from database_begin to database_end. */

    /* See store/clickhouse/. */
    struct clickhouse *clickhouse; /* Where this handle's statements to ClickHouse go. */
    struct restored *restored;     /* Only in a store that fills itself from there. */

    /* Only the writing handle uses the fields below, but for the cache of processes. */
    bool grouping;              /* Between store_group_begin and store_group_end. */
    struct index sampled;       /* A cache of the stack ids that are stored as sampled. */
    struct index process_cache; /* See store/ingest/process_cache.h. */
    struct index *marks;        /* During a stack GC, the ids of the stacks in use. */
    uint64_t rollups_undone;    /* Calls of rollups_undo. A change restarts the stack GC. */
    uint64_t processes_moved;   /* To another job or rank. A reader that sums rollups has a copy. */
};

struct sql_parameter {
    enum {
        PARAMETER_NULL,
        PARAMETER_INT,
        PARAMETER_UNSIGNED,
        PARAMETER_TEXT,
        PARAMETER_BLOB
    } type;
    int64_t integer;
    const void *bytes;
    size_t size;
};

#define INT(value) ((struct sql_parameter){.type = PARAMETER_INT, .integer = (int64_t)(value)})
#define UNSIGNED(value)                                                                            \
    ((struct sql_parameter){.type = PARAMETER_UNSIGNED, .integer = (int64_t)(value)})
#define TEXT(text) ((struct sql_parameter){.type = PARAMETER_TEXT, .bytes = (text)})
/* A blob is not copied, so it must last while the statement runs. */
#define BLOB(data, length)                                                                         \
    ((struct sql_parameter){.type = PARAMETER_BLOB, .bytes = (data), .size = (length)})
#define INT_IF(condition, value) ((condition) ? INT(value) : (struct sql_parameter){0})

/* Restarts the statement with these parameters. `sql` must be a literal: it is prepared once. */
#define SELECT(store, sql, ...)                                                                    \
    database_bind(store, sql, (const struct sql_parameter[]){{0}, __VA_ARGS__} + 1)

/* Runs a statement and gives the first column of its first row, or 0. */
#define EXECUTE(store, ...) database_value(store, SELECT(store, __VA_ARGS__))

/* Runs a statement and appends the first column of each row to a struct row_ids. */
#define SELECT_IDS(store, list, ...) database_collect(store, SELECT(store, __VA_ARGS__), list)

struct row_ids {
    ARRAY(int64_t);
};

sqlite3_stmt *database_bind(struct store *store, const char *sql,
                            const struct sql_parameter *parameters);
bool database_next(struct store *store, sqlite3_stmt *rows);
int64_t database_value(struct store *store, sqlite3_stmt *rows);
void database_collect(struct store *store, sqlite3_stmt *rows, struct row_ids *list);

/* Runs statements that take no parameters. */
void database_script(struct store *store, const char *sql);

void database_begin(struct store *store, enum store_mode mode);
int database_end(struct store *store, struct error *err);

/* Whether the store has neither failed nor been cancelled. Cancelling fails it. */
bool database_may_continue(struct store *store);

/*
 * Each records a failure unless one is recorded already: SQLite's last error, a given error,
 * damaged data, or a formatted message with its remedy.
 */
void database_fail_sqlite(struct store *store);
void database_fail(struct store *store, int rc, const struct error *err);
void database_fail_damaged(struct store *store, const char *what);
void database_fail_because(struct store *store, int rc, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

static inline int64_t column_int(sqlite3_stmt *row, int column)
{
    return sqlite3_column_int64(row, column);
}

static inline int32_t column_int32(sqlite3_stmt *row, int column)
{
    return sqlite3_column_int(row, column);
}

static inline uint64_t column_uint(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}

static inline const char *column_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

/* The bytes last until the statement steps or is reset. */
static inline struct span column_span(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return (struct span){data, (size_t)sqlite3_column_bytes(row, column)};
}
