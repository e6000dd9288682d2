#include "store/db/database.h"

#include "store/clickhouse/restore.h"
#include "store/ingest/process_cache.h"
#include "store/sql/unsigned.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void database_fail(struct store *store, int rc, const struct error *err)
{
    if (store->failure)
        return;
    store->failure = rc;
    store->error = *err;
}

void database_fail_because(struct store *store, int rc, const char *remedy, const char *format, ...)
{
    struct error err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err.message, sizeof(err.message), format, arguments);
    va_end(arguments);
    error_advise(&err, "%s", remedy);
    database_fail(store, rc, &err);
}

void database_fail_damaged(struct store *store, const char *what)
{
    database_fail_because(store, -EUCLEAN, "Move it aside, or give --data another folder.",
                          "%s is damaged: %s", store->path, what);
}

void database_fail_sqlite(struct store *store)
{
    int code = sqlite3_errcode(store->db), rc = -EIO;
    const char *remedy = "Check that its disk is healthy and has room.";
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
        database_fail_damaged(store, sqlite3_errmsg(store->db));
        return;
    }
    if (code == SQLITE_FULL) {
        rc = -ENOSPC;
        remedy = "Free some space there, or give --data a folder on another disk.";
    } else if (code == SQLITE_BUSY) {
        rc = -EBUSY;
        remedy = "Close the other program that has it open.";
    } else if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY || code == SQLITE_PERM) {
        rc = -EACCES;
        remedy = "Run as the owner of its folder, or give --data a folder of your own.";
    } else if (code == SQLITE_NOMEM) {
        rc = -ENOMEM;
    }
    database_fail_because(store, rc, remedy, "cannot use %s: %s", store->path,
                          sqlite3_errmsg(store->db));
}

static int bind_parameter(sqlite3_stmt *statement, int position, const struct sql_parameter *value)
{
    char digits[UNSIGNED_TEXT_SIZE];
    if (value->type == PARAMETER_UNSIGNED && value->integer < 0) {
        unsigned_to_text((uint64_t)value->integer, digits);
        return sqlite3_bind_text(statement, position, digits, -1, SQLITE_TRANSIENT);
    }
    switch (value->type) {
    case PARAMETER_INT:
    case PARAMETER_UNSIGNED:
        return sqlite3_bind_int64(statement, position, value->integer);
    case PARAMETER_TEXT:
        return sqlite3_bind_text(statement, position, value->bytes, -1, SQLITE_TRANSIENT);
    case PARAMETER_BLOB:
        return sqlite3_bind_blob64(statement, position, value->bytes, value->size, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(statement, position);
    }
}

sqlite3_stmt *database_bind(struct store *store, const char *sql,
                            const struct sql_parameter *parameters)
{
    if (store->failure)
        return NULL;
    if (store->restored)
        restore_tables_of(store, sql);
    sqlite3_stmt *statement = index_find(&store->statements, (uintptr_t)sql);
    if (!statement) {
        if (sqlite3_prepare_v3(store->db, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL)) {
            database_fail_sqlite(store);
            return NULL;
        }
        index_put(&store->statements, (uintptr_t)sql, statement);
    }
    sqlite3_reset(statement);
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); i++)
        if (bind_parameter(statement, i + 1, &parameters[i]) != SQLITE_OK)
            database_fail_sqlite(store);
    return statement;
}

static bool step(struct store *store, sqlite3_stmt *rows)
{
    if (store->failure)
        return false;
    int code = sqlite3_step(rows);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        database_fail_sqlite(store);
    return code == SQLITE_ROW;
}

bool database_next(struct store *store, sqlite3_stmt *rows)
{
    if (rows && !index_find(&store->begun, (uintptr_t)rows))
        index_put(&store->begun, (uintptr_t)rows, rows);
    return step(store, rows);
}

int64_t database_value(struct store *store, sqlite3_stmt *rows)
{
    int64_t value = step(store, rows) ? column_int(rows, 0) : 0;
    if (sqlite3_reset(rows) != SQLITE_OK)
        database_fail_sqlite(store);
    return value;
}

void database_collect(struct store *store, sqlite3_stmt *rows, struct row_ids *list)
{
    while (database_next(store, rows))
        *ARRAY_PUSH(list) = column_int(rows, 0);
}

void database_script(struct store *store, const char *sql)
{
    if (!store->failure && sqlite3_exec(store->db, sql, NULL, NULL, NULL) != SQLITE_OK)
        database_fail_sqlite(store);
}

void database_begin(struct store *store, enum store_mode mode)
{
    if (store->turn)
        pthread_mutex_lock(store->turn);
    /* A rollback would take the rows that a restored store has fetched. */
    if (!store->grouping && !store->restored)
        database_script(store, mode == STORE_WRITE ? "BEGIN IMMEDIATE" : "BEGIN");
}

int database_end(struct store *store, struct error *err)
{
    INDEX_EACH (slot, &store->begun)
        sqlite3_reset(slot->pointer);
    index_free(&store->begun);
    if (store->db && !store->grouping && !sqlite3_get_autocommit(store->db)) {
        database_script(store, "COMMIT");
        if (store->failure)
            sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    }
    int rc = store->failure;
    if (rc && err)
        *err = store->error;
    if (rc) {
        index_free(&store->sampled);
        process_cache_clear(store);
    }
    if (!store->grouping)
        store->failure = 0;
    if (store->turn)
        pthread_mutex_unlock(store->turn);
    return rc;
}

bool database_may_continue(struct store *store)
{
    if (atomic_load(&store->cancelled))
        database_fail_because(store, -ECANCELED, "", "the request was cancelled");
    return !store->failure;
}

void store_group_begin(struct store *store)
{
    database_begin(store, STORE_WRITE);
    store->grouping = true;
}

int store_group_end(struct store *store, struct error *err)
{
    store->grouping = false;
    return database_end(store, err);
}
