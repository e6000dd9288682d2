#include "probe/sampler/collective_polls.h"

uint64_t collective_polls_run(struct collective_polls *polls, struct watchlist *list,
                              bool wants_stacks)
{
    uint64_t now_ns = clock_monotonic_ns(), wall_ns = clock_wall_ns();
    /* A launcher soon ends the peers of a rank that has died, and their entries may show why. */
    if (!wants_stacks && !list->rank_ended && now_ns + COLLECTIVE_POLL_NS / 4 < polls->due_ns)
        return polls->due_ns - now_ns;
    list->rank_ended = false;
    polls->due_ns = now_ns + COLLECTIVE_POLL_NS;
    size_t count = 0, room = list->living.count;
    CLEANUP_FREE struct watched **ranks = xcalloc(room, sizeof(struct watched *));
    CLEANUP_FREE struct blocking_read **jobs = xcalloc(room, sizeof(struct blocking_read *));
    INDEX_EACH (slot, &list->living) {
        struct watched *watched = slot->pointer;
        const struct process *process = &watched->process;
        if (process->role != ROLE_RANK || !watched->target->interpreter.runtime ||
            blocking_reader_is_blocked(list->blocking_reader, process->pid))
            continue;
        if (!watched->collectives)
            watched->collectives =
                collective_reader_new(process->pid, process->id,
                                      MAX(polls->since_ns, watched->collectives_lost_ns), NULL);
        struct collective_poll poll = {watched->target->reader,
                                       &watched->target->interpreter,
                                       watched->client != NULL,
                                       wants_stacks,
                                       now_ns,
                                       wall_ns,
                                       watched->target->code_pages};
        ranks[count] = watched;
        jobs[count] = collective_reader_prepare(watched->collectives, &poll);
        count += jobs[count] != NULL;
    }
    if (count)
        blocking_reader_run_all(list->blocking_reader, jobs, count);
    for (size_t i = 0; i < count; i++) {
        if (!jobs[i]) {
            ranks[i]->collectives = NULL;
            ranks[i]->collectives_lost_ns = wall_ns;
        }
    }
    return count ? COLLECTIVE_POLL_NS : SECOND;
}

struct dump *collective_polls_dump(struct collective_polls *polls, struct watchlist *list,
                                   const struct dump_request *request)
{
    collective_polls_run(polls, list, true);
    struct dump *dump = NEW(struct dump);
    INDEX_EACH (slot, &list->living) {
        const struct watched *watched = slot->pointer;
        bool wanted = !request->rank_slots.count;
        ARRAY_EACH (rank_slot, &request->rank_slots)
            wanted |= *rank_slot == watched->process.rank_slot;
        if (wanted && watched->process.role == ROLE_RANK)
            *ARRAY_PUSH(&dump->processes) = (struct process_dump){
                watched->process, .collective_log = collective_reader_log(watched->collectives,
                                                                          request->collectives)};
    }
    return dump;
}
