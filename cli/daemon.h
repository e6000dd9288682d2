/* What the commands that run an agent or a coordinator have in common. */
#pragma once

#include "actors/coordinator/coordinator.h"
#include "cli/options.h"

/* Everything but the key. It points into the options. A failure is misuse. */
int daemon_configure_coordinator(struct coordinator_config *config, const struct options *options,
                                 struct error *err);

/* Only the part of that which concerns HTTP. */
int daemon_configure_http(struct coordinator_config *config, const struct options *options,
                          struct error *err);

/* Holds back SIGINT and SIGTERM, and lifts the limit on descriptors. Call it before any thread. */
void daemon_prepare(void);

/* Waits for one of those signals. A second one then ends the process at once. */
void daemon_await_stop(void);
