#include "cli/flags.h"

#include "base/log.h"
#include "base/text.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define AT(member) MEMBER_AT(options, member)
#define HELP_COLUMN 28
#define FROM_HISTORY                                                                               \
    "status|why|profile|query|metrics|markers|collectives|hosts|incidents|report|dashboard"

#define LIST_COMMAND(name) &command_##name,
const struct command *const commands[] = {COMMANDS(LIST_COMMAND) NULL};

int usage_error(const struct error *err)
{
    log_error(err);
    return EXIT_USAGE;
}

static bool parse_pids(const struct value_input *input, void *member)
{
    struct pid_option *pids = member;
    char *copy = xstrdup(input->text), *rest = copy;
    size_t before = pids->count;
    bool valid = true;
    for (const char *word; valid && (word = strtok_r(rest, ", \n", &rest));) {
        int64_t pid;
        valid = text_to_integer(word, 1, INT32_MAX, &pid);
        if (valid)
            *ARRAY_PUSH(pids) = (int32_t)pid;
    }
    free(copy);
    return valid && pids->count > before;
}

const struct value_type value_pids = {parse_pids,
                                      .expected = "process ids such as 4711 or 4711,4712"};

/* The flags that are not a request's parameters. "reading" is every command that has a request. */
static const struct {
    const char *commands; /* NULL for all. */
    struct parameter flag;
} flags[] = {
    {"agent", {"pid", &value_pids, AT(pids), "PID...", "Watch these and their descendants"}},
    {"dump|why",
     {"pid", &value_pids, AT(pids), "PID...", "Read these and their descendants, with no agent"}},
    {"agent", {"cgroup", &value_text, AT(cgroup), "PATH", "Watch a cgroup and those below it"}},
    {"agent", {"all", &value_switch, AT(all), .help = "Watch every rank on this host"}},
    {"run|agent", {"hz", &value_number, AT(hz), "N", "Samples per second of CPU time", "99"}},
    {"run|agent",
     {"cpu-budget", &value_number, AT(cpu_budget), "PERCENT",
      "Sample less above this share of a core (0.5 a core, 10 or more)"}},
    {"run|agent|why|dump|doctor",
     {"sampler", &value_choice, AT(sampler), "auto|bpf|proc",
      "Only auto falls back from bpf to proc", "auto"}},
    {"run|agent",
     {"no-locals", &value_switch, AT(no_locals),
      .help = "Hide variables and exceptions' messages"}},
    {"run|agent",
     {"kernel-log", &value_text, AT(kernel_log), "FILE",
      "Where Xids are read (/dev/kmsg, given a GPU driver)"}},
    {"run|agent",
     {"sysfs", &value_text, AT(sysfs), "DIR", "Where InfiniBand and RoCE ports are read", "/sys"}},
    {"run|agent",
     {"receive-otlp", &value_switch, AT(receive_otlp),
      .help = "Take the job's own OpenTelemetry metrics"}},
    {"agent",
     {"otlp-listen", &value_text, AT(otlp_listen), "ADDR", "Where it takes them (127.0.0.1:4318)"}},
    {"run|agent", {"host", &value_name, AT(host), "NAME", "What to call this host"}},
    {"run|agent", {"job", &value_name, AT(job), "ID", "What to call the job"}},
    {"run|agent|flush",
     {"spool", &value_text, AT(spool), "DIR", "Where undelivered batches wait (spool in --data)"}},
    {"run|agent",
     {"max-spool", &value_size, AT(max_spool_bytes), "SIZE", "Above this, drop the oldest batches",
      "256M"}},
    {"run|coordinator",
     {"listen", &value_text, AT(listen), "ADDR", "Where agents and readers connect (port 7420)"}},
    {"run|coordinator|dashboard",
     {"http", &value_text, AT(http), "ADDR", "For the dashboard and API (loopback, port 7421)"}},
    {"run|coordinator|dashboard",
     {"http-host", &value_text, AT(http_host), "NAMES",
      "More names to accept in Host, with commas"}},
    {"run|coordinator|dashboard",
     {"http-cert", &value_text, AT(http_cert), "FILE",
      "Serve HTTPS with this PEM certificate chain"}},
    {"run|coordinator|dashboard",
     {"http-key", &value_text, AT(http_key), "FILE", "Its private key, if not in the same file"}},
    {"run|coordinator",
     {"otlp", &value_text, AT(otlp), "URL", "Send OTLP/HTTP here, such as http://collector:4318"}},
    {"run|coordinator",
     {"otlp-signals", &value_text, AT(otlp_signals), "LIST",
      "Only some of profiles,metrics,logs,phases"}},
    {"run|coordinator",
     {"stall-after", &value_duration, AT(stall_after_ns), "DURATION",
      "How long without progress counts as a hang (the coordinator's, or 30s)"}},
    {"run|coordinator",
     {"webhook", &value_text, AT(webhook), "URL", "Post each new verdict here, as JSON"}},
    {"run|coordinator",
     {"webhook-recovery", &value_switch, AT(webhook_recovery),
      .help = "Post again when the job recovers"}},
    {"run|coordinator",
     {"on-incident", &value_text, AT(on_incident), "COMMAND",
      "Run this with sh for each incident, the verdict on its input"}},
    {"run|coordinator",
     {"on-incident-timeout", &value_duration, AT(on_incident_timeout_ns), "DURATION",
      "Stop that command after so long", "60s"}},
    {"run|agent|why",
     {"wait-frames", &value_text, AT(wait_frames), "FILE",
      "More frames that mean a wait, a line each"}},
    {"run|coordinator",
     {"retention", &value_duration, AT(retention_ns), "DURATION", "How long data is kept", "7d"}},
    {"run|coordinator",
     {"max-disk", &value_size, AT(max_disk_bytes), "SIZE",
      "Near this the oldest data is rolled up and dropped", "10G"}},

    {"why",
     {"only", &value_verdicts, AT(only), "VERDICTS",
      "Exit with 4 for these alone, such as hang,crash,oom"}},
    {"status", {"watch", &value_switch, AT(watch), .help = "Refresh until interrupted"}},
    {"dump",
     {"all-threads", &value_switch, AT(all_threads),
      .help = "Show the stacks of idle helper threads too"}},
    {"reading|doctor", {"json", &value_switch, AT(json), .help = "Write one JSON document"}},
    {"reading",
     {"output", &value_text, AT(output), "FILE", "Write here instead of standard output",
      .letter = 'o'}},
    {"import", {"dump-id", &value_text, AT(dump_id), "ID", "The dump's id, if not a new UUID"}},
    {"import", {"proc-ref", &value_text, AT(proc_ref), "REF", "What to store as proc_ref"}},

    {"key", {"role", &value_choice, AT(role), "agent|reader", "Whose key, if not the master"}},
    {"key",
     {"output", &value_text, AT(output), "FILE", "Write here, with mode 0600", .letter = 'o'}},
    {"key",
     {"rotate", &value_switch, AT(rotate), .help = "Add a new key to the master key's file"}},
    {"key",
     {"retire", &value_switch, AT(retire), .help = "Drop all but the newest key from that file"}},

    {"run",
     {"coordinator", &value_text, AT(coordinator), "ADDR|auto",
      "Send to HOST[:PORT], or to the job's first node"}},
    {"reading|agent|import|flush|doctor",
     {"coordinator", &value_text, AT(coordinator), "ADDR",
      "The coordinator's HOST[:PORT], IPv6 in brackets"}},
    {"run|coordinator",
     {"history", &value_text, AT(history.url), "URL",
      "Also keep everything in ClickHouse, such as http://db:8123"}},
    {"run|coordinator",
     {"history-retention", &value_duration, AT(history.retention_ns), "DURATION",
      "How long ClickHouse keeps it (as before, or 30d)"}},
    {"run|coordinator",
     {"history-cluster", &value_text, AT(history.cluster), "NAME",
      "Spread the tables over this ClickHouse cluster"}},
    {FROM_HISTORY,
     {"history", &value_text, AT(history.url), "URL", "Read from this ClickHouse instead"}},
    {"run|coordinator|" FROM_HISTORY,
     {"history-password-file", &value_text, AT(history.password_file), "FILE",
      "Its password, if not in RANKSCOPE_HISTORY_PASSWORD"}},
    {"run|coordinator|" FROM_HISTORY,
     {"history-ca", &value_text, AT(history.ca_file), "FILE",
      "Trust this PEM authority for its certificate"}},
    {NULL, {"data", &value_text, AT(data), "DIR", "The data folder", "./rankscope-data"}},
    {NULL,
     {"key", &value_text, AT(key), "FILE", "The mesh's key (default ~/.config/rankscope/key)"}},
};

_Static_assert(HOST_NAME_SIZE >= JOB_NAME_MAX, "--host is checked as --job is");

static void add_flag(struct flag_list *list, const struct parameter *flag)
{
    assert(list->count < FLAGS_MAX);
    list->items[list->count++] = *flag;
}

/* A request's first format is JSON, which has a flag of its own. */
static void add_request_flags(const struct command *command, struct flag_list *list)
{
    EACH_PARAMETER (parameter, command->request)
        if (!parameter->http_only)
            add_flag(list, parameter);
    list->request_count = list->count;
    const char *text = command->text_format ? command->text_format : "text";
    CLEANUP(buffer_free) struct buffer words = {0};
    for (const struct format *format = command->request->formats + 1; format->name; format++)
        buffer_printf(&words, "%s|%s", words.size ? "" : text, format->name);
    TEXT_COPY(list->formats, buffer_text(&words));
    if (words.size)
        add_flag(list, &(struct parameter){"format", &value_choice, AT(format), list->formats,
                                           "What to write", text});
}

void flags_list(const struct command *command, struct flag_list *list)
{
    list->count = list->request_count = 0;
    if (command->request)
        add_request_flags(command, list);
    for (size_t i = 0; i < LENGTH(flags); i++) {
        const char *names = flags[i].commands;
        if (!names || word_position(names, command->name) >= 0 ||
            (command->request && word_position(names, "reading") >= 0))
            add_flag(list, &flags[i].flag);
    }
}

void flag_append_syntax(const struct parameter *flag, struct buffer *out)
{
    if (flag->letter)
        buffer_printf(out, "-%c, ", flag->letter);
    buffer_printf(out, "--%s", flag->name);
    if (flag->value)
        buffer_printf(out, " %s", flag->value);
}

void flag_append_help(const struct parameter *flag, struct buffer *out)
{
    buffer_puts(out, flag->help);
    if (flag->fallback)
        buffer_printf(out, " (default %s)", flag->fallback);
}

void command_append_usage(const struct command *command, struct buffer *out)
{
    buffer_printf(out, "rankscope %s [FLAGS]", command->name);
    if (command->operands)
        buffer_printf(out, " %s", command->operands);
}

static void list_commands(struct buffer *out)
{
    buffer_puts(out, "rankscope profiles and inspects every rank of a distributed job.\n\n"
                     "Usage: rankscope COMMAND [FLAGS]\n\n");
    EACH_COMMAND (command)
        buffer_printf(out, "  %-13s%s\n", command->name, command->summary);
    buffer_printf(out, "\nStart with:\n  rankscope %s\n  rankscope profile\n\n",
                  command_run.example);
    buffer_puts(out, "`rankscope COMMAND --help` lists a command's flags.\n");
}

void command_append_help(const struct command *command, struct buffer *out)
{
    if (!command)
        return list_commands(out);
    buffer_printf(out, "%s.\n\nUsage: ", command->summary);
    command_append_usage(command, out);
    buffer_puts(out, "\n\n");
    struct flag_list list;
    flags_list(command, &list);
    EACH_FLAG (flag, &list) {
        size_t start = out->size;
        buffer_puts(out, "  ");
        flag_append_syntax(flag, out);
        if (out->size - start >= HELP_COLUMN) {
            buffer_putc(out, '\n');
            start = out->size;
        }
        buffer_printf(out, "%*s", (int)(HELP_COLUMN - (out->size - start)), "");
        flag_append_help(flag, out);
        buffer_putc(out, '\n');
    }
    buffer_printf(out,
                  "\nA flag can also be set in the environment: RANKSCOPE_DATA for --data.\n\n"
                  "Example:\n  rankscope %s\n",
                  command->example);
}
