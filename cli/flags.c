#include "cli/flags.h"

#define RUN BIT(COMMAND_RUN)
#define AGENT BIT(COMMAND_AGENT)
#define COORDINATOR BIT(COMMAND_COORDINATOR)
#define STATUS BIT(COMMAND_STATUS)
#define WHY BIT(COMMAND_WHY)
#define PROFILE BIT(COMMAND_PROFILE)
#define DUMP BIT(COMMAND_DUMP)
#define QUERY BIT(COMMAND_QUERY)
#define METRICS BIT(COMMAND_METRICS)
#define MARKERS BIT(COMMAND_MARKERS)
#define IMPORT BIT(COMMAND_IMPORT)
#define FLUSH BIT(COMMAND_FLUSH)
#define KEY BIT(COMMAND_KEY)
#define DASHBOARD BIT(COMMAND_DASHBOARD)
#define DOCTOR BIT(COMMAND_DOCTOR)
#define READING (STATUS | PROFILE | DUMP | QUERY | METRICS | MARKERS)
#define EVERY (BIT(COMMANDS) - 1)
#define AT(field) offsetof(struct options, field)
#define HELP_COLUMN 28

const struct command_syntax command_syntax[COMMANDS] = {
    [COMMAND_RUN] = {"run", "-- COMMAND...", 1, SIZE_MAX, "Run a job and sample every rank of it",
                     "run -- torchrun --nproc-per-node 4 train.py"},
    [COMMAND_AGENT] = {"agent", "--coordinator ADDR (--pid PID... | --cgroup PATH | --all)", 0, 0,
                       "Sample this host's ranks for a coordinator",
                       "agent --coordinator head-node --all"},
    [COMMAND_COORDINATOR] = {"coordinator", "", 0, 0, "Merge and store what the agents send",
                             "coordinator --data /var/lib/rankscope"},
    [COMMAND_STATUS] = {"status", "", 0, 0, "Show jobs, ranks and agents", "status --watch"},
    [COMMAND_WHY] = {"why", "", 0, 0,
                     "Name the rank, the line and the reason that a job hangs, lags or died",
                     "why --job 4711"},
    [COMMAND_PROFILE] = {"profile", "", 0, 0, "Show where the ranks spend their time",
                         "profile --format svg -o flame.svg"},
    [COMMAND_DUMP] = {"dump", "", 0, 0, "Show every thread's stack right now, stopping nothing",
                      "dump --ranks 0-3 --python-only"},
    [COMMAND_QUERY] = {"query", "SQL", 1, 1, "Read samples, dumps and live threads with SQL",
                       "query 'SELECT rank, host, pid FROM ranks'"},
    [COMMAND_METRICS] = {"metrics", "", 0, 0, "Show the rate, errors and latency of each endpoint",
                         "metrics --by rank --since 5m"},
    [COMMAND_MARKERS] = {"markers", "[FILE...]", 0, SIZE_MAX,
                         "Show the timeline of a job, or of Stormlog's files",
                         "markers --format perfetto -o trace.json"},
    [COMMAND_IMPORT] = {"import", "FILE...", 1, SIZE_MAX,
                        "Store py-spy's dumps and Stormlog's events", "import dump.json"},
    [COMMAND_FLUSH] = {"flush", "", 0, 0, "Deliver what agents that have ended left in a spool",
                       "flush --data rankscope-data"},
    [COMMAND_KEY] = {"key", "", 0, 0, "Write a key for agents or readers, or rotate the master",
                     "key --role agent -o agent.key"},
    [COMMAND_DASHBOARD] = {"dashboard", "", 0, 0,
                           "Print the dashboard's link, and serve it for stored data",
                           "dashboard --data /var/lib/rankscope"},
    [COMMAND_DOCTOR] = {"doctor", "", 0, 0, "Check this host's set-up, and say what to change",
                        "doctor --coordinator head-node"},
};

const struct flag flags[] = {
    {"pid", AGENT, FLAG_PIDS, AT(pids), "PID...", NULL, "Watch these and their descendants", 0},
    {"pid", DUMP | WHY, FLAG_PIDS, AT(pids), "PID...", NULL,
     "Read these and their descendants, with no agent", 0},
    {"cgroup", AGENT, FLAG_TEXT, AT(cgroup), "PATH", NULL, "Watch a cgroup and those below it", 0},
    {"all", AGENT, FLAG_SWITCH, AT(all), NULL, NULL, "Watch every rank on this host", 0},
    {"hz", RUN | AGENT, FLAG_NUMBER, AT(hz), "N", "99", "Samples per second of CPU time", 0},
    {"cpu-budget", RUN | AGENT, FLAG_NUMBER, AT(cpu_budget), "PERCENT", NULL,
     "Of one core; past it the rate falls (10 at 99 Hz)", 0},
    {"sampler", RUN | AGENT | WHY | DUMP | DOCTOR, FLAG_CHOICE, AT(sampler), "auto|bpf|proc",
     "auto", "One asked for by name never falls back", 0},
    {"no-locals", RUN | AGENT, FLAG_SWITCH, AT(no_locals), NULL, NULL,
     "Refuse to read variables for a dump", 0},
    {"host", RUN | AGENT, FLAG_NAME, AT(host), "NAME", NULL, "What to call this host", 0},
    {"job", RUN | AGENT, FLAG_NAME, AT(job), "ID", NULL, "What to call the job", 0},
    {"spool", RUN | AGENT | FLUSH, FLAG_TEXT, AT(spool), "DIR", NULL,
     "Where undelivered batches wait (spool in --data)", 0},
    {"max-spool", RUN | AGENT, FLAG_SIZE, AT(max_spool_bytes), "SIZE", "256M",
     "Past this the oldest become gaps", 0},
    {"listen", RUN | COORDINATOR, FLAG_TEXT, AT(listen), "ADDR", NULL,
     "Where agents and readers connect (port 7420)", 0},
    {"http", RUN | COORDINATOR | DASHBOARD, FLAG_TEXT, AT(http), "ADDR", NULL,
     "For the dashboard and API (loopback, port 7421)", 0},
    {"http-host", RUN | COORDINATOR | DASHBOARD, FLAG_TEXT, AT(http_host), "NAMES", NULL,
     "More names to accept in Host, with commas", 0},
    {"http-cert", RUN | COORDINATOR | DASHBOARD, FLAG_TEXT, AT(http_cert), "FILE", NULL,
     "Serve HTTPS with this PEM certificate chain", 0},
    {"http-key", RUN | COORDINATOR | DASHBOARD, FLAG_TEXT, AT(http_key), "FILE", NULL,
     "Its private key, if not in the same file", 0},
    {"otlp", RUN | COORDINATOR, FLAG_TEXT, AT(otlp), "URL", NULL,
     "Send OTLP/HTTP here, such as http://collector:4318", 0},
    {"otlp-signals", RUN | COORDINATOR, FLAG_TEXT, AT(otlp_signals), "LIST", NULL,
     "Only some of profiles,metrics,logs,phases", 0},
    {"stall-after", RUN | COORDINATOR, FLAG_DURATION, AT(stall_after_ns), "DURATION", "30s",
     "How long without progress counts as a hang", 0},
    {"stall-after", WHY, FLAG_DURATION, AT(stall_after_ns), "DURATION", NULL,
     "What counts as a hang (the coordinator's; --pid: 5s)", 0},
    {"webhook", RUN | COORDINATOR, FLAG_TEXT, AT(webhook), "URL", NULL,
     "Post each new verdict here, as JSON", 0},
    {"wait-frames", RUN | AGENT | WHY, FLAG_TEXT, AT(wait_frames), "FILE", NULL,
     "More frames that mean a wait, a line each", 0},
    {"retention", RUN | COORDINATOR, FLAG_DURATION, AT(retention_ns), "DURATION", "7d",
     "How long data is kept", 0},
    {"max-disk", RUN | COORDINATOR, FLAG_SIZE, AT(max_disk_bytes), "SIZE", "10G",
     "Near this the oldest data is rolled up and dropped", 0},

    {"type", PROFILE, FLAG_CHOICE, AT(type), "cpu|off_cpu|wall", "cpu", "Which time to count", 0},
    {"format", PROFILE, FLAG_CHOICE, AT(format), "text|folded|svg|speedscope|pprof", "text",
     "What to write", 0},
    {"format", DUMP, FLAG_CHOICE, AT(format), "text|py-spy", "text", "What to write", 0},
    {"format", QUERY, FLAG_CHOICE, AT(format), "table|csv", "table", "What to write", 0},
    {"format", MARKERS, FLAG_CHOICE, AT(format), "text|perfetto", "text", "What to write", 0},
    {"json", READING | WHY | DOCTOR, FLAG_SWITCH, AT(json), NULL, NULL, "Write one JSON document",
     0},
    {"output", PROFILE | DUMP | QUERY | METRICS | MARKERS, FLAG_TEXT, AT(output), "FILE", NULL,
     "Write here instead of standard output", 'o'},
    {"watch", STATUS, FLAG_SWITCH, AT(watch), NULL, NULL, "Refresh until interrupted", 0},
    {"against", PROFILE, FLAG_RANKS, AT(against), "RANKS", NULL, "Compare with these ranks", 0},
    {"phase", PROFILE, FLAG_NAME, AT(phase), "NAME", NULL, "Count only samples inside this phase",
     0},
    {"by", METRICS, FLAG_CHOICE, AT(by), "rank", NULL, "Show each rank apart", 0},
    {"no-phases", MARKERS, FLAG_SWITCH, AT(no_phases), NULL, NULL, "Leave out phases", 0},
    {"kind", MARKERS, FLAG_TEXT, AT(kind), "KINDS", NULL,
     "Only these, of lifecycle,collector,alert,oom,phase", 0},
    {"limit", MARKERS, FLAG_TEXT, AT(limit), "N", NULL,
     "Show at most so many (100000 from a store)", 0},
    {"python-only", DUMP, FLAG_SWITCH, AT(python_only), NULL, NULL,
     "Leave out native and kernel frames", 0},
    {"locals", DUMP, FLAG_SWITCH, AT(locals), NULL, NULL,
     "Read variables too, which can hold secrets", 0},
    {"all-threads", DUMP, FLAG_SWITCH, AT(all_threads), NULL, NULL,
     "Show the stacks of idle helper threads too", 0},
    {"plumbing", PROFILE | DUMP, FLAG_SWITCH, AT(plumbing), NULL, NULL,
     "Show the interpreter's own frames", 0},
    {"timeout", DUMP | QUERY, FLAG_DURATION, AT(timeout_ns), "DURATION", "5s",
     "How long to wait for a slow rank or agent", 0},
    {"job", READING | WHY, FLAG_NAME, AT(job), "ID", NULL, "Which job, if not the newest", 0},
    {"ranks", READING, FLAG_RANKS, AT(ranks), "RANKS", NULL, "Which ranks, such as 0-3,7", 0},
    {"since", STATUS | PROFILE | QUERY | METRICS | MARKERS, FLAG_TIME, AT(since_ns), "TIME", NULL,
     "From 5m ago, or 2025-03-01T14:30, or a Unix time", 0},
    {"until", STATUS | PROFILE | QUERY | METRICS | MARKERS, FLAG_TIME, AT(until_ns), "TIME", NULL,
     "Up to such a time", 0},
    {"until", WHY, FLAG_TIME, AT(until_ns), "TIME", NULL,
     "The last incident before 5m ago, or such a time", 0},
    {"dump-id", IMPORT, FLAG_TEXT, AT(dump_id), "ID", NULL, "The dump's id, if not a new UUID", 0},
    {"proc-ref", IMPORT, FLAG_TEXT, AT(proc_ref), "REF", NULL, "What to store as proc_ref", 0},

    {"role", KEY, FLAG_CHOICE, AT(role), "agent|reader", NULL, "Whose key, if not the master", 0},
    {"output", KEY, FLAG_TEXT, AT(output), "FILE", NULL, "Write here, with mode 0600", 'o'},
    {"rotate", KEY, FLAG_SWITCH, AT(rotate), NULL, NULL, "Add a new key to the master's file", 0},
    {"retire", KEY, FLAG_SWITCH, AT(retire), NULL, NULL, "Drop all but the newest from it", 0},

    {"coordinator", RUN, FLAG_TEXT, AT(coordinator), "ADDR|auto", NULL,
     "Send to HOST[:PORT], or to the job's first node", 0},
    {"coordinator", EVERY & ~(COORDINATOR | DASHBOARD | RUN | KEY), FLAG_TEXT, AT(coordinator),
     "ADDR", NULL, "The coordinator's HOST[:PORT], IPv6 in brackets", 0},
    {"data", EVERY, FLAG_TEXT, AT(data), "DIR", "./rankscope-data", "The data folder", 0},
    {"key", EVERY, FLAG_TEXT, AT(key), "FILE", NULL,
     "The mesh's key (default ~/.config/rankscope/key)", 0},
};

const size_t flag_count = LENGTH(flags);
_Static_assert(LENGTH(flags) <= FLAGS_MAX, "raise FLAGS_MAX");

static void list_commands(struct buffer *out)
{
    buffer_puts(out, "rankscope profiles and inspects every rank of a distributed job.\n\n"
                     "Usage: rankscope COMMAND [FLAGS]\n\n");
    for (size_t i = 0; i < COMMANDS; i++)
        buffer_printf(out, "  %-13s%s\n", command_syntax[i].name, command_syntax[i].summary);
    buffer_printf(out, "\nStart with:\n  rankscope %s\n  rankscope profile\n\n",
                  command_syntax[COMMAND_RUN].example);
    buffer_puts(out, "`rankscope COMMAND --help` lists a command's flags.\n");
}

static void describe_flag(const struct flag *flag, struct buffer *out)
{
    size_t start = out->size;
    buffer_puts(out, "  ");
    if (flag->letter)
        buffer_printf(out, "-%c, ", flag->letter);
    buffer_printf(out, "--%s", flag->name);
    if (flag->value)
        buffer_printf(out, " %s", flag->value);
    if (out->size - start >= HELP_COLUMN) {
        buffer_putc(out, '\n');
        start = out->size;
    }
    buffer_printf(out, "%*s%s", (int)(HELP_COLUMN - (out->size - start)), "", flag->help);
    if (flag->fallback)
        buffer_printf(out, " (default %s)", flag->fallback);
    buffer_putc(out, '\n');
}

void options_help(enum command command, struct buffer *out)
{
    if (command == COMMANDS) {
        list_commands(out);
        return;
    }
    const struct command_syntax *syntax = &command_syntax[command];
    buffer_printf(out, "%s.\n\nUsage: rankscope %s [FLAGS]%s%s\n\n", syntax->summary, syntax->name,
                  *syntax->operands ? " " : "", syntax->operands);
    for (size_t i = 0; i < flag_count; i++)
        if (flags[i].commands & BIT(command))
            describe_flag(&flags[i], out);
    buffer_printf(out,
                  "\nA flag can also be set in the environment: RANKSCOPE_DATA for --data.\n\n"
                  "Example:\n  rankscope %s\n",
                  syntax->example);
}
