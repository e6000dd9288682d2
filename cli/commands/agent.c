/* `rankscope agent`: samples this host's ranks until it is told to stop. */
#include "base/clock.h"
#include "base/log.h"
#include "cli/agent_setup.h"
#include "cli/commands/commands.h"
#include "cli/daemon.h"

#include <malloc.h>

#define DRAIN_NS (5 * SECOND)

static int listen_for_otlp(struct address *address, struct otlp_listener *listener,
                           struct error *err)
{
    *listener = (struct otlp_listener){address_listen(address, false, err), clock_wall_ns()};
    if (listener->fd < 0)
        error_advise(err, "Choose another address for OTLP with --otlp-listen.");
    return MIN(listener->fd, 0);
}

static int run(struct options *options, struct error *err)
{
    struct agent_setup setup;
    struct address otlp_address;
    if (agent_setup_from(&setup, options, err) < 0 ||
        address_parse(&otlp_address, options->otlp_listen ?: "127.0.0.1", OTLP_HTTP_PORT, err) < 0)
        return usage_error(err);

    /* Its threads mostly take turns, so they can reuse each other's memory. */
    mallopt(M_ARENA_MAX, 1);
    daemon_prepare();
    struct agent *agent;
    int rc = key_load(&setup.uplink.key, options->key, true, err);
    struct otlp_listener listener = {.fd = -1};
    if (rc == 0 && options->receive_otlp)
        rc = listen_for_otlp(&otlp_address, &listener, err);
    if (rc < 0 || (rc = agent_start(&agent, &setup.sampler, &setup.scope, &setup.uplink, err)) < 0)
        return rc;
    if (options->receive_otlp && (rc = agent_receive_otlp(agent, listener, err)) < 0) {
        agent_stop(agent, 0);
        return rc;
    }
    if (options->receive_otlp)
        log_line("OTLP metrics are taken at http://%s", address_format(&otlp_address).text);
    log_line("agent %s is sampling for %s", setup.host,
             address_format(&setup.uplink.coordinator).text);
    daemon_await_stop();
    return agent_stop(agent, DRAIN_NS) ? EXIT_OK : EXIT_FAILED;
}

const struct command command_agent = {
    "agent", "Sample this host's ranks for a coordinator", "agent --coordinator head-node --all",
    "--coordinator ADDR (--pid PID... | --cgroup PATH | --all)", .run = run};
