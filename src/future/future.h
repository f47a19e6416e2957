/*
 * A future's state machine, as seen by whatever produces one.
 *
 * A producer embeds a covey_future at the start of a block from malloc(), and names a source: the
 * object that can cancel the work, stop it, or run it in a waiting thread. Only the producer ends
 * the future, and exactly once. If a result, a cancel and a crash race, the producer picks the
 * winner before it calls covey__future_end().
 *
 * Lock order: a producer's lock, then a future's, then a set's or a notifier's.
 */
#ifndef COVEY_FUTURE_FUTURE_H
#define COVEY_FUTURE_FUTURE_H

#include "base/list.h"
#include "base/this_thread.h"
#include "cache/buffer_cache.h"
#include "embed/future.h"
#include "future/stream.h"
#include "linux/sync.h"

#include <covey.h>

#include <stdalign.h>

struct covey__notifier;
struct covey__snapshot;
struct covey__result_view;

/* How long a waiter sleeps before it calls `run_here` again, after that has returned false. */
#define COVEY__RUN_AGAIN_NS INT64_C(1000000)

/* What a source does for its futures. Each may be called for a future that has just ended. */
struct covey__source_ops {
    /* These return whether they took effect. `cancel` ends the future before it returns true. */
    bool (*cancel)(struct covey__source *source, covey_future *future);
    bool (*stop)(struct covey__source *source, covey_future *future);            /* optional */
    void (*give_up_retries)(struct covey__source *source, covey_future *future); /* optional */
    bool (*started)(struct covey__source *source, covey_future *future);

    /*
     * Optional: runs the work in the calling thread, if that is one of the source's workers.
     * Returns false if the work cannot start yet; the waiter then retries every
     * COVEY__RUN_AGAIN_NS.
     */
    bool (*run_here)(struct covey__source *source, covey_future *future);

    /*
     * Optional: replaces covey__wait_asleep(), so that the source can use the waiting thread, for
     * example to collect results. It may return early. With a deadline of 0 it only takes in what
     * has already finished. `exclusive` means that only this source can end the wait.
     */
    void (*wait)(struct covey__source *source, const struct covey__wait *wait, bool exclusive);

    /* Optional: a future has gained a listener, so it must end without anybody waiting for it. */
    void (*listened)(struct covey__source *source);

    /*
     * Optional: gives the thread that runs callbacks. Without it, they run in whichever thread ends
     * the future.
     */
    int (*notifier)(struct covey__source *source, struct covey__notifier **notifier);

    /* The last reference has gone. */
    void (*destroy)(struct covey__source *source);
};

/* Its producer must hold a reference until all of its futures have ended. */
struct covey__source {
    const struct covey__source_ops *ops;
    atomic_size_t references;
};

static inline void covey__source_ref(struct covey__source *source)
{
    atomic_fetch_add(&source->references, 1);
}

static inline void covey__source_release(struct covey__source *source)
{
    if (covey__unreference(&source->references))
        source->ops->destroy(source);
}

/* Bits of a future's `word`, beside COVEY__SLEEPERS. */
enum {
    COVEY__FUTURE_LOCKED = 2,   /* guards `listeners`, and keeps the future from ending */
    COVEY__FUTURE_LISTENED = 4, /* there are or were listeners */
    COVEY__FUTURE_ENDING = 8,   /* the listeners are being told, under the lock */
    COVEY__FUTURE_ENDED = 16,
    COVEY__FUTURE_STREAMS = 32 /* it has a stream, or has lost a value */
};

/*
 * Any thread may update `word` and `references`. COVEY__FUTURE_LOCKED guards `listeners`. Only the
 * producer may touch the fields from `payload` on until the future ends; they are then constant.
 */
struct covey_future {
    union {
        struct {
            covey__futex word;
            _Atomic uint32_t references;
        };
        _Atomic uint64_t state; /* both, so that one swap ends it and drops a reference */
    };
    struct covey__source *source; /* dangles once the future has ended */
    union {
        struct covey__listener *listeners;
        struct covey__stream *stream; /* once it `has_stream`, which then has the listeners */
    };
    void *payload; /* the result, or a message and its terminator: `small`, a buffer or a view */
    union {
        alignas(max_align_t) unsigned char small[16];
        struct {
            _Atomic(struct covey__snapshot *) snapshot; /* see covey__future_snapshot() */
            union {
                struct covey__result_view *view; /* if it `is_mapped` */
                /* With either of these, no payload is mapped, or takes this half of `small`. */
                covey_attachment *attachment;
                covey_future *failed_input; /* a reference */
            };
        };
    };
    size_t size; /* of the payload, without a terminator */
    int64_t queued_ns;
    int64_t run_ns;
    int32_t code;
    int32_t pid;
    uint16_t fork_depth; /* constant */
    uint16_t attempts;
    int16_t exit_code;
    int8_t status;
    uint8_t signal;
    bool has_backtrace;     /* it follows the message's terminator, and has one too */
    bool is_mapped;         /* see covey__future_map() */
    uint8_t size_class;     /* constant: for a block from covey__job_cache_get(), and otherwise 0 */
    atomic_bool has_stream; /* set once, under the lock */
    bool has_lost_value;    /* see covey__future_put_value() */
    atomic_bool is_awaited[2]; /* by a thread with a time-out, and by one without; relaxed hints */
    uint8_t attached;          /* an enum covey__attached: see attachment.h */
};

/* Somebody to tell when a future ends. */
struct covey__listener {
    struct covey__listener *next;
    struct covey__listener *previous; /* for the first listener, the last */

    /*
     * Called under the future's lock, so it must be brief and call no producer. It may return a
     * futex whose sleepers are to be woken once that lock is free.
     */
    covey__futex *(*notify)(struct covey__listener *listener);

    /* If `notify` is NULL, this is called instead, after the lock is free. */
    void (*run)(struct covey__listener *listener);
};

/* Whether the calling thread is a worker, so that a source's `run_here` may use it. */
static inline bool covey__thread_runs_tasks(void)
{
    return covey__this_thread()->source != NULL;
}

/* Starts a pending future with one reference for the producer and one for its caller. */
void covey__future_init(covey_future *future, struct covey__source *source);

/* Replaces the payload with `size` unset bytes. Returns NULL, leaving none, if memory is short. */
void *covey__future_reserve(covey_future *future, struct covey__buffer_cache *buffer_cache,
                            size_t size);

/*
 * Replaces the payload with a private view of a snapshot, which dependents then get too. So writes
 * to such a payload reach nobody else. Returns false if it cannot be mapped.
 */
bool covey__future_map(covey_future *future, struct covey__snapshot *snapshot);

/* Replaces the payload with a message. If memory is short, the status's own text stands in. */
void covey__future_set_message(covey_future *future, const char *text, size_t length);
void covey__future_format(covey_future *future, const char *format, ...) COVEY__PRINTF(2, 3);

/* Replaces the backtrace. Setting a message keeps it; reserving a new payload drops it. */
void covey__future_set_backtrace(covey_future *future, const char *text, size_t length);

/*
 * A large result's snapshot, valid as long as the future; NULL if there is no room. Unless the
 * result is mapped, the first call copies it.
 */
struct covey__snapshot *covey__future_snapshot(covey_future *future);

/* Ends the future, wakes its waiters, calls its listeners, and drops the producer's reference. */
void covey__future_end(covey_future *future, int status);

/*
 * Makes an ended future with the status, times and message of `model`. If `model` succeeded, the
 * new future has `result` instead. Returns NULL if memory is short.
 */
covey_future *covey__future_like(const covey_future *model, const void *result, size_t size);

/* Listeners are told just before a future is marked as ended. This waits for that mark. */
bool covey__future_await_ending(const covey_future *future);

/* Whether it has ended, as far as its source has noticed. If so, the outcome may be read. */
static inline bool covey__future_ended(const covey_future *future)
{
    uint32_t word = atomic_load(&future->word);
    bool ended = word & COVEY__FUTURE_ENDED ||
                 (word & COVEY__FUTURE_ENDING && covey__future_await_ending(future));
    if (ended)
        covey__note_acquire(&future->word);
    return ended;
}

/* A reference to the source of a future that has not ended, or NULL. */
struct covey__source *covey__future_source(covey_future *future);

/* The future's stream, or NULL if it has none yet. */
static inline struct covey__stream *covey__future_stream(const covey_future *future)
{
    if (!atomic_load(&future->has_stream))
        return NULL;
    covey__note_acquire(&future->has_stream);
    return future->stream;
}

/* The same, but it makes one if it can. It cannot once the future has ended. */
struct covey__stream *covey__future_open_stream(covey_future *future);

/*
 * For the producer: hands a value to the reader. NULL stands for one that there was no memory for.
 * All later ones are then dropped too, and the future fails.
 */
void covey__future_put_value(covey_future *future, struct covey__value *value);

/* For the producer: whether another attempt would repeat a value, or would have no reader. */
static inline bool covey__future_has_streamed(const covey_future *future)
{
    struct covey__stream *stream = covey__future_stream(future);
    return future->has_lost_value ||
           (stream && (stream->emitted_bytes > 0 || atomic_load(&stream->closed_at) != 0 ||
                       covey__credit_unpack(atomic_load(&stream->relayed)).refusal != COVEY_OK));
}

/* Whether a thread is in covey_future_result(). */
static inline bool covey__future_is_awaited(const covey_future *future)
{
    return atomic_load(&future->is_awaited[0]) || atomic_load(&future->is_awaited[1]);
}

/*
 * For work whose outcome nobody wants, and that could not be cancelled: see covey__retry_give_up().
 */
void covey__future_give_up_retries(covey_future *future);

/* Adds a listener, who must keep the future alive. Returns false if the future has ended. */
bool covey__future_listen(covey_future *future, struct covey__listener *listener);

/* Removes a listener before it is called. Returns false if the future has already ended. */
bool covey__future_unlisten(covey_future *future, struct covey__listener *listener);

#endif
