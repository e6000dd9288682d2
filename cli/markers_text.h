/* Markers for a person to read. */
#pragma once

#include "cli/output.h"
#include "metrics/marker.h"

#define PHASES_LISTED_MAX 200

/* A line for each marker. With more phases than that, those get a line for each name instead. */
void markers_print(const struct marker_list *list, struct output *out);
