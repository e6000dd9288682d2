/* Markers on a job's timeline, by Stormlog's rules: a point for an event, a span for a phase. */
#pragma once

#include "metrics/markers/timeline.h"
#include "metrics/selection.h"

/* How many markers an answer from the store has: at most by default, and at most with a limit. */
#define MARKERS_DEFAULT 100000
#define MARKERS_MAX 500000
#define MARKER_KINDS "lifecycle, collector, alert, oom or phase"
#define MARKER_LIMITS "a whole number from 1 to 500000"

/* These numbers are stored. */
enum marker_type {
    MARKER_START = 0,
    MARKER_STOP = 1,
    MARKER_DEGRADED = 2,
    MARKER_RECOVERED = 3,
    MARKER_WARNING = 4,
    MARKER_CRITICAL = 5,
    MARKER_ERROR = 6,
    MARKER_OOM = 7,
    MARKER_PHASE = 8,
    MARKER_TYPES,
};

/* What all markers of a type have in common. */
struct marker_traits {
    const char *event_type, *kind, *severity, *source, *default_label;
};

extern const struct marker_traits marker_traits[MARKER_TYPES];

struct marker {
    enum marker_type type;
    struct rank_identity identity;
    int64_t start_ns, end_ns; /* The same for a point. */
    char *label;
    char *metadata;           /* Of a point: a valid JSON object, or NULL for an empty one. */
    struct phase_scope scope; /* Of a phase. */
    uint32_t position;        /* In the stored row that it was read from, until it is sorted. */
    bool synthetic_end;       /* The phase was still open when its rank was last heard from. */
};

/* It starts zeroed, and owns its texts. */
struct marker_list {
    ARRAY(struct marker) markers;
    uint64_t dropped_events; /* Recorded by a rank, and lost before they reached its agent. */
    /* If the limit left markers out, none of them ended later than this. Otherwise 0. */
    int64_t truncated_until_ns;
};

struct marker_request {
    struct selection selection;
    unsigned hidden; /* A BIT for each marker_type that is not wanted. */
    size_t limit;    /* 0 for the default. */
};

/* When there are too many markers, they are kept in this order, the latest of each first. */
enum marker_priority {
    PRIORITY_CRITICAL,
    PRIORITY_POINT,
    PRIORITY_LIFECYCLE,
    PRIORITY_OPEN_PHASE,
    PRIORITY_PHASE,
};

enum marker_priority marker_priority_of(const struct marker *marker);

/* Hides every kind that a list such as "alert,oom" lacks. Returns false for an unknown kind. */
bool marker_kinds_parse(const char *text, unsigned *hidden);
bool marker_limit_parse(const char *text, size_t *limit);

/* The type of the point marker that the event makes, or MARKER_TYPES if it makes none. */
enum marker_type marker_type_of(const struct timeline_event *event);

/* Adds the event's point marker, if it has one. */
void markers_add_point(struct marker_list *list, const struct timeline_event *event);

/* Adds the span from a phase's enter to `end_ns`. */
struct marker *markers_add_phase(struct marker_list *list, const struct timeline_event *enter,
                                 int64_t end_ns);

/*
 * Keeps only the markers of a type that is not hidden, that overlap the selected time, and that
 * have a selected rank or no rank.
 */
void markers_select(struct marker_list *list, const struct marker_request *request);

/* Keeps the `limit` markers of the highest priority, and sets `truncated_until_ns` if any go. */
void markers_truncate(struct marker_list *list, size_t limit);

/* Sorts by start, end, rank, kind and label. Equal markers keep their order. */
void markers_sort(struct marker_list *list);

/* Frees what the list holds, and leaves it zeroed. */
void marker_list_clear(struct marker_list *list);

/* A copy without the white space, as Python defines it, at either end. NULL gives "". */
char *label_trim(const char *text);

/* Appends the names in a path of phases, joined by " / ". */
void phase_path_append(struct buffer *out, const char *path);
