#include "actors/agent/outbox.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define BLOCK_BYTES (4 * KIB)
#define PAUSE_NS SECOND
#define READ_TRIES 30 /* Then a file that cannot be read stops holding up those behind it. */

/* Called with -1 before a parcel changes or leaves, and with 1 after it has changed or come. */
static void tally(struct outbox *outbox, const struct parcel *parcel, int sign)
{
    struct outbox_totals *totals = &outbox->totals;
    size_t one = (size_t)sign;
    totals->count += one;
    if (parcel->key.number && !parcel->file_bytes)
        totals->unsaved += one;
    if (parcel->gap.reason) {
        totals->gaps += one;
    } else if (parcel->file_bytes) {
        totals->files += one;
        totals->file_bytes += one * parcel->file_bytes;
    } else {
        totals->memory_bytes += one * parcel_weight(parcel);
    }
}

static size_t in_blocks(size_t bytes)
{
    return (bytes / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

static void insert(struct outbox *outbox, struct parcel *before, struct parcel *parcel)
{
    struct parcel **link = before ? &before->next : &outbox->first;
    parcel->next = *link;
    *link = parcel;
    if (!parcel->next)
        outbox->last = parcel;
    tally(outbox, parcel, 1);
}

/* What the spool holds of it, or is about to, is out of date. */
static void disown_file(struct outbox *outbox, struct parcel *parcel)
{
    if (parcel->file_bytes || outbox->subject == parcel || !parcel->key.number)
        *ARRAY_PUSH(&outbox->litter) = parcel->key;
    if (outbox->subject == parcel)
        outbox->subject = NULL;
    parcel->file_bytes = 0;
}

static struct parcel *predecessor(const struct outbox *outbox, const struct parcel *parcel)
{
    struct parcel *before = NULL;
    for (struct parcel *at = outbox->first; at != parcel; at = at->next)
        before = at;
    return before;
}

static void discard(struct outbox *outbox, struct parcel *parcel)
{
    struct parcel *before = predecessor(outbox, parcel);
    *(before ? &before->next : &outbox->first) = parcel->next;
    if (outbox->last == parcel)
        outbox->last = before;
    tally(outbox, parcel, -1);
    disown_file(outbox, parcel);
    parcel_free(parcel);
}

static void abandon(struct outbox *outbox, struct parcel *parcel, enum gap_reason reason)
{
    struct parcel *before = predecessor(outbox, parcel);
    outbox->dropped += parcel->key.id == outbox->id;
    tally(outbox, parcel, -1);
    disown_file(outbox, parcel);
    parcel_abandon(parcel, reason);
    bool absorbed = before && parcel_absorb(parcel, before);
    tally(outbox, parcel, 1);
    if (absorbed)
        discard(outbox, before);
}

/* The oldest batch in that place. Neither the one being sent nor the newest is ever dropped. */
static struct parcel *find_victim(const struct outbox *outbox, bool in_spool)
{
    for (struct parcel *at = outbox->first; at && at != outbox->last; at = at->next)
        if (!at->gap.reason && (at->file_bytes != 0) == in_spool &&
            !(at == outbox->first && at->exposed && at->body.size))
            return at;
    return NULL;
}

static bool spool_is_full(const struct outbox *outbox)
{
    return outbox->totals.file_bytes > outbox->spool_max || outbox->totals.files > SPOOL_FILES_MAX;
}

static void forget_a_gap(struct outbox *outbox)
{
    struct parcel *at = outbox->first ? outbox->first->next : NULL;
    while (at && (!at->gap.reason || !at->key.number))
        at = at->next;
    if (at)
        discard(outbox, at);
}

void outbox_add(struct outbox *outbox, struct batch *batch, uint64_t now_ns)
{
    struct parcel *parcel =
        parcel_new((struct spool_key){outbox->id, outbox->epoch, ++outbox->last_number}, batch);
    parcel->added_ns = now_ns;
    /* One that meets an empty outbox is normally gone at once, so it keeps its stacks as they are.
     */
    if (outbox->first)
        parcel_compress(parcel);
    insert(outbox, outbox->last, parcel);
    while (outbox->totals.memory_bytes > outbox->memory_max &&
           (parcel = find_victim(outbox, false)))
        abandon(outbox, parcel, GAP_OVERFLOW);
    if (outbox->totals.gaps > OUTBOX_GAPS_MAX)
        forget_a_gap(outbox);
}

static bool is_bookend(const struct parcel *parcel)
{
    return !parcel->key.number && !parcel->gap.reason;
}

/* An adopted run that ended in order has nothing to say at its end, and is let go. */
static void pass_bookends(struct outbox *outbox)
{
    while (outbox->first && is_bookend(outbox->first))
        discard(outbox, outbox->first);
}

const struct parcel *outbox_expose(struct outbox *outbox)
{
    if (!outbox->first || !outbox->first->body.size)
        return NULL;
    outbox->first->exposed = true;
    return outbox->first;
}

void outbox_confirm(struct outbox *outbox)
{
    discard(outbox, outbox->first);
    pass_bookends(outbox);
}

void outbox_reject(struct outbox *outbox)
{
    if (outbox->first->gap.reason)
        outbox_confirm(outbox);
    else
        abandon(outbox, outbox->first, GAP_REJECTED);
}

static bool assign(struct outbox *outbox, enum spool_verb verb, struct parcel *parcel,
                   struct spool_job *job)
{
    outbox->working = true;
    outbox->subject = parcel;
    job->verb = verb;
    if (parcel)
        job->key = parcel->key;
    if (verb == SPOOL_WRITE) {
        tally(outbox, parcel, -1);
        parcel_save(parcel, &job->content);
        tally(outbox, parcel, 1);
    }
    return true;
}

/* The first two are kept ready, so that reading one overlaps with sending the other. */
static struct parcel *find_wanted(const struct outbox *outbox)
{
    struct parcel *at = outbox->first;
    for (int place = 0; at && place < 2; place++, at = at->next)
        if (at->file_bytes && !at->body.size)
            return at;
    return NULL;
}

static struct parcel *find_unsaved(const struct outbox *outbox)
{
    struct parcel *at = outbox->totals.unsaved ? outbox->first : NULL;
    while (at && (at->file_bytes || !at->key.number))
        at = at->next;
    return at;
}

/* Returns a batch that must be read before it can be dropped, since its gap counts what it held. */
static struct parcel *make_room(struct outbox *outbox)
{
    for (struct parcel *victim; spool_is_full(outbox) && (victim = find_victim(outbox, true));) {
        if (!victim->body.size)
            return victim;
        abandon(outbox, victim, GAP_OVERFLOW);
    }
    return NULL;
}

bool outbox_next_job(struct outbox *outbox, bool urgent, uint64_t now_ns, struct spool_job *job,
                     uint64_t *due_ns)
{
    *due_ns = 0;
    if (!outbox->spool_max || outbox->working)
        return false;
    if (!outbox->asked_to_open) {
        outbox->asked_to_open = true;
        return assign(outbox, SPOOL_OPEN, NULL, job);
    }
    struct parcel *victim = make_room(outbox);
    /* Removals go first, so that the spool never holds a batch beside a gap that covers it. */
    if (outbox->litter.count) {
        job->key = outbox->litter.items[0];
        memmove(outbox->litter.items, outbox->litter.items + 1,
                --outbox->litter.count * sizeof(struct spool_key));
        return assign(outbox, SPOOL_REMOVE, NULL, job);
    }
    bool paused = now_ns < outbox->resume_ns;
    struct parcel *unsaved = find_unsaved(outbox), *wanted = victim ? victim : find_wanted(outbox);
    uint64_t write_ns =
        unsaved ? MAX(urgent ? 1 : unsaved->added_ns + OUTBOX_GRACE_NS, outbox->resume_ns) : 0;
    if (unsaved && now_ns >= write_ns && !victim)
        return assign(outbox, SPOOL_WRITE, unsaved, job);
    if (wanted && !(paused && outbox->failed_reads))
        return assign(outbox, SPOOL_READ, wanted, job);
    *due_ns = wanted ? outbox->resume_ns : write_ns;
    return false;
}

static void adopt(struct outbox *outbox, const struct spool_job *job)
{
    struct parcel *before = outbox->first && outbox->first->exposed ? outbox->first : NULL;
    for (size_t i = 0; i < job->entries.count; i++) {
        const struct spool_entry *entry = &job->entries.items[i];
        struct parcel *parcel = NEW(struct parcel);
        *parcel = (struct parcel){.key = entry->key,
                                  .sealed_ns = entry->written_ns,
                                  .file_bytes = entry->key.number ? in_blocks(entry->bytes) : 0,
                                  .exposed = true};
        if (entry->crashed)
            parcel_abandon(parcel, GAP_CRASH);
        insert(outbox, before, parcel);
        before = parcel;
    }
    outbox->opened = true;
    pass_bookends(outbox);
}

static void note_written(struct outbox *outbox, struct parcel *parcel, size_t bytes)
{
    tally(outbox, parcel, -1);
    parcel->file_bytes = in_blocks(bytes);
    if (parcel != outbox->first && !parcel->gap.reason)
        parcel_unload(parcel);
    tally(outbox, parcel, 1);
}

static void note_read(struct outbox *outbox, struct parcel *parcel, struct spool_job *job)
{
    tally(outbox, parcel, -1);
    if (job->rc == 0 && parcel_load(parcel, span_of(&job->content)) < 0)
        job->rc = fail_because(&job->error, -EBADMSG, "batch %" PRIu64 " in the spool is malformed",
                               parcel->key.number);
    tally(outbox, parcel, 1);
    outbox->failed_reads = job->rc < 0 && job->rc != -EBADMSG ? outbox->failed_reads + 1 : 0;
    if (job->rc == -EBADMSG || outbox->failed_reads >= READ_TRIES)
        abandon(outbox, parcel, GAP_DAMAGED);
}

void outbox_finish_job(struct outbox *outbox, struct spool_job *job, uint64_t now_ns)
{
    struct parcel *parcel = outbox->subject;
    outbox->subject = NULL;
    outbox->working = false;
    if (job->verb == SPOOL_OPEN)
        adopt(outbox, job);
    else if (parcel && job->verb == SPOOL_WRITE && job->rc == 0)
        note_written(outbox, parcel, job->content.size);
    else if (parcel && job->verb == SPOOL_READ)
        note_read(outbox, parcel, job);
    if (parcel && job->rc < 0 && job->rc != -EBADMSG)
        outbox->resume_ns = now_ns + PAUSE_NS;
}

void outbox_clear(struct outbox *outbox)
{
    for (struct parcel *parcel; (parcel = outbox->first);) {
        outbox->first = parcel->next;
        parcel_free(parcel);
    }
    free(outbox->litter.items);
    *outbox = (struct outbox){0};
}
