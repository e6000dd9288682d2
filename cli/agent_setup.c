#include "cli/agent_setup.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

static enum sampler_choice sampler_named(const char *name)
{
    if (!name || !strcmp(name, "auto"))
        return SAMPLER_AUTO;
    return strcmp(name, "bpf") ? SAMPLER_PROC : SAMPLER_BPF;
}

int agent_setup_from(struct agent_setup *setup, const struct options *options, struct error *err)
{
    *setup = (struct agent_setup){
        .sampler = {.choice = sampler_named(options->sampler),
                    .hz = options->hz,
                    .forbid_locals = options->no_locals},
        .scope = {.pids = options->pids.items,
                  .pid_count = options->pids.count,
                  .cgroup = options->cgroup,
                  .all = options->all,
                  .job = options->job},
        .uplink = {.host = setup->host,
                   .spool = setup->spool,
                   .spool_bytes = options->max_spool_bytes},
    };
    struct utsname system;
    uname(&system);
    TEXT_COPY(setup->host, options->host ? options->host : system.nodename);
    if (snprintf(setup->spool, sizeof(setup->spool), options->spool ? "%s" : "%s/spool",
                 options->spool ? options->spool : options->data) >= (int)sizeof(setup->spool))
        return fail(err, -ENAMETOOLONG, "cannot use that folder for a spool");
    if (!options->coordinator || !strcmp(options->coordinator, "auto"))
        return 0;
    return address_parse(&setup->uplink.coordinator, options->coordinator, MESH_PORT, err);
}
