/* The messages between a coordinator's actors. A call is as in mesh/runtime/sync_call.h. */
#pragma once

#include "base/buffer.h"
#include "base/hash.h"
#include "base/memory.h"
#include "mesh/runtime/actor.h"
#include "store/export/follow.h"

enum coordinator_message {
    /* To the hub: a struct buffer with a frame for the peer that the tag names. */
    HUB_SEND,
    /* To the hub: a struct buffer with a frame that is no reply, for the agent with the tag's id.
     */
    HUB_TELL_AGENT,
    /* To the hub, a call: append to a struct agent_presences. */
    HUB_AGENTS,
    /* To the hub, a call: add what is live to a struct status. */
    HUB_STATUS,
    /* To the hub, a call: carry out a struct round. */
    HUB_FAN_OUT,
    /* To the hub: the struct key that its file now holds. */
    HUB_KEY,
    /* Hub to writer: a struct delivery, tagged with the peer that gets the reply. */
    WRITER_INGEST,
    /* To the writer, a call: store a struct job_dump. */
    WRITER_ADD_DUMP,
    /* To the writer, a call: store the import in a struct span. */
    WRITER_IMPORT,
    /* To the writer, a call: store the events in a struct span. */
    WRITER_IMPORT_EVENTS,
    /* To the writer, a call: run a struct write_task. */
    WRITER_WRITE_TASK,
    /* To the writer: a struct bookmark to store, in place of one of that name that still waits. */
    WRITER_SAVE_BOOKMARK,
    /* To the writer: the struct rollup_task that it gave out. */
    WRITER_ROLLUP_SUMMED,
    /* Hub to a query actor: a struct buffer with a reader's frame, tagged with that peer. */
    QUERY_ANSWER,
    /* Hub to detector: a struct buffer with the body of such a packet, tagged with its agent. */
    DETECTOR_INCIDENT,
    DETECTOR_WAIT_FRAMES,
    DETECTOR_LAST_CHECK,
    /* To the detector, with no payload: an evidence task has finished. */
    DETECTOR_WAKE,
};

static inline const char *coordinator_message_name(int type)
{
    static const char *const names[] = {
        [HUB_SEND] = "send",
        [HUB_KEY] = "key",
        [HUB_STATUS] = "status",
        [HUB_FAN_OUT] = "fan_out",
        [WRITER_INGEST] = "ingest",
        [WRITER_ADD_DUMP] = "add_dump",
        [WRITER_IMPORT] = "import",
        [WRITER_IMPORT_EVENTS] = "import_events",
        [WRITER_WRITE_TASK] = "chore",
        [WRITER_SAVE_BOOKMARK] = "save_bookmark",
        [WRITER_ROLLUP_SUMMED] = "rollup",
        [QUERY_ANSWER] = "answer",
        [HUB_TELL_AGENT] = "tell_agent",
        [HUB_AGENTS] = "agents",
        [DETECTOR_INCIDENT] = "incident",
        [DETECTOR_WAIT_FRAMES] = "wait_frames",
        [DETECTOR_LAST_CHECK] = "last_check",
        [DETECTOR_WAKE] = "wake",
    };
    return names[type];
}

static inline void frame_payload_free(void *frame)
{
    buffer_free(frame);
    free(frame);
}

/* Takes the frame's bytes. The mailbox does not count them, since the work in flight is bounded. */
static inline int post_frame(struct actor *actor, int type, uint64_t peer, struct buffer *frame)
{
    struct message message = {.type = type,
                              .tag = peer,
                              .payload = xmemdup(frame, sizeof(*frame)),
                              .destroy = frame_payload_free};
    *frame = (struct buffer){0};
    return actor_post(actor, message);
}

static inline void bookmark_payload_free(void *bookmark)
{
    buffer_free(&((struct bookmark *)bookmark)->state);
    free(bookmark);
}

/* Takes the state's bytes. The name must last as long as the writer. */
static inline int post_bookmark(struct actor *writer, struct bookmark *bookmark)
{
    struct message message = {.type = WRITER_SAVE_BOOKMARK,
                              .tag = hash_text(0, bookmark->name),
                              .payload = xmemdup(bookmark, sizeof(*bookmark)),
                              .destroy = bookmark_payload_free,
                              .replaces = true};
    bookmark->state = (struct buffer){0};
    return actor_post(writer, message);
}
