/*
 * The command line. One table declares every flag: its commands, its value and its help. A flag
 * wins over RANKSCOPE_<FLAG>, which wins over the default.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/rankset.h"

enum command {
    COMMAND_RUN,
    COMMAND_AGENT,
    COMMAND_COORDINATOR,
    COMMAND_STATUS,
    COMMAND_WHY,
    COMMAND_PROFILE,
    COMMAND_DUMP,
    COMMAND_QUERY,
    COMMAND_METRICS,
    COMMAND_MARKERS,
    COMMAND_IMPORT,
    COMMAND_FLUSH,
    COMMAND_KEY,
    COMMAND_DASHBOARD,
    COMMAND_DOCTOR,
    COMMANDS,
};

struct pid_option {
    int32_t *items;
    size_t count, capacity;
};

/* Values are checked, a choice is one of its words, and a text that was not given is NULL. */
struct options {
    enum command command;
    bool help;
    char **operands; /* The job's command, the SQL or the files, followed by NULL. */
    size_t operand_count;

    const char *data;        /* Never NULL. */
    const char *key;         /* Never NULL. */
    const char *coordinator; /* HOST[:PORT]. */
    const char *listen, *http;
    const char *http_host, *http_cert, *http_key;
    const char *otlp, *otlp_signals;
    uint64_t stall_after_ns; /* 0 if `why` was given none. */
    const char *webhook, *wait_frames;
    uint64_t retention_ns, max_disk_bytes;

    struct pid_option pids;
    const char *cgroup, *host, *spool;
    uint64_t max_spool_bytes;
    bool all, no_locals;
    uint32_t hz, cpu_budget;
    const char *sampler; /* "auto", "bpf" or "proc". */

    const char *job;
    struct rankset ranks, against; /* Empty if not given. */
    uint64_t since_ns, until_ns;   /* On the wall clock; 0 if not given. */
    bool json, watch, plumbing;
    const char *type;   /* "cpu", "off_cpu" or "wall". */
    const char *format; /* By default the command's first: "text", or "table" on `query`. */
    const char *output;
    const char *phase;
    const char *by; /* "rank", or NULL. */
    bool no_phases;
    const char *kind, *limit; /* Not checked. */

    bool python_only, locals, all_threads;
    uint64_t timeout_ns;
    const char *dump_id, *proc_ref;

    const char *role; /* "agent", "reader", or NULL. */
    bool rotate, retire;

    char *default_key; /* What `key` points to, unless it was given. */
};

/* `argv` starts at the command's name and must outlive the options. Any failure is misuse. */
int options_parse(struct options *options, int argc, char **argv, struct error *err);
void options_free(struct options *options);

/* The help of one command, or for COMMANDS the list of commands. */
void options_help(enum command command, struct buffer *out);
