/* The fleet simulator. __init__.py drives it, and docs/scale.md describes it. */
#include "base/log.h"
#include "base/text.h"
#include "tests/fleet/hosts.h"
#include "tests/fleet/recorder.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

static const char usage[] =
    "usage: fleet record FILE ADDRESS [windows=8]\n"
    "       fleet describe FILE\n"
    "       fleet replay FILE ADDRESS ranks=N [first-host=0] [hosts=ALL] [job=fleet] [hz=99]\n"
    "                    [odd-rank=-1] [busy=0] [rare-stacks=0] [columns=0] [skips=0]\n"
    "                    [encoded=0]\n";

static char **settings;

static const char *text_setting(const char *name, const char *fallback)
{
    for (char **at = settings; *at; at++)
        if (text_starts_with(*at, name) && (*at)[strlen(name)] == '=')
            return *at + strlen(name) + 1;
    return fallback;
}

static int32_t setting(const char *name, int32_t fallback, int32_t min)
{
    const char *text = text_setting(name, NULL);
    int64_t value = fallback;
    if (text ? !text_to_integer(text, min, RANK_MAX, &value) : value < min) {
        fprintf(stderr, "fleet: %s needs a number from %d\n%s", name, min, usage);
        exit(2);
    }
    return (int32_t)value;
}

static int replay(struct recording *recording, struct hosts_config *config, struct error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    recording_add_variants(recording, (size_t)setting("rare-stacks", 0, 0));
    config->replay = (struct replay_config){
        .recording = recording,
        .job = text_setting("job", "fleet"),
        .world_size = setting("ranks", 0, 1),
        .odd_rank = setting("odd-rank", -1, -1),
        .hz = (uint32_t)setting("hz", 99, 1),
        .busy = setting("busy", 0, 0),
        .encoded = (size_t)setting("encoded", 0, 0),
        .start_ns = clock_wall_ns(),
    };
    /* The mesh has a host's ranks in one dimension, and `columns` in the second. */
    int32_t columns = setting("columns", 0, 0), world_size = config->replay.world_size;
    if (columns && (world_size % (RANKS_PER_HOST * columns) || config->replay.odd_rank < 0))
        return -EINVAL;
    if (columns)
        config->replay.mesh =
            (struct log_mesh){{RANKS_PER_HOST, columns, world_size / RANKS_PER_HOST / columns},
                              config->replay.odd_rank,
                              setting("skips", 0, 0)};
    config->first = setting("first-host", 0, 0);
    int32_t hosts = (config->replay.world_size + RANKS_PER_HOST - 1) / RANKS_PER_HOST;
    config->count = setting("hosts", hosts - config->first, 1);
    return hosts_run(config, err);
}

static int run(int argc, char **argv, struct error *err)
{
    static struct recording recording;
    static struct hosts_config config;
    bool records = argc >= 4 && !strcmp(argv[1], "record");
    bool replays = argc >= 4 && !strcmp(argv[1], "replay");
    if (!records && !replays && (argc != 3 || strcmp(argv[1], "describe") != 0))
        return -EINVAL;
    int rc = records ? 0 : recording_load(&recording, argv[2], err);
    if (rc < 0)
        return rc;
    if (!records && !replays) {
        printf("{\"samples\": %zu, \"stacks\": %zu, \"singles\": %zu, \"frames\": %zu}\n",
               recording.samples, recording.sampled_stacks, recording.singles,
               recording.stacks.frames.count);
        return 0;
    }
    settings = argv + 4;
    if ((rc = address_parse(&config.coordinator, argv[3], MESH_PORT, err)) < 0 ||
        (rc = key_load(&config.key, NULL, true, err)) < 0)
        return rc;
    return records ? record(config.coordinator, &config.key, argv[2],
                            (size_t)setting("windows", 8, 1), err)
                   : replay(&recording, &config, err);
}

int main(int argc, char **argv)
{
    struct error err = {0};
    if (run(argc, argv, &err) == 0)
        return 0;
    if (*err.message)
        log_error(&err);
    else
        fputs(usage, stderr);
    return 1;
}
