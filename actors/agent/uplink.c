#include "actors/agent/uplink.h"

#include "actors/agent/messages.h"
#include "actors/agent/outbox.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "mesh/errand.h"
#include "mesh/journal.h"
#include "mesh/link.h"
#include "wire/dump_codec.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

#define REDIAL_FIRST_NS (100 * MILLISECOND)
#define REDIAL_LAST_NS (3 * SECOND)
#define REDIAL_DRAINING_NS (250 * MILLISECOND)
#define RESEND_NS SECOND
#define PULSE_BACKLOG_MAX MIB /* Behind more than this, a pulse would be stale on arrival. */

static const struct endpoint ingest = {"store", "ingest"};

struct uplink {
    struct uplink_config config;
    struct hello hello;
    struct actor *actor, *inspector;
    struct tls *tls;
    struct journal *journal;

    struct link *link; /* NULL between attempts. */
    bool welcomed;
    uint64_t redial_ns;
    int trouble_rc; /* What is wrong now, or 0. */
    struct error trouble;

    struct outbox outbox;
    uint64_t in_flight; /* A batch's number, or 0. */
    uint64_t sent_ns;
    bool sent_definitions;
    struct pulse *pulse;

    struct errand *drain;
    uv_timer_t drain_deadline;
};

static uint64_t random_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof(number), GRND_NONBLOCK) == sizeof(number))
        return number;
    return hash_pair(clock_wall_ns(), (uint64_t)getpid());
}

static void report_trouble(struct uplink *uplink, int rc, const struct error *why)
{
    if (rc != uplink->trouble_rc)
        log_error(why);
    if (!uplink->trouble_rc)
        journal_health(uplink->journal, "uplink", why->message);
    uplink->trouble_rc = rc;
    uplink->trouble = *why;
}

static void end_trouble(struct uplink *uplink)
{
    if (!uplink->trouble_rc)
        return;
    log_line("the coordinator at %s is receiving", link_peer(uplink->link));
    journal_health(uplink->journal, "uplink", NULL);
    uplink->trouble_rc = 0;
}

static int send_body(struct uplink *uplink, enum packet_type type, uint64_t number,
                     struct buffer *body)
{
    struct buffer frame = {0};
    packet_encode(&(struct packet){.type = type, .number = number, .body = span_of(body)}, &frame);
    int rc = link_send(uplink->link, frame.data, frame.size);
    buffer_free(&frame);
    buffer_free(body);
    return rc;
}

static void send_pulse(struct uplink *uplink)
{
    if (!uplink->welcomed || !uplink->pulse || link_backlog(uplink->link) > PULSE_BACKLOG_MAX)
        return;
    struct pulse_report report = {
        .pulse = *uplink->pulse,
        .queued_batches = uplink->outbox.count - (outbox_next(&uplink->outbox) != 0),
        .dropped_batches = uplink->outbox.dropped,
    };
    struct buffer body = {0};
    pulse_report_encode(&report, &body);
    send_body(uplink, PACKET_PULSE, 0, &body);
}

static void finish_drain(struct uplink *uplink)
{
    struct errand *drain = uplink->drain;
    if (!drain)
        return;
    size_t left = uplink->outbox.count;
    if (left) {
        drain->rc =
            fail_because(&drain->error, -ETIMEDOUT, "%zu %s of samples never got stored: %s", left,
                         left == 1 ? "batch" : "batches",
                         uplink->trouble_rc ? uplink->trouble.message
                                            : "the coordinator did not confirm in time");
        error_advise(&drain->error, "%s", uplink->trouble_rc ? uplink->trouble.remedy : "");
    }
    uplink->drain = NULL;
    uv_timer_stop(&uplink->drain_deadline);
    errand_finish(drain);
}

static void on_drain_deadline(uv_timer_t *timer)
{
    finish_drain(timer->data);
}

static void send_batch(struct uplink *uplink, const struct id_list *wanted)
{
    struct buffer frame = {0};
    outbox_encode(&uplink->outbox, wanted, &frame);
    int rc = link_send(uplink->link, frame.data, frame.size);
    if (rc == 0) {
        uplink->sent_ns = journal_begin(uplink->journal, VERB_CALL_ONE, ingest);
        journal_message_size(uplink->journal, ingest, frame.size);
    }
    buffer_free(&frame);
    uplink->in_flight = rc < 0 ? 0 : outbox_next(&uplink->outbox);
    uplink->sent_definitions = wanted != NULL;
    if (rc == -EMSGSIZE) {
        log_line("dropped a batch of samples: it is over %zu MiB", LINK_FRAME_MAX / MIB);
        outbox_drop(&uplink->outbox);
    }
    if (rc < 0)
        actor_tick_in(uplink->actor, RESEND_NS);
}

static void end_flight(struct uplink *uplink, bool failed)
{
    if (uplink->in_flight)
        journal_end(uplink->journal, VERB_CALL_ONE, ingest, uplink->sent_ns, failed);
    uplink->in_flight = 0;
}

static void advance(struct uplink *uplink)
{
    if (!uplink->outbox.count)
        finish_drain(uplink);
    else if (uplink->welcomed && !uplink->in_flight)
        send_batch(uplink, NULL);
}

static void on_closed(void *owner, int rc, const struct error *why)
{
    struct uplink *uplink = owner;
    uplink->link = NULL;
    uplink->welcomed = false;
    end_flight(uplink, true);
    report_trouble(uplink, rc, why);
    uplink->redial_ns = MIN(MAX(uplink->redial_ns * 2, REDIAL_FIRST_NS),
                            uplink->drain ? REDIAL_DRAINING_NS : REDIAL_LAST_NS);
    /* Jitter keeps a cluster's agents from all coming back at the same moment. */
    actor_tick_in(uplink->actor, uplink->redial_ns / 2 + random_number() % (uplink->redial_ns / 2));
}

static void on_opened(void *owner)
{
    struct uplink *uplink = owner;
    struct buffer body = {0};
    hello_encode(&uplink->hello, &body);
    send_body(uplink, PACKET_HELLO, PROTOCOL_VERSION, &body);
}

static void on_welcome(struct uplink *uplink)
{
    uplink->welcomed = true;
    uplink->redial_ns = 0;
    end_trouble(uplink);
    send_pulse(uplink);
    advance(uplink);
}

static int on_need(struct uplink *uplink, struct span body)
{
    struct id_list wanted = {0};
    int rc = id_list_decode(body, &wanted);
    if (rc == 0 && uplink->sent_definitions) {
        log_line("dropped a batch of samples: it names stacks that it does not define");
        outbox_drop(&uplink->outbox);
    } else if (rc == 0) {
        send_batch(uplink, &wanted);
    }
    free(wanted.ids.items);
    return rc;
}

static int on_verdict(struct uplink *uplink, const struct packet *verdict)
{
    if (!uplink->in_flight || verdict->number != uplink->in_flight)
        return -EBADMSG;
    end_flight(uplink, verdict->type == PACKET_RETRY || verdict->type == PACKET_REJECT);
    struct error why;
    int rc = 0;
    if (verdict->number != outbox_next(&uplink->outbox)) {
        /* It made room for newer ones meanwhile. If it was stored, it was not lost after all. */
        uplink->outbox.dropped -= verdict->type == PACKET_ACK;
    } else if (verdict->type == PACKET_ACK) {
        outbox_pop(&uplink->outbox);
        end_trouble(uplink);
    } else if (verdict->type == PACKET_NEED) {
        rc = on_need(uplink, verdict->body);
    } else if (verdict->type == PACKET_REJECT) {
        report_trouble(uplink, failure_decode(verdict->body, &why), &why);
        outbox_drop(&uplink->outbox);
    } else {
        report_trouble(uplink, failure_decode(verdict->body, &why), &why);
        actor_tick_in(uplink->actor, RESEND_NS);
        return 0;
    }
    advance(uplink);
    return rc;
}

static void free_dump_request(void *payload)
{
    struct dump_request *request = payload;
    free(request->seats.items);
    free(request);
}

static int on_dump_request(struct uplink *uplink, const struct packet *packet)
{
    struct dump_request *request = NEW(struct dump_request);
    int rc = dump_request_decode(packet->body, request);
    if (rc < 0) {
        free_dump_request(request);
        return rc;
    }
    /* If it is refused, the coordinator's deadline names these ranks as missing. */
    actor_post(
        uplink->inspector,
        (struct message){.type = AGENT_DUMP_REQUEST,
                         .tag = packet->number,
                         .payload = request,
                         .destroy = free_dump_request,
                         .bytes = sizeof(*request) + request->seats.count * sizeof(uint64_t)});
    return 0;
}

static int dispatch(struct uplink *uplink, const struct packet *packet, struct error *why)
{
    switch (packet->type) {
    case PACKET_WELCOME:
        on_welcome(uplink);
        return 0;
    case PACKET_FAILURE:
        return failure_decode(packet->body, why);
    case PACKET_ACK:
    case PACKET_NEED:
    case PACKET_RETRY:
    case PACKET_REJECT:
        return on_verdict(uplink, packet);
    case PACKET_DUMP_REQUEST:
        return on_dump_request(uplink, packet);
    default:
        return 0;
    }
}

static void on_received(void *owner, const void *frame, size_t size)
{
    struct uplink *uplink = owner;
    struct packet packet;
    struct error why = {.message = "the coordinator sent a malformed message",
                        .remedy = "Run the same version of rankscope on every host."};
    int rc = packet_decode(frame, size, &packet);
    if (rc == 0)
        rc = dispatch(uplink, &packet, &why);
    if (rc < 0) {
        link_close(uplink->link);
        on_closed(uplink, rc, &why);
    }
}

static int tick(void *state, struct error *err)
{
    (void)err;
    static const struct link_events events = {on_opened, on_received, on_closed};
    struct uplink *uplink = state;
    if (!uplink->link && uplink->config.locate)
        uplink->config.coordinator = uplink->config.locate(uplink->config.locator);
    if (!uplink->link)
        uplink->link = link_dial(actor_loop(uplink->actor), uplink->tls,
                                 &uplink->config.coordinator, &events, uplink);
    advance(uplink);
    return 0;
}

static void queue_batch(struct uplink *uplink, struct batch *batch)
{
    bool dropped_before = uplink->outbox.dropped;
    if (journal_is_due(uplink->journal))
        journal_report(uplink->journal, batch);
    outbox_add(&uplink->outbox, batch);
    if (uplink->outbox.dropped && !dropped_before)
        log_line("the queue for the coordinator is full, so the oldest samples are being dropped");
    advance(uplink);
}

static void send_dump(struct uplink *uplink, uint64_t tag, const struct dump *dump)
{
    if (!uplink->welcomed)
        return;
    struct buffer body = {0};
    dump_encode(dump, &body);
    if (send_body(uplink, PACKET_DUMP_REPLY, tag, &body) < 0)
        log_line("dropped a dump: the link takes at most %zu MiB", LINK_FRAME_MAX / MIB);
}

static void begin_drain(struct uplink *uplink, struct errand *drain)
{
    finish_drain(uplink);
    /* The agent's own figures are not worth a wait for a coordinator that is away. */
    if (uplink->welcomed && !uplink->trouble_rc)
        outbox_add(&uplink->outbox, journal_seal(uplink->journal, true));
    uplink->drain = drain;
    uv_timer_start(&uplink->drain_deadline, on_drain_deadline,
                   *(uint64_t *)drain->request / MILLISECOND, 0);
    tick(uplink, NULL);
}

static int handle(void *state, struct message *message, struct error *err)
{
    (void)err;
    struct uplink *uplink = state;
    switch (message->type) {
    case AGENT_DUMP_REPLY:
        send_dump(uplink, message->tag, message->payload);
        return 0;
    case AGENT_BATCH:
        queue_batch(uplink, message->payload);
        break;
    case AGENT_PULSE:
        pulse_free(uplink->pulse);
        uplink->pulse = message->payload;
        send_pulse(uplink);
        break;
    case AGENT_DRAIN:
        begin_drain(uplink, message->payload);
        break;
    default:
        return 0;
    }
    message->payload = NULL;
    return 0;
}

static int start(void *state, struct actor *self, struct error *err)
{
    struct uplink *uplink = state;
    uv_timer_init(actor_loop(self), &uplink->drain_deadline);
    uplink->drain_deadline.data = uplink;
    int rc = tls_new_client(&uplink->config.key, KEY_AGENT, &uplink->tls, err);
    return rc < 0 ? rc : tick(uplink, err);
}

static void stop(void *state)
{
    struct uplink *uplink = state;
    finish_drain(uplink);
    link_close(uplink->link);
    uv_close((uv_handle_t *)&uplink->drain_deadline, NULL);
    if (uplink->outbox.dropped)
        log_line("%" PRIu64 " batches of samples were dropped", uplink->outbox.dropped);
}

struct uplink *uplink_new(const struct uplink_config *config)
{
    static const struct actor_ops ops = {"uplink", 64 * MIB, start, handle, tick, stop};
    struct uplink *uplink = NEW(struct uplink);
    uplink->config = *config;
    uplink->hello = (struct hello){.id = hash_to_id(random_number()), .epoch = clock_wall_ns()};
    TEXT_COPY(uplink->hello.host, config->host);
    uplink->outbox.bytes_max = config->queue_bytes ? config->queue_bytes : UPLINK_QUEUE_BYTES;
    uplink->journal = journal_new(uplink->hello.id);
    uplink->actor = actor_new(&ops, uplink);
    uplink_report_on(uplink, uplink->actor);
    return uplink;
}

void uplink_report_on(struct uplink *uplink, struct actor *actor)
{
    actor_report_to(actor, uplink->journal, agent_message_name);
}

struct actor *uplink_actor(struct uplink *uplink)
{
    return uplink->actor;
}

int uplink_start(struct uplink *uplink, struct actor *inspector, struct error *err)
{
    uplink->inspector = inspector;
    return actor_start(uplink->actor, err);
}

int uplink_drain(struct uplink *uplink, uint64_t timeout_ns, struct error *err)
{
    return uplink->tls ? errand_run(uplink->actor, AGENT_DRAIN, &timeout_ns, err) : 0;
}

void uplink_free(struct uplink *uplink)
{
    if (!uplink)
        return;
    actor_free(uplink->actor);
    tls_free(uplink->tls);
    journal_free(uplink->journal);
    outbox_clear(&uplink->outbox);
    pulse_free(uplink->pulse);
    free(uplink);
}
