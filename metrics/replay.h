/*
 * Pairs the boundaries of phases, which may come in any order and with some lost. Each thread has
 * a stack: an enter pushes, and an exit pops if it closes the top's scope and is ignored if not.
 */
#pragma once

#include "metrics/marker.h"

/* Events of a timeline, which still owns them. */
struct event_refs {
    ARRAY(const struct timeline_event *) events;
};

/*
 * Adds the markers of a timeline that has one session and rank and is not finished: its points and
 * closed phases. The enters that are left open go to `open`, to be replayed with later events.
 */
void replay_so_far(const struct timeline *timeline, struct marker_list *list,
                   struct event_refs *open);

/* Adds every marker of a timeline. A phase left open ends with the last event of its rank. */
void replay(const struct timeline *timeline, struct marker_list *list);
