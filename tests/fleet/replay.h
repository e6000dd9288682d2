/* What one simulated host's sampler, publisher and dumper would hand to its uplink. */
#pragma once

#include "tests/collective_logs.h"
#include "tests/fleet/encoded.h"
#include "tests/fleet/recording.h"

#define RANKS_PER_HOST 8

struct replay_config {
    const struct recording *recording;
    const char *job;
    int32_t world_size;
    int32_t odd_rank; /* It alone replays the last recorded rank. -1 for none. */
    uint32_t hz;
    bool busy; /* Scale each rank's CPU time to a whole core, as when it spins on a GPU. */
    uint64_t start_ns;
    size_t encoded;       /* How many windows a host encodes in advance and repeats. 0 for none. */
    struct log_mesh mesh; /* Where each rank's collectives have stopped. Zeroed for nowhere. */
};

struct replayed_rank {
    struct process process;
    const struct recorded_rank *recorded;
    size_t windows; /* So far, counted from a random place in the recording. */
    uint64_t samples;
    struct collective_log *log; /* Or NULL. */
};

struct replayed_window {
    struct encoded_rows encoded; /* If it was encoded in advance. */
    uint64_t samples[RANKS_PER_HOST], rows, series, events;
};

struct replay {
    const struct replay_config *config;
    ARRAY(struct replayed_rank) ranks;
    ARRAY(struct replayed_window) encoded;
    size_t next_encoded;
    uint64_t random, window_start_ns;
    uint64_t rows, series, events; /* So far. */
};

void replay_init(struct replay *replay, const struct replay_config *config, int32_t host);
void replay_encode_in_advance(struct replay *replay);

/* The window that ends now. With `brief` it only tells of the processes, as an agent's first does.
 */
struct batch *replay_batch(struct replay *replay, uint64_t now_ns, bool brief);
struct heartbeat *replay_heartbeat(const struct replay *replay, uint64_t now_ns);

/* It borrows from the recording: `free(dump.processes.items)` releases it. */
struct dump replay_dump(struct replay *replay, const struct dump_request *request);
