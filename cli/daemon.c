#include "cli/daemon.h"

#include <signal.h>
#include <sys/resource.h>

int daemon_configure_coordinator(struct coordinator_config *config, const struct options *options,
                                 struct error *err)
{
    *config = (struct coordinator_config){
        .data = options->data,
        .listen.port = MESH_PORT,
        .http.port = HTTP_PORT,
        .http_any_port = !options->http,
        .stall_after_ns = options->stall_after_ns,
    };
    int rc = options->listen ? address_parse(&config->listen, options->listen, MESH_PORT, err) : 0;
    if (rc == 0 && options->http)
        rc = address_parse(&config->http, options->http, HTTP_PORT, err);
    return rc;
}

static sigset_t stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

void daemon_prepare(void)
{
    sigset_t signals = stop_signals();
    sigprocmask(SIG_BLOCK, &signals, NULL);

    /* Each agent, library and perf event takes a descriptor, and the usual soft limit is 1,024. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void daemon_await_stop(void)
{
    sigset_t signals = stop_signals();
    int received;
    sigwait(&signals, &received);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}
