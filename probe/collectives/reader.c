#include "probe/collectives/reader.h"

#include "probe/collectives/endpoint_calls.h"
#include "probe/collectives/steps.h"

#include <errno.h>
#include <string.h>

#define SEARCH_GAP_MAX_NS (10 * SECOND) /* Between looks for PyTorch, or for its groups. */
#define STACKS_EACH_POLL 4
#define ENTRIES_EACH_POLL 16384 /* Of one ring. Older ones count as overwritten. */
#define FAILURES_MAX 4          /* Polls in a row in which a ring made no sense. */

struct followed_ring {
    struct recorder_ring ring;
    uint64_t read_id; /* Entries before this have been taken. */
    unsigned failures;
};

struct new_entry {
    struct known_entry entry;
    uint64_t group_id;
    uint64_t skipped; /* Entries right before it that were not read. */
    bool seen_running;
};

struct collective_reader {
    struct blocking_read job;
    uint64_t process_id;
    struct collective_poll poll;
    struct interpreter interpreter;
    uint64_t since_ns;
    uint64_t started_ns; /* Of the first poll. */

    int found; /* As from recorder_find_roots. */
    uint64_t search_due_ns, searched_code_pages;
    struct recorder_roots roots;
    struct followed_ring rings[RINGS_MAX];
    size_t ring_count;
    struct ring_scratch *scratch;
    ARRAY(struct new_entry) new_entries; /* During a poll. */

    struct collective_history history;
    uint64_t settled; /* So many of the first entries ever added to it are not pending. */
    struct call_sites sites;
    bool saw_client; /* In a stack, which may be before its region is found. */
    struct torch_world world;
    size_t groups_at_world_read;
    struct step_counter steps;
    struct endpoint_calls calls;

    struct collective_progress progress;
    uint64_t finished_ns; /* When an entry was last seen to finish, or the first was issued. */
    bool changed;         /* Since `log` was made. */
    struct collective_log *log;
};

/* No entry before this position in the history is pending. */
static size_t first_unsettled(const struct collective_reader *reader)
{
    size_t count = history_count(&reader->history);
    return count - MIN(count, reader->history.added - reader->settled);
}

static void finish(struct collective_reader *reader, struct known_entry *entry, uint64_t at_ns)
{
    entry->state = COLLECTIVE_FINISHED;
    reader->finished_ns = MAX(reader->finished_ns, at_ns);
    reader->history.groups.items[entry->call->call.group].group.completed_ns =
        reader->poll.wall_ns - (reader->poll.now_ns - at_ns);
    if (entry->counts && entry->duration_ns)
        endpoint_calls_time(&reader->calls, entry->call, entry->duration_ns);
    history_note(&reader->history, entry);
    reader->changed = true;
}

static struct known_call *intern(struct collective_reader *reader, const struct recorder_ring *ring,
                                 const struct ring_entry *entry, enum ring_depth depth)
{
    const struct call_site *site =
        depth < RING_STACK ? NULL
                           : call_sites_find(&reader->sites, reader->poll.thread,
                                             &reader->interpreter, ring->layout, entry->frames);
    struct known_call *call = history_intern(&reader->history, ring->layout, entry, site);
    reader->saw_client |= call && call->instrumented;
    return call;
}

static void update_entry(struct collective_reader *reader, struct known_entry *known,
                         const struct ring_entry *entry, enum ring_depth depth)
{
    struct collective_history *history = &reader->history;
    struct known_call *call =
        depth == RING_STACK ? intern(reader, &reader->rings[known->ring].ring, entry, depth) : NULL;
    if (call) {
        history_release(history, known->call);
        known->call = call;
    }
    history->groups.items[known->call->call.group].group.records_starts |= entry->seen_running;
    reader->changed |= call || entry->state > known->state;
    known->duration_ns = entry->duration_ns;
    if (entry->state == COLLECTIVE_FINISHED && known->state != COLLECTIVE_FINISHED)
        return finish(reader, known, reader->poll.now_ns);
    known->state = MAX(known->state, entry->state);
    history_note(history, known);
}

/* Reads again the entries that are unfinished, or with RING_STACK those that lack their stacks. */
static void read_again(struct collective_reader *reader, uint8_t number, enum ring_depth depth)
{
    const struct recorder_ring *ring = &reader->rings[number].ring;
    size_t total = history_count(&reader->history);
    for (size_t i = depth == RING_STACK ? 0 : first_unsettled(reader); i < total && ring->layout;) {
        struct known_entry *known[RING_READ_MAX];
        uint64_t ids[RING_READ_MAX];
        size_t count = 0;
        for (; i < total && count < RING_READ_MAX; i++) {
            struct known_entry *entry = history_at(&reader->history, i);
            if (entry->ring != number || entry->abandoned ||
                (depth == RING_STACK ? entry->call->has_stack : !known_entry_is_pending(entry)))
                continue;
            entry->abandoned = entry->ring_id < ring_oldest_id(ring);
            if (!entry->abandoned) {
                known[count] = entry;
                ids[count++] = entry->ring_id;
            }
        }
        struct ring_entry entries[RING_READ_MAX];
        if (count)
            ring_read(reader->poll.thread, ring, ids, count, depth, reader->scratch, entries);
        for (size_t j = 0; j < count; j++)
            if (entries[j].valid)
                update_entry(reader, known[j], &entries[j], depth);
    }
}

static bool take_entry(struct collective_reader *reader, uint8_t number,
                       const struct ring_entry *entry, enum ring_depth depth)
{
    struct followed_ring *followed = &reader->rings[number];
    struct known_call *call = entry->valid ? intern(reader, &followed->ring, entry, depth) : NULL;
    if (!call)
        return false;
    const struct collective_poll *poll = &reader->poll;
    bool counts = entry->created_ns >= reader->since_ns;
    /* The job's clock may differ from the agent's, so it only dates what came before the agent. */
    uint64_t age_ns = poll->wall_ns - MIN(poll->wall_ns, entry->created_ns);
    age_ns = MIN(age_ns, followed->read_id ? COLLECTIVE_POLL_NS : poll->now_ns - 1);
    *ARRAY_PUSH(&reader->new_entries) = (struct new_entry){
        {call, 0, entry->id, entry->seq, entry->created_ns, entry->timeout_ms, entry->duration_ns,
         poll->now_ns - age_ns, entry->state, number, entry->has_event, .counts = counts},
        entry->group_id,
        .seen_running = entry->seen_running};
    return true;
}

/* An entry that cannot be read counts as overwritten once a later one can be. */
static void read_new(struct collective_reader *reader, uint8_t number)
{
    struct followed_ring *followed = &reader->rings[number];
    const struct recorder_ring *ring = &followed->ring;
    uint64_t before = followed->read_id, taken = before;
    uint64_t id =
        MAX(MAX(before, ring_oldest_id(ring)), ring->end_id - MIN(ring->end_id, ENTRIES_EACH_POLL));
    bool all_stacks = reader->poll.has_client || reader->saw_client || !before;
    size_t earlier_entries = reader->new_entries.count;
    uint64_t stacks_from = all_stacks ? 0 : ring->end_id - MIN(ring->end_id, STACKS_EACH_POLL);
    while (id < ring->end_id) {
        enum ring_depth depth = id < stacks_from ? RING_CALL : RING_STACK;
        uint64_t ids[RING_READ_MAX];
        size_t count = MIN((depth == RING_CALL ? stacks_from : ring->end_id) - id, RING_READ_MAX);
        for (size_t i = 0; i < count; i++)
            ids[i] = id++;
        struct ring_entry entries[RING_READ_MAX];
        ring_read(reader->poll.thread, ring, ids, count, depth, reader->scratch, entries);
        for (size_t i = 0; i < count; i++) {
            if (!take_entry(reader, number, &entries[i], depth))
                continue;
            reader->new_entries.items[reader->new_entries.count - 1].skipped = ids[i] - taken;
            taken = ids[i] + 1;
        }
    }
    if (!all_stacks && reader->saw_client) { /* Only their stacks tell which it has counted. */
        while (reader->new_entries.count > earlier_entries)
            history_release(&reader->history,
                            reader->new_entries.items[--reader->new_entries.count].entry.call);
        return read_new(reader, number);
    }
    followed->read_id = taken;
    followed->failures = taken < ring->end_id && taken == before ? followed->failures + 1 : 0;
}

static void poll_ring(struct collective_reader *reader, uint8_t number)
{
    struct followed_ring *followed = &reader->rings[number];
    uint64_t epoch = followed->ring.epoch;
    int rc = ring_refresh(reader->poll.thread, &followed->ring);
    if (rc < 0) {
        followed->failures += rc != -ESRCH;
        return;
    }
    if (followed->ring.epoch != epoch || followed->ring.end_id < followed->read_id) {
        followed->read_id = 0;
        for (size_t i = 0; i < history_count(&reader->history); i++)
            history_at(&reader->history, i)->abandoned |=
                history_at(&reader->history, i)->ring == number;
        reader->changed = true;
    }
    if (followed->ring.layout && !reader->scratch)
        reader->scratch = ring_scratch_new();
    if (reader->progress.pending)
        read_again(reader, number, RING_STATE);
    read_new(reader, number);
}

static int compare_new_entries(const void *left, const void *right)
{
    const struct known_entry *a = left, *b = right;
    return a->created_ns != b->created_ns ? COMPARE(a->created_ns, b->created_ns)
                                          : COMPARE(a->ring_id, b->ring_id);
}

static void add_new_entries(struct collective_reader *reader)
{
    struct collective_history *history = &reader->history;
    const struct new_entry *first = reader->new_entries.items;
    if (!reader->new_entries.count)
        return;
    if (first->entry.ring != first[reader->new_entries.count - 1].entry.ring)
        ARRAY_SORT(&reader->new_entries, compare_new_entries);
    ARRAY_EACH (new, &reader->new_entries) {
        history->next_id += new->skipped;
        struct known_entry *entry = history_add(history, &new->entry, new->group_id);
        history->groups.items[entry->call->call.group].group.records_starts |= new->seen_running;
        if (entry->counts) {
            reader->progress.overwritten += new->skipped;
            reader->calls.overwritten += new->skipped;
            endpoint_calls_count(&reader->calls, entry->call);
        }
        step_counter_see(&reader->steps, entry);
        reader->finished_ns = reader->finished_ns ?: entry->issued_ns;
        if (entry->state == COLLECTIVE_FINISHED)
            finish(reader, entry, entry->issued_ns);
    }
    reader->new_entries.count = 0;
    reader->changed = true;
}

/*
 * ProcessGroupNCCL never retires the parts of a coalesced operation. They have no events, and
 * finish with the next entry of their group that has one, or had one until it finished.
 */
static void count_pending(struct collective_reader *reader)
{
    struct collective_history *history = &reader->history;
    struct collective_progress *progress = &reader->progress;
    bool batch_finished[COLLECTIVE_GROUPS_MAX] = {0};
    progress->pending = progress->pending_ms = 0;
    size_t first = first_unsettled(reader), count = history_count(history);
    reader->settled = history->added;
    for (size_t i = count; i-- > first;) {
        struct known_entry *entry = history_at(history, i);
        const struct collective_call *call = &entry->call->call;
        if (*call->op == 'c' && !strcmp(call->op, "coalesced"))
            batch_finished[call->group] = entry->state == COLLECTIVE_FINISHED;
        if (!known_entry_is_pending(entry))
            continue;
        if (!entry->has_event && batch_finished[call->group]) {
            finish(reader, entry, reader->poll.now_ns);
            continue;
        }
        reader->settled = history->added - (count - i);
        progress->pending++;
        progress->pending_ms =
            (uint32_t)MIN((reader->poll.now_ns - entry->issued_ns) / MILLISECOND, UINT32_MAX);
    }
}

/* A job that has destroyed its groups is about to end, and its log should still have them. */
static void read_world(struct collective_reader *reader)
{
    reader->groups_at_world_read = reader->history.groups.count;
    struct torch_world world = {.names = reader->world.names, .ranks = reader->world.ranks};
    ARRAY_EACH (group, &reader->world.groups) {
        struct torch_group *copy = ARRAY_PUSH(&world.groups);
        *copy = *group;
        copy->members = (struct members){0};
        members_copy(&copy->members, &group->members);
    }
    bool was_read = reader->interpreter.runtime &&
                    torch_world_read(reader->poll.thread, &reader->interpreter, &world);
    for (size_t i = first_unsettled(reader); was_read && i < history_count(&reader->history); i++) {
        struct known_entry *entry = history_at(&reader->history, i);
        if (!known_entry_is_pending(entry))
            continue;
        const char *name = reader->history.groups.items[entry->call->call.group].group.name;
        entry->abandoned =
            torch_world_find(&reader->world, name) && !torch_world_find(&world, name);
        reader->changed |= entry->abandoned;
    }
    if (world.groups.count || !reader->world.groups.count) {
        struct torch_world old = reader->world;
        reader->changed |= old.groups.count != world.groups.count;
        reader->world = world;
        world = old;
    }
    torch_world_clear(&world);
}

static enum recorder_state find_state(const struct collective_reader *reader)
{
    enum recorder_state state = RECORDER_NONE;
    for (size_t i = 0; i < reader->ring_count; i++) {
        const struct followed_ring *followed = &reader->rings[i];
        if (followed->failures >= FAILURES_MAX)
            return RECORDER_UNREADABLE;
        if (followed->failures && !followed->read_id)
            return reader->progress.state == RECORDER_ON && reader->history.added ? RECORDER_ON
                                                                                  : RECORDER_NONE;
        if (followed->ring.enabled)
            state = RECORDER_ON;
        else if (state == RECORDER_NONE)
            state = reader->roots.nccl_only ? RECORDER_OFF_NCCL : RECORDER_OFF;
    }
    return state;
}

static void follow_rings(struct collective_reader *reader)
{
    uint64_t addresses[RINGS_MAX];
    size_t count = recorder_list_rings(reader->poll.thread, &reader->roots, addresses);
    for (size_t i = 0; i < count; i++) {
        size_t known = 0;
        while (known < reader->ring_count && reader->rings[known].ring.address != addresses[i])
            known++;
        if (known == reader->ring_count && known < RINGS_MAX)
            reader->rings[reader->ring_count++].ring.address = addresses[i];
    }
    for (size_t number = 0; number < reader->ring_count; number++)
        poll_ring(reader, number);
    add_new_entries(reader);
}

static uint32_t ms_since(const struct collective_reader *reader, uint64_t then_ns)
{
    return (uint32_t)MIN((reader->poll.now_ns - then_ns) / MILLISECOND, UINT32_MAX);
}

static void update_progress(struct collective_reader *reader)
{
    struct collective_history *history = &reader->history;
    struct collective_progress *progress = &reader->progress;
    size_t count = history_count(history);
    count_pending(reader);
    progress->entered = history->next_id;
    progress->quiet_ms = ms_since(reader, reader->finished_ns ?: reader->started_ns);
    progress->issued_ms =
        ms_since(reader, count ? history_at(history, count - 1)->issued_ns : reader->started_ns);
}

/* Returns whether there may be rings to read. */
static bool search(struct collective_reader *reader)
{
    uint64_t now_ns = reader->poll.now_ns;
    /* No failure is final, since PyTorch's libraries may have been only half loaded. */
    bool same_code =
        reader->poll.code_pages && reader->poll.code_pages == reader->searched_code_pages;
    if (reader->found < 0 && !(reader->found == -ENOENT && same_code))
        reader->found = recorder_find_roots(reader->poll.thread, &reader->roots);
    reader->searched_code_pages = reader->poll.code_pages;
    if (reader->found == -ENOTSUP) {
        read_world(reader);
        if (reader->world.groups.count)
            reader->progress.state = RECORDER_UNREADABLE;
    }
    if (reader->found < 0)
        reader->search_due_ns = now_ns + MIN((now_ns - reader->started_ns) / 8, SEARCH_GAP_MAX_NS);
    return reader->found == 0;
}

static void run(struct blocking_read *job)
{
    struct collective_reader *reader = (struct collective_reader *)job;
    struct collective_progress *progress = &reader->progress;
    if (!search(reader))
        return;
    follow_rings(reader);
    progress->state = find_state(reader);
    if (progress->state != RECORDER_ON) {
        collective_log_assign(&reader->log, NULL);
        return;
    }
    update_progress(reader);
    bool stopped = MAX(progress->quiet_ms, progress->pending_ms) >= COLLECTIVE_LOG_AFTER_MS;
    bool seeks_steps =
        step_counter_wants_search(&reader->steps, &reader->history, reader->poll.now_ns);
    if (stopped || reader->poll.wants_stacks ||
        reader->history.groups.count != reader->groups_at_world_read)
        read_world(reader);
    if (seeks_steps || reader->poll.wants_stacks ||
        (stopped && (reader->changed || !reader->log))) {
        for (size_t number = 0; number < reader->ring_count; number++)
            read_again(reader, number, RING_STACK);
        update_progress(reader);
    }
    if (seeks_steps)
        step_counter_search(&reader->steps, &reader->history, reader->poll.now_ns);
    if (!stopped || reader->changed)
        collective_log_assign(&reader->log, NULL);
    if (stopped && !reader->log) {
        reader->log = history_log(&reader->history, &reader->world, COLLECTIVE_RECENT);
        reader->log->process_id = reader->process_id;
        reader->changed = false;
    }
}

static void discard(struct blocking_read *job)
{
    collective_reader_free((struct collective_reader *)job);
}

struct collective_reader *collective_reader_new(pid_t pid, uint64_t process_id, uint64_t since_ns,
                                                const struct recorder_roots *roots)
{
    struct collective_reader *reader = NEW(struct collective_reader);
    reader->job = (struct blocking_read){pid, run, discard};
    reader->process_id = process_id;
    reader->since_ns = since_ns;
    reader->found = roots ? 0 : -ENOENT;
    if (roots)
        reader->roots = *roots;
    return reader;
}

void collective_reader_free(struct collective_reader *reader)
{
    if (!reader)
        return;
    ring_scratch_free(reader->scratch);
    free(reader->new_entries.items);
    history_clear(&reader->history);
    call_sites_clear(&reader->sites);
    torch_world_clear(&reader->world);
    endpoint_calls_clear(&reader->calls);
    collective_log_release(reader->log);
    free(reader);
}

struct blocking_read *collective_reader_prepare(struct collective_reader *reader,
                                                const struct collective_poll *poll)
{
    reader->started_ns = reader->started_ns ?: poll->now_ns;
    if (poll->now_ns < reader->search_due_ns)
        return NULL;
    reader->poll = *poll;
    reader->interpreter = *poll->interpreter;
    reader->poll.interpreter = NULL; /* The job may outlive the caller's. */
    return &reader->job;
}

struct collective_progress collective_reader_progress(const struct collective_reader *reader)
{
    return reader ? reader->progress : (struct collective_progress){0};
}

void collective_reader_step(const struct collective_reader *reader, struct position *position)
{
    if (!reader || !reader->steps.known)
        return;
    position->has_step = true;
    position->step = reader->steps.steps;
    position->step_collectives = reader->steps.period;
}

struct collective_log *collective_reader_stopped_log(const struct collective_reader *reader)
{
    return reader ? reader->log : NULL;
}

struct collective_log *collective_reader_log(const struct collective_reader *reader, size_t recent)
{
    if (!reader || (reader->progress.state != RECORDER_ON && !reader->history.added))
        return NULL;
    struct collective_log *log = history_log(&reader->history, &reader->world, recent);
    log->process_id = reader->process_id;
    log->read_ns = reader->poll.wall_ns;
    return log;
}

bool collective_reader_report(struct collective_reader *reader, struct batch *batch)
{
    return reader &&
           endpoint_calls_report(&reader->calls, &reader->history, reader->process_id, batch);
}
