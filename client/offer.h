/* Hands the region to the agents that watch this process, so that it outlives the process. */
#pragma once

#include "region.h"

extern const char *const rs_launcher_variables[];

void rs_origin_describe(struct region_origin *origin);

/* Never waits. An agent that misses the offer finds the descriptor in /proc. */
void rs_offer(int fd, const struct region_origin *origin);
