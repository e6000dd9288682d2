#include "metrics/markers/marker.h"

#include "base/text.h"

#include <string.h>

#define POINT "telemetry_event"

const struct marker_traits marker_traits[MARKER_TYPES] = {
    [MARKER_START] = {"start", "lifecycle", "info", POINT, "Tracking started"},
    [MARKER_STOP] = {"stop", "lifecycle", "info", POINT, "Tracking stopped"},
    [MARKER_DEGRADED] = {"collector_degraded", "collector", "warning", POINT, "Collector degraded"},
    [MARKER_RECOVERED] = {"collector_recovered", "collector", "info", POINT, "Collector recovered"},
    [MARKER_WARNING] = {"warning", "alert", "warning", POINT, "Warning"},
    [MARKER_CRITICAL] = {"critical", "alert", "critical", POINT, "Critical alert"},
    [MARKER_ERROR] = {"error", "alert", "critical", POINT, "Error"},
    [MARKER_OOM] = {"error", "oom", "critical", POINT, "OOM detected"},
    [MARKER_PHASE] = {"phase", "phase", "info", "phase_replay", "Phase"},
};

static bool is_space(uint32_t c)
{
    return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ') || c == 0x85 || c == 0xa0 ||
           c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
           c == 0x202f || c == 0x205f || c == 0x3000;
}

char *label_trim(const char *text)
{
    size_t size = text ? strlen(text) : 0, start = 0, end = 0;
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t character;
        length = text_decode(text + at, size - at, &character);
        if (is_space(character))
            continue;
        start = end ? start : at;
        end = at + length;
    }
    return end ? xasprintf("%.*s", (int)(end - start), text + start) : xstrdup("");
}

enum marker_priority marker_priority_of(const struct marker *marker)
{
    if (marker->type == MARKER_PHASE)
        return marker->synthetic_end ? PRIORITY_OPEN_PHASE : PRIORITY_PHASE;
    if (marker->type == MARKER_START || marker->type == MARKER_STOP)
        return PRIORITY_LIFECYCLE;
    return strcmp(marker_traits[marker->type].severity, "critical") ? PRIORITY_POINT
                                                                    : PRIORITY_CRITICAL;
}

bool marker_kinds_parse(const char *text, unsigned *hidden)
{
    char *copy = xstrdup(text), *rest = copy;
    unsigned shown = 0;
    bool valid = true;
    for (const char *word; valid && (word = strtok_r(rest, ", ", &rest));) {
        unsigned types = 0;
        for (unsigned type = 0; type < MARKER_TYPES; type++)
            types |= strcmp(marker_traits[type].kind, word) ? 0 : BIT(type);
        valid = types;
        shown |= types;
    }
    free(copy);
    *hidden |= (BIT(MARKER_TYPES) - 1) & ~shown;
    return valid && shown;
}

bool marker_limit_parse(const char *text, size_t *limit)
{
    int64_t number;
    bool valid = text_to_integer(text, 1, MARKERS_MAX, &number);
    *limit = valid ? (size_t)number : 0;
    return valid;
}

enum marker_type marker_type_of(const struct timeline_event *event)
{
    char *name = label_trim(event->type);
    enum marker_type type = 0;
    while (type <= MARKER_ERROR && strcmp(marker_traits[type].event_type, name) != 0)
        type++;
    free(name);
    if (type > MARKER_ERROR)
        return MARKER_TYPES;
    return type == MARKER_ERROR && event->oom_reason ? MARKER_OOM : type;
}

static char *point_label(const struct timeline_event *event, enum marker_type type)
{
    char *context = label_trim(event->context);
    if (*context)
        return context;
    CLEANUP_FREE char *reason = label_trim(type == MARKER_OOM ? event->oom_reason : NULL);
    char *label =
        xasprintf("%s%s%s", marker_traits[type].default_label, *reason ? ": " : "", reason);
    free(context);
    return label;
}

void markers_add_point(struct marker_list *list, const struct timeline_event *event)
{
    enum marker_type type = marker_type_of(event);
    if (type != MARKER_TYPES)
        *ARRAY_PUSH(&list->markers) = (struct marker){
            .type = type,
            .identity = identity_copy(&event->identity),
            .start_ns = event->timestamp_ns,
            .end_ns = event->timestamp_ns,
            .label = point_label(event, type),
            .metadata = event->metadata ? xstrdup(event->metadata) : NULL,
        };
}

void phase_path_append(struct buffer *out, const char *path)
{
    for (const char *end; (end = strchr(path, PATH_SEPARATOR)); path = end + 1) {
        buffer_append(out, path, (size_t)(end - path));
        buffer_puts(out, " / ");
    }
    buffer_puts(out, path);
}

struct marker *markers_add_phase(struct marker_list *list, const struct timeline_event *enter,
                                 int64_t end_ns)
{
    struct buffer label = {0};
    buffer_reserve(&label, 2 * strlen(enter->scope.path) + 16);
    buffer_puts(&label, marker_traits[MARKER_PHASE].default_label);
    buffer_puts(&label, ": ");
    phase_path_append(&label, enter->scope.path);
    struct marker *marker = ARRAY_PUSH(&list->markers);
    *marker = (struct marker){.type = MARKER_PHASE,
                              .identity = identity_copy(&enter->identity),
                              .start_ns = enter->timestamp_ns,
                              .end_ns = MAX(end_ns, enter->timestamp_ns),
                              .label = buffer_take(&label),
                              .scope = phase_scope_copy(&enter->scope)};
    return marker;
}

static void marker_free_texts(struct marker *marker)
{
    free(marker->identity.session_id);
    free(marker->label);
    free(marker->metadata);
    phase_scope_clear(&marker->scope);
}

static bool marker_is_wanted(const struct marker *marker, const struct marker_request *request)
{
    const struct selection *selection = &request->selection;
    return !(request->hidden & BIT(marker->type)) &&
           (marker->identity.rank < 0 || selection_has_rank(selection, marker->identity.rank)) &&
           (uint64_t)marker->end_ns >= selection->since_ns &&
           (!selection->until_ns || (uint64_t)marker->start_ns <= selection->until_ns);
}

void markers_select(struct marker_list *list, const struct marker_request *request)
{
    size_t kept = 0;
    ARRAY_EACH (marker, &list->markers) {
        if (marker_is_wanted(marker, request))
            list->markers.items[kept++] = *marker;
        else
            marker_free_texts(marker);
    }
    list->markers.count = kept;
}

static int compare_markers(const void *left, const void *right)
{
    const struct marker *a = left, *b = right;
    int order = COMPARE(a->start_ns, b->start_ns);
    order = order ? order : COMPARE(a->end_ns, b->end_ns);
    order = order ? order : COMPARE(a->identity.rank, b->identity.rank);
    order = order ? order : strcmp(marker_traits[a->type].kind, marker_traits[b->type].kind);
    order = order ? order : strcmp(a->label, b->label);
    return order ? order : COMPARE(a->position, b->position);
}

static int compare_priority(const void *left, const void *right)
{
    const struct marker *a = left, *b = right;
    int order = COMPARE(marker_priority_of(a), marker_priority_of(b));
    order = order ? order : COMPARE(b->end_ns, a->end_ns);
    return order ? order : COMPARE(a->position, b->position);
}

/* qsort is not stable, so the markers' present order breaks ties. */
static void reorder(struct marker_list *list, int (*compare)(const void *, const void *))
{
    for (size_t i = 0; i < list->markers.count; i++)
        list->markers.items[i].position = (uint32_t)i;
    ARRAY_SORT(&list->markers, compare);
}

void markers_sort(struct marker_list *list)
{
    reorder(list, compare_markers);
}

void markers_truncate(struct marker_list *list, size_t limit)
{
    if (list->markers.count <= limit)
        return;
    reorder(list, compare_priority);
    while (list->markers.count > limit) {
        struct marker *last = &list->markers.items[--list->markers.count];
        list->truncated_until_ns = MAX(list->truncated_until_ns, MAX(last->end_ns, 1));
        marker_free_texts(last);
    }
}

void marker_list_clear(struct marker_list *list)
{
    ARRAY_EACH (marker, &list->markers)
        marker_free_texts(marker);
    free(list->markers.items);
    *list = (struct marker_list){0};
}
