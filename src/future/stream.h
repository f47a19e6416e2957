/*
 * The values that a task has emitted, on their way to the reader of its future.
 *
 * A future gets a stream when either side first needs one, and keeps it until it is freed. The
 * *producer* is the task's back end, which makes one call at a time and none after the future's
 * end. The *reader* is one thread at a time. They share no lock.
 *
 * Each value has a *weight*, and a task may emit while the weight of all its values is below the
 * limit of its *credit*. pool/stream.c sets the credit, and the back end carries it to the task.
 */
#ifndef COVEY_FUTURE_STREAM_H
#define COVEY_FUTURE_STREAM_H

#include "cache/buffer_cache.h"
#include "embed/stream.h"
#include "linux/sync.h"

struct covey__credit {
    uint32_t limit;  /* weights wrap around */
    int32_t refusal; /* or else why the task may emit no more; COVEY_ESTOPPED has it stopped too */
};

/* What a task has until it hears otherwise. */
#define COVEY__FIRST_CREDIT ((struct covey__credit){COVEY__VALUES_AHEAD, COVEY_OK})

#define COVEY__BYTES_PER_WEIGHT (COVEY__BYTES_AHEAD / COVEY__VALUES_AHEAD)

static inline uint32_t covey__value_weight(size_t size, size_t held)
{
    return size + held >= COVEY__BYTES_AHEAD
               ? COVEY__VALUES_AHEAD
               : 1 + (uint32_t)((size + held) / COVEY__BYTES_PER_WEIGHT);
}

/*
 * COVEY_OK if a task that has emitted so much may go on, COVEY_ETIMEDOUT if not yet, or a refusal.
 */
static inline int covey__credit_status(struct covey__credit credit, uint32_t emitted)
{
    if (credit.refusal != COVEY_OK)
        return credit.refusal;
    return (int32_t)(credit.limit - emitted) > 0 ? COVEY_OK : COVEY_ETIMEDOUT;
}

/* A credit in the low 40 bits of a word, for one atomic store. */
#define COVEY__CREDIT_BITS 40

static inline uint64_t covey__credit_pack(struct covey__credit credit)
{
    return (uint64_t)(uint8_t)-credit.refusal << 32 | credit.limit;
}

static inline struct covey__credit covey__credit_unpack(uint64_t word)
{
    return (struct covey__credit){(uint32_t)word, -(int32_t)(uint8_t)(word >> 32)};
}

struct covey__stream {
    struct covey__listener *listeners; /* the future's, whose own field points here */

    /* Seldom written, and by any thread. */
    _Atomic uint32_t announced; /* `taken`, when the producer was last told */
    _Atomic int64_t closed_at;  /* or 0 */
    _Atomic uint64_t
        relayed;          /* 0, or a credit from the pool on rank 0: see covey__future_relay() */
    atomic_int signal_fd; /* or -1: see covey__future_signal_value() */
    atomic_bool has_event_loop;  /* that has been called */
    covey__futex credit_changed; /* an event, for a task in this process */

    /* The producer writes these. The reader takes `incoming`, and waits for `changed`. */
    alignas(COVEY__LINE) _Atomic(struct covey__value *) incoming; /* the newest first */
    covey__futex changed; /* an event: there are values again, or will be no more */
    _Atomic uint32_t emitted;
    uint64_t emitted_bytes;
    atomic_int *stalled_count; /* the pool's, while this stream is counted in it; or NULL */
    int64_t neglected_since;   /* these two are for pool/stream.c */
    uint32_t taken_by_then;
    struct covey__value *reserved; /* by a task on a thread, until it publishes that */
    bool is_remote; /* these two are for the MPI coordinator: the job is on its list */
    struct covey__credit credit_sent;

    /* The reader writes these. The atomics are relaxed, since no data is published by them. */
    alignas(COVEY__LINE) struct covey__value *ready; /* the oldest first */
    struct covey__value *lent;                       /* by covey_future_next() */
    _Atomic uint32_t taken;
    _Atomic uint64_t taken_bytes;
    atomic_uint reader; /* its thread's number, or 0 if nothing has been taken */
};

/* These two give NULL if memory is short. A value's data is unset. */
struct covey__stream *covey__stream_new(void);
struct covey__value *covey__value_new(struct covey__buffer_cache *cache, size_t size);

void covey__stream_free(struct covey__stream *stream);

/* For the producer. It takes the value, and wakes the reader. */
void covey__stream_put(struct covey__stream *stream, struct covey__value *value);

/* For the producer: has the stream counted in `count`, or with NULL no longer. */
void covey__stream_count_stall(struct covey__stream *stream, atomic_int *count);

/* For the reader: the oldest value, or NULL. */
struct covey__value *covey__stream_take(struct covey__stream *stream);

void covey__stream_wake_reader(struct covey__stream *stream);

static inline bool covey__stream_has_values(struct covey__stream *stream)
{
    return atomic_load(&stream->emitted) != atomic_load(&stream->taken);
}

#endif
