/* One process in scope, and what has been read about it. */
#pragma once

#include "probe/discovery/environment.h"
#include "probe/discovery/lineage.h"
#include "probe/guard.h"
#include "probe/procfs.h"

struct subject {
    struct member member;
    struct proc_stat stat;
    struct environment environment;
    bool titled;
    uint64_t executed_ns, refreshed_ns; /* When its program was first seen, and last. */
    char *const *command;               /* What it is about to execute, or NULL. */
};

/* `parent` and `command` may be NULL. free() releases it. */
struct subject *subject_new(pid_t pid, const struct proc_stat *stat, const struct subject *parent,
                            char *const *command, uint64_t now_ns);

/* Notices an exec. Returns false once the process has exited. */
bool subject_refresh(struct subject *subject, uint64_t now_ns);

/* The reads that may block, or NULL if none is due. `follow` asks for changes after the exec. */
struct guard_job *subject_plan_reads(const struct subject *subject, bool follow);

/* Takes the job, once it has run. */
void subject_accept_reads(struct subject *subject, struct guard_job *job);
