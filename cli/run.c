/* `rankscope run`: an agent, and unless one exists a coordinator, for as long as a command runs. */
#include "base/log.h"
#include "base/text.h"
#include "cli/agent_setup.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/supervisor.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define DRAIN_NS (OBSERVER_STOP_NS - SECOND) /* The rest is for closing the store. */

struct run {
    const struct options *options;
    struct agent_setup setup;
    struct coordinator_config hosting;
    pid_t command;
    struct coordinator *coordinator;
    struct agent *agent;
};

/* Anyone may be able to read a batch job's log, so the token is shown only on a terminal. */
static void announce_http(const struct run *run)
{
    const char *link = coordinator_http_link(run->coordinator);
    if (isatty(STDERR_FILENO))
        log_line("HTTP API at %s", link);
    else
        log_line("HTTP API at %.*s, with the token in %s/token", (int)strcspn(link, "?"), link,
                 run->hosting.data);
}

static int host_or_join_coordinator(struct run *run, struct error *err)
{
    struct address *address = &run->setup.uplink.coordinator;
    run->hosting.key = run->setup.uplink.key;
    int rc = coordinator_start(&run->hosting, &run->coordinator, err);
    if (rc == 0) {
        *address = coordinator_address(run->coordinator);
        announce_http(run);
    } else if (rc == -EBUSY && coordinator_find(run->hosting.data, address)) {
        log_line("joining the coordinator of %s at %s", run->hosting.data,
                 address_format(address).text);
        rc = 0;
    }
    return rc;
}

static enum observer_start start_telemetry(void *context, pid_t command)
{
    struct run *run = context;
    struct agent_setup *setup = &run->setup;
    run->command = command;
    setup->scope.pids = &run->command;
    setup->scope.pid_count = 1;
    setup->scope.command = run->options->operands;

    daemon_prepare();
    struct error err;
    int rc = key_load(&setup->uplink.key, run->options->key, true, &err);
    if (rc == 0 && !run->options->coordinator)
        rc = host_or_join_coordinator(run, &err);
    if (rc == 0)
        rc = agent_start(&run->agent, &setup->sampler, &setup->scope, &setup->uplink, &err);
    if (rc == 0)
        return OBSERVER_WATCHING;

    coordinator_stop(run->coordinator);
    struct error refusal;
    if (setup->sampler.choice != SAMPLER_AUTO &&
        agent_check_sampler(setup->sampler.choice, &refusal) < 0) {
        log_error(&refusal);
        return OBSERVER_VETOED;
    }
    log_error(&err);
    log_line("the job runs without telemetry");
    return OBSERVER_FAILED;
}

static void stop_telemetry(void *context)
{
    struct run *run = context;
    bool delivered = agent_stop(run->agent, DRAIN_NS);
    coordinator_stop(run->coordinator);
    if (delivered && run->coordinator)
        log_line("the profile is in %s; `rankscope profile` shows it", run->hosting.data);
}

int command_run(const struct options *options)
{
    struct run run = {.options = options};
    struct error err;
    if (agent_setup_from(&run.setup, options, &err) < 0 ||
        daemon_configure_coordinator(&run.hosting, options, &err) < 0) {
        log_error(&err);
        return EXIT_USAGE;
    }
    if (!options->listen) {
        TEXT_COPY(run.hosting.listen.host, "127.0.0.1");
        run.hosting.listen_any_port = true;
    }
    return supervise(options->operands, &(struct observer){start_telemetry, stop_telemetry, &run});
}
