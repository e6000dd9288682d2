#include "actors/coordinator/coordinator.h"

#include "base/log.h"
#include "cli/commands.h"

#include <signal.h>
#include <sys/resource.h>

/* Each agent takes a descriptor, and the usual soft limit is 1,024. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int command_coordinator(const struct options *options)
{
    struct coordinator_config config = {
        .data = options->data,
        .listen.port = MESH_PORT,
        .http.port = HTTP_PORT,
        .http_any_port = !options->http,
        .stall_after_ns = options->stall_after_ns,
    };
    struct error err;
    if ((options->listen && address_parse(&config.listen, options->listen, MESH_PORT, &err) < 0) ||
        (options->http && address_parse(&config.http, options->http, HTTP_PORT, &err) < 0)) {
        log_error(&err);
        return EXIT_USAGE;
    }

    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    raise_file_limit();
    struct coordinator *coordinator;
    if (key_load(&config.key, options->key, true, &err) < 0 ||
        coordinator_start(&config, &coordinator, &err) < 0) {
        log_error(&err);
        return EXIT_FAILED;
    }
    struct address bound = coordinator_bound_address(coordinator);
    log_line("coordinator listening on %s, with data in %s and the key in %s",
             address_format(&bound).text, options->data, options->key);
    log_line("HTTP API at %s", coordinator_http_link(coordinator));

    int received;
    sigwait(&endings, &received);
    sigprocmask(SIG_UNBLOCK, &endings, NULL); /* A second signal ends it at once. */
    coordinator_stop(coordinator);
    return EXIT_OK;
}
