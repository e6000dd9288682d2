#include "wire/agent_codec.h"

#include "wire/packed.h"
#include "wire/sample_codec.h"
#include "wire/series_codec.h"
#include "wire/values.h"
#include "wire/vitals_codec.h"

/* A one-byte record unpacks to hundreds of bytes, so these lists have limits of their own. */
#define PROCESSES_MAX (1u << 17)
#define THREADS_MAX (1u << 20)
#define SERIES_MAX (1u << 20)
#define EVENTS_MAX (1u << 21)

void hello_encode(const struct hello *hello, struct buffer *out)
{
    pack_array(out, 3);
    pack_uint(out, hello->id);
    pack_uint(out, hello->epoch);
    pack_text(out, hello->host);
}

int hello_decode(struct span bytes, struct hello *hello)
{
    struct document document;
    struct record in = document_open(&document, bytes.data, bytes.size);
    hello->id = (uint64_t)record_int(&in, 1, INT64_MAX);
    hello->epoch = (uint64_t)record_int(&in, 0, INT64_MAX);
    RECORD_TEXT(&in, hello->host);
    return document_close(&document);
}

void pack_rank_pulse(struct buffer *out, const struct rank_pulse *rank)
{
    pack_array(out, 12);
    pack_uint(out, rank->process_id);
    pack_int(out, rank->os_state & 0x7f);
    pack_double(out, rank->cpu_percent);
    pack_uint(out, rank->rss_bytes);
    pack_uint(out, rank->samples);
    pack_uint(out, rank->lost_samples);
    pack_text(out, rank->notice);
    pack_bool(out, rank->has_step);
    pack_uint(out, rank->step);
    pack_text(out, rank->phase);
    pack_uint(out, rank->endpoint_errors);
    pack_vitals(out, &rank->vitals);
}

void unpack_rank_pulse(struct record *in, struct rank_pulse *rank)
{
    struct record fields = record_array(in);
    rank->process_id = record_uint(&fields);
    rank->os_state = (char)record_int(&fields, 0, 0x7f);
    rank->cpu_percent = record_double(&fields);
    rank->rss_bytes = record_uint(&fields);
    rank->samples = record_uint(&fields);
    rank->lost_samples = record_uint(&fields);
    RECORD_TEXT(&fields, rank->notice);
    rank->has_step = record_bool(&fields);
    rank->step = record_uint(&fields);
    RECORD_TEXT(&fields, rank->phase);
    rank->endpoint_errors = record_uint(&fields);
    unpack_vitals(&fields, &rank->vitals);
}

void pack_pulse(struct buffer *out, const struct pulse *pulse)
{
    pack_array(out, 7);
    pack_text(out, pulse->sampler);
    pack_text(out, pulse->features);
    pack_uint(out, pulse->hz);
    pack_uint(out, pulse->dropped_messages);
    pack_array(out, pulse->ranks.count);
    for (size_t i = 0; i < pulse->ranks.count; i++)
        pack_rank_pulse(out, &pulse->ranks.items[i]);
    pack_uint(out, pulse->own_cpu_ns);
    pack_uint(out, pulse->own_rss_bytes);
}

void unpack_pulse(struct record *in, struct pulse *pulse)
{
    struct record fields = record_array(in);
    RECORD_TEXT(&fields, pulse->sampler);
    RECORD_TEXT(&fields, pulse->features);
    pulse->hz = (uint32_t)record_int(&fields, 0, UINT32_MAX);
    pulse->dropped_messages = record_uint(&fields);
    for (struct record list = record_list(&fields, PROCESSES_MAX); record_more(&list);)
        unpack_rank_pulse(&list, ARRAY_PUSH(&pulse->ranks));
    pulse->own_cpu_ns = record_uint(&fields);
    pulse->own_rss_bytes = record_uint(&fields);
}

void pulse_report_encode(const struct pulse_report *report, struct buffer *out)
{
    pack_array(out, 3);
    pack_pulse(out, &report->pulse);
    pack_uint(out, report->queued_batches);
    pack_uint(out, report->dropped_batches);
}

int pulse_report_decode(struct span bytes, struct pulse_report *report)
{
    struct document document;
    struct record in = document_open(&document, bytes.data, bytes.size);
    unpack_pulse(&in, &report->pulse);
    report->queued_batches = record_uint(&in);
    report->dropped_batches = record_uint(&in);
    return document_close(&document);
}

void batch_encode(const struct batch *batch, struct buffer *out)
{
    struct buffer plain = {0};
    pack_array(&plain, 8);
    pack_uint(&plain, batch->start_ns);
    pack_uint(&plain, batch->end_ns);
    pack_uint(&plain, batch->period_ns);
    pack_array(&plain, batch->processes.count);
    for (size_t i = 0; i < batch->processes.count; i++) {
        const struct position *position = &batch->processes.items[i].position;
        pack_array(&plain, 5);
        pack_process(&plain, &batch->processes.items[i].process);
        pack_uint(&plain, batch->processes.items[i].lost_samples);
        pack_bool(&plain, position->has_step);
        pack_uint(&plain, position->step);
        pack_text(&plain, position->phase);
    }
    pack_array(&plain, batch->threads.count);
    for (size_t i = 0; i < batch->threads.count; i++) {
        const struct batch_thread *thread = &batch->threads.items[i];
        pack_array(&plain, 4);
        pack_uint(&plain, thread->process_id);
        pack_int(&plain, thread->tid);
        pack_text(&plain, thread->name);
        pack_text(&plain, thread->phase);
    }
    pack_samples(&plain, batch->samples.items, batch->samples.count, batch->period_ns);
    pack_array(&plain, batch->series.count);
    for (size_t i = 0; i < batch->series.count; i++)
        pack_series(&plain, &batch->series.items[i]);
    pack_array(&plain, batch->events.count);
    for (size_t i = 0; i < batch->events.count; i++)
        pack_event(&plain, &batch->events.items[i]);
    packed_seal(&plain, out);
}

int batch_decode(struct span bytes, struct batch *batch)
{
    struct packed packed;
    struct record in = packed_open(&packed, bytes);
    batch->start_ns = record_uint(&in);
    batch->end_ns = record_uint(&in);
    batch->period_ns = record_uint(&in);
    for (struct record list = record_list(&in, PROCESSES_MAX); record_more(&list);) {
        struct record fields = record_array(&list);
        struct batch_process *entry = ARRAY_PUSH(&batch->processes);
        unpack_process(&fields, &entry->process);
        entry->lost_samples = record_uint(&fields);
        entry->position.has_step = record_bool(&fields);
        entry->position.step = (uint64_t)record_int(&fields, 0, INT64_MAX);
        RECORD_TEXT(&fields, entry->position.phase);
    }
    for (struct record list = record_list(&in, THREADS_MAX); record_more(&list);) {
        struct record fields = record_array(&list);
        struct batch_thread *thread = ARRAY_PUSH(&batch->threads);
        thread->process_id = record_uint(&fields);
        thread->tid = record_int32(&fields);
        RECORD_TEXT(&fields, thread->name);
        RECORD_TEXT(&fields, thread->phase);
    }
    batch->samples.items = unpack_samples(&in, batch->threads.count, &batch->samples.count);
    for (struct record list = record_list(&in, SERIES_MAX); record_more(&list);)
        unpack_series(&list, ARRAY_PUSH(&batch->series));
    for (struct record list = record_list(&in, EVENTS_MAX); record_more(&list);)
        unpack_event(&list, ARRAY_PUSH(&batch->events));
    return packed_close(&packed);
}

void definitions_encode(const struct dictionary *dictionary, const struct id_list *wanted,
                        struct buffer *out)
{
    struct dictionary chosen = {0};
    for (size_t i = 0; wanted && i < wanted->ids.count; i++) {
        struct frame *frames[STACK_DEPTH_MAX];
        size_t depth = dictionary_expand(dictionary, wanted->ids.items[i], frames);
        if (depth)
            dictionary_add(&chosen, frames, depth);
    }
    struct buffer plain = {0};
    pack_array(&plain, 1);
    pack_dictionary(&plain, wanted ? &chosen : dictionary);
    packed_seal(&plain, out);
    dictionary_free(&chosen);
}

int definitions_decode(struct span bytes, struct dictionary *dictionary)
{
    struct packed packed;
    struct record in = packed_open(&packed, bytes);
    unpack_dictionary(&in, dictionary);
    return packed_close(&packed);
}

void id_list_encode(const uint64_t *ids, size_t count, struct buffer *out)
{
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_uint(out, ids[i]);
}

int id_list_decode(struct span bytes, struct id_list *list)
{
    struct document document;
    for (struct record in = document_open(&document, bytes.data, bytes.size); record_more(&in);)
        *ARRAY_PUSH(&list->ids) = record_uint(&in);
    return document_close(&document);
}
