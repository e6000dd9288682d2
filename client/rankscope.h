/*
 * Records what a process is doing, into shared memory that a rankscope agent reads if there is one.
 *
 * There is nothing to set up or shut down. No call starts a thread, takes a lock or waits for an
 * agent. Any thread may use any handle, also after a fork, and the child counts from zero. No call
 * fails: what cannot be recorded is counted in `rankscope_dropped_total`, and a NULL handle is
 * accepted. The calls are not for signal handlers.
 */
#ifndef RANKSCOPE_H
#define RANKSCOPE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef RS_API
#define RS_API __attribute__((visibility("default")))
#endif

/* Handles live as long as the process, and the same arguments give the same handle. */
struct rs_endpoint;
struct rs_counter;
struct rs_histogram;

/* `labels` is NULL, or keys and values in turn with NULL after the last. */
RS_API struct rs_counter *rs_counter(const char *name, const char *const *labels);
RS_API struct rs_histogram *rs_histogram(const char *name, const char *const *labels);
RS_API void rs_counter_add(struct rs_counter *counter, double amount);
RS_API void rs_histogram_record(struct rs_histogram *histogram, double value);

enum rs_verb {
    RS_CALL,      /* Asks every actor and gathers the replies. */
    RS_CALL_ONE,  /* Asks the only actor. */
    RS_CHOOSE,    /* Asks one of many. */
    RS_STREAM,    /* Asks every actor, and takes the replies as they come. */
    RS_BROADCAST, /* Expects no reply. */
    RS_HANDLE,    /* The callee's side. */
};

enum rs_outcome {
    RS_OK,
    RS_ERROR,
    RS_CANCELLED, /* No error. */
    RS_PANIC,     /* An error, and of a handler also a panic. */
};

#define RS_NO_SIZE (-1)

/* A request in progress. It may end on another thread than the one that began it. */
struct rs_request {
    struct rs_endpoint *endpoint;
    enum rs_verb verb;
    uint64_t start_ns;
};

RS_API struct rs_endpoint *rs_endpoint(const char *method, const char *actor);

/* `size` is the request's in bytes, or RS_NO_SIZE. */
RS_API struct rs_request rs_call(struct rs_endpoint *endpoint, int64_t size);
RS_API struct rs_request rs_call_one(struct rs_endpoint *endpoint, int64_t size);
RS_API struct rs_request rs_choose(struct rs_endpoint *endpoint, int64_t size);
RS_API struct rs_request rs_stream(struct rs_endpoint *endpoint, int64_t size);
RS_API struct rs_request rs_broadcast(struct rs_endpoint *endpoint, int64_t size);
RS_API struct rs_request rs_handle(struct rs_endpoint *endpoint);

/* One reply to a stream. */
RS_API void rs_reply(const struct rs_request *stream, enum rs_outcome outcome);

/* Ending a request again does nothing. A stream's outcomes are those of its replies. */
RS_API void rs_end(struct rs_request *request, enum rs_outcome outcome);

/* A whole request that the caller timed; for RS_STREAM, a stream of one reply. */
RS_API void rs_record(struct rs_endpoint *endpoint, enum rs_verb verb, int64_t size,
                      double latency_us, enum rs_outcome outcome);

/* Phases nest per thread. An end closes the thread's innermost open phase of that name. */
RS_API void rs_phase_begin(const char *name);
RS_API void rs_phase_end(const char *name);

/* Counts one more step, or says how many there have been. */
RS_API void rs_step(void);
RS_API void rs_set_step(uint64_t step);

/*
 * The types "warning", "error" and "critical" make alert markers. `metadata` is the text of a JSON
 * object. It and `message` may be NULL.
 */
RS_API void rs_event(const char *type, const char *message, const char *metadata);

/*
 * Says which rank this process is, with `world_size` 0 if that is unknown. Returns 0, or -EINVAL
 * for a rank that is negative or outside the world.
 */
RS_API int rs_set_rank(int32_t rank, int32_t world_size);

#ifdef __cplusplus
}
#endif

#endif
