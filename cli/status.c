#include "base/clock.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "wire/status_codec.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[2J"
#define WATCH_INTERVAL_MS 1000

static const enum style state_styles[RANK_STATES] = {
    [RANK_RUNNING] = STYLE_GREEN,  [RANK_WAITING] = STYLE_PLAIN, [RANK_STALLED] = STYLE_RED,
    [RANK_STOPPED] = STYLE_YELLOW, [RANK_EXITED] = STYLE_DIM,    [RANK_UNREACHABLE] = STYLE_RED,
};

/* A title that starts with '>' is aligned to the right. One more column follows, for remarks. */
static struct grid grid_with_titles(const char *const *titles, size_t count)
{
    struct grid grid = {.columns = count + 1};
    for (size_t i = 0; i < count; i++) {
        bool right = *titles[i] == '>';
        grid_add(&grid, right ? ALIGN_RIGHT : ALIGN_LEFT, STYLE_DIM, "%s", titles[i] + right);
    }
    grid_add(&grid, ALIGN_LEFT, STYLE_PLAIN, "%s", "");
    return grid;
}

/* Appends "0-1,3 running, 2 stopped, 4-7 missing". */
static void summarize(const struct job_status *job, struct buffer *out)
{
    struct rankset by_state[RANK_STATES] = {0};
    for (size_t i = 0; i < job->ranks.count; i++)
        rankset_add(&by_state[job->ranks.items[i].state], job->ranks.items[i].process.rank);
    for (enum rank_state state = 0; state <= RANK_STATES; state++) {
        const struct rankset *ranks = state < RANK_STATES ? &by_state[state] : &job->missing;
        if (!ranks->ranges.count)
            continue;
        buffer_puts(out, out->size ? ", " : "");
        rankset_format(ranks, out);
        buffer_printf(out, " %s", state < RANK_STATES ? rank_state_name(state) : "missing");
    }
    for (enum rank_state state = 0; state < RANK_STATES; state++)
        rankset_free(&by_state[state]);
}

static bool reports_progress(const struct job_status *job)
{
    for (size_t i = 0; i < job->ranks.count; i++)
        if (job->ranks.items[i].pulse.has_step || *job->ranks.items[i].pulse.phase)
            return true;
    return false;
}

static void add_progress(struct grid *grid, const struct rank_pulse *pulse)
{
    if (pulse->has_step)
        grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%" PRIu64, pulse->step);
    else
        grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "-");
    grid_add(grid, ALIGN_LEFT, STYLE_PLAIN, "%s", *pulse->phase ? pulse->phase : "-");
}

static void add_rank_row(struct grid *grid, const struct rank_status *rank, bool with_progress)
{
    struct buffer cpu = {0}, memory = {0}, note = {0};
    if (rank->has_pulse) {
        buffer_printf(&cpu, "%.0f%%", rank->pulse.cpu_percent);
        output_bytes(&memory, rank->pulse.rss_bytes);
    }
    if (rank->state == RANK_EXITED)
        status_describe_exit(rank->process.wait_status, &note);
    else if (*rank->pulse.notice)
        buffer_puts(&note, rank->pulse.notice);
    else if (rank->pulse.os_state == 'D')
        buffer_puts(&note, "in uninterruptible sleep");

    grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%d", rank->process.rank);
    grid_add(grid, ALIGN_LEFT, STYLE_PLAIN, "%s", rank->host);
    grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%d", rank->process.pid);
    grid_add(grid, ALIGN_LEFT, state_styles[rank->state], "%s", rank_state_name(rank->state));
    grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%s", cpu.size ? cpu.data : "-");
    grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%s", memory.size ? memory.data : "-");
    grid_add(grid, ALIGN_RIGHT, STYLE_PLAIN, "%" PRIu64, rank->pulse.samples);
    grid_add(grid, ALIGN_RIGHT, rank->pulse.lost_samples ? STYLE_YELLOW : STYLE_PLAIN, "%" PRIu64,
             rank->pulse.lost_samples);
    if (with_progress)
        add_progress(grid, &rank->pulse);
    grid_add(grid, ALIGN_LEFT, rank->process.wait_status ? STYLE_YELLOW : STYLE_DIM, "%s",
             buffer_text(&note));
    buffer_free(&cpu);
    buffer_free(&memory);
    buffer_free(&note);
}

static void print_job(struct output *out, const struct job_status *job, bool with_ranks)
{
    static const char *const titles[] = {">RANK", "HOST",     ">PID",  "STATE", ">CPU",
                                         ">RSS",  ">SAMPLES", ">LOST", ">STEP", "PHASE"};
    struct buffer summary = {0};
    summarize(job, &summary);
    output_styled(out, STYLE_BOLD, "job %s", job->name);
    if (job->attempt)
        output_styled(out, STYLE_PLAIN, ", attempt %d", job->attempt);
    output_styled(out, STYLE_PLAIN, ", %d %s: %s", job->world_size,
                  job->world_size == 1 ? "rank" : "ranks",
                  summary.size ? summary.data : "none of those chosen");
    buffer_putc(&out->text, '\n');
    buffer_free(&summary);
    if (!with_ranks || !job->ranks.count)
        return;
    bool with_progress = reports_progress(job);
    struct grid grid = grid_with_titles(titles, LENGTH(titles) - (with_progress ? 0 : 2));
    for (size_t i = 0; i < job->ranks.count; i++)
        add_rank_row(&grid, &job->ranks.items[i], with_progress);
    grid_print(&grid, out);
}

static void add_count(struct buffer *out, uint64_t count, const char *what)
{
    if (count)
        buffer_printf(out, "%s%" PRIu64 " %s", out->size ? ", " : "", count, what);
}

static void add_agent_row(struct grid *grid, const struct agent_status *agent, bool live)
{
    struct buffer link = {0}, sampler = {0}, trouble = {0};
    uint64_t now_ns = clock_wall_ns();
    buffer_puts(&link, agent->connected ? "connected" : "last seen ");
    if (!agent->connected) {
        output_duration(&link, now_ns - MIN(agent->seen_ns, now_ns));
        buffer_puts(&link, " ago");
    }
    buffer_puts(&sampler, *agent->pulse.sampler ? agent->pulse.sampler : "-");
    if (agent->pulse.hz)
        buffer_printf(&sampler, " at %u Hz", agent->pulse.hz);
    if (*agent->pulse.features)
        buffer_printf(&sampler, " (%s)", agent->pulse.features);
    add_count(&trouble, agent->queued_batches, "batches queued");
    add_count(&trouble, agent->dropped_batches, "batches dropped");
    add_count(&trouble, agent->gaps, agent->gaps == 1 ? "gap" : "gaps");
    add_count(&trouble, agent->pulse.dropped_messages, "messages dropped");

    grid_add(grid, ALIGN_LEFT, STYLE_PLAIN, "%s", agent->host);
    grid_add(grid, ALIGN_LEFT,
             agent->connected ? STYLE_GREEN
             : live           ? STYLE_RED
                              : STYLE_DIM,
             "%s", link.data);
    grid_add(grid, ALIGN_LEFT, STYLE_PLAIN, "%s", sampler.data);
    grid_add(grid, ALIGN_LEFT, STYLE_YELLOW, "%s", buffer_text(&trouble));
    buffer_free(&link);
    buffer_free(&sampler);
    buffer_free(&trouble);
}

static void print_text(struct output *out, const struct status *status, const char *data)
{
    static const char *const titles[] = {"AGENT", "LINK", "SAMPLER"};
    if (!status->jobs.count)
        buffer_puts(&out->text, "No jobs.\n");
    bool after_table = false;
    for (size_t i = 0; i < status->jobs.count; i++) {
        bool with_ranks = i == 0 || job_status_is_live(&status->jobs.items[i]);
        if (i && (with_ranks || after_table))
            buffer_putc(&out->text, '\n');
        print_job(out, &status->jobs.items[i], with_ranks);
        after_table = with_ranks;
    }
    if (status->jobs.count == STATUS_JOBS_MAX)
        buffer_puts(&out->text, "Older jobs are left out. Name one with --job.\n");
    if (status->agents.count) {
        buffer_putc(&out->text, '\n');
        struct grid grid = grid_with_titles(titles, LENGTH(titles));
        for (size_t i = 0; i < status->agents.count; i++)
            add_agent_row(&grid, &status->agents.items[i], status->live);
        grid_print(&grid, out);
    }
    if (!status->live) {
        buffer_putc(&out->text, '\n');
        output_styled(out, STYLE_DIM, "No coordinator is running. This is what %s holds.", data);
        buffer_putc(&out->text, '\n');
    }
}

static int show(const struct options *options, struct error *err)
{
    struct selection selection = ask_selection(options);
    struct status status = {0};
    int rc = ask_status(options, &selection, &status, err);
    struct output out = output_open(NULL);
    if (options->watch && !options->json)
        buffer_puts(&out.text, out.terminal ? CLEAR_SCREEN : "\n");
    if (rc == 0 && options->json)
        status_write_json(&status, &out.text);
    else if (rc == 0)
        print_text(&out, &status, options->data);
    status_clear(&status);
    int written = output_close(&out, rc < 0 ? NULL : err);
    return rc < 0 ? rc : written;
}

/* Waits for the next refresh. False once nobody reads the output any more. */
static bool await_refresh(void)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, WATCH_INTERVAL_MS) <= 0;
}

int command_status(const struct options *options)
{
    struct error err;
    int rc;
    do {
        rc = show(options, &err);
        if (rc < 0)
            log_error(&err);
        /* A watch outlasts a coordinator's restart, but not a mistake in its own flags. */
    } while (options->watch && rc != -EINVAL && rc != -EKEYREJECTED && await_refresh());
    return rc < 0 ? EXIT_FAILED : EXIT_OK;
}
