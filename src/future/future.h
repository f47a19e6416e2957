/*
 * A future's state machine, as seen by whatever produces one.
 *
 * A producer embeds a covey_future at the start of a block from malloc(), and names a source: the
 * object that can cancel the work, stop it, or hurry it along. The producer alone ends the future,
 * exactly once; racing causes (a result, a cancel, a crash) are settled before that call.
 *
 * Lock order: a producer's lock, then a future's, then a set's or a notifier's.
 */
#ifndef COVEY_FUTURE_FUTURE_H
#define COVEY_FUTURE_FUTURE_H

#include "base/list.h"
#include "base/this_thread.h"
#include "cache/buffer_cache.h"
#include "linux/sync.h"

#include <covey.h>

#include <stdalign.h>

struct covey__source;
struct covey__notifier;
struct covey__snapshot;

/* How often a thread tries again after `run_here` has asked for that. */
#define COVEY__RUN_AGAIN_NS INT64_C(1000000)

/* What a source does for its futures. Each may be called for a future that has just ended. */
struct covey__source_ops {
    /* These return whether they took effect. `cancel` ends the future before it returns true. */
    bool (*cancel)(struct covey__source *source, covey_future *future);
    bool (*stop)(struct covey__source *source, covey_future *future); /* optional */

    bool (*started)(struct covey__source *source, covey_future *future);

    /*
     * Optional: runs the work in the calling thread, if that is the source's to use. Returns false
     * if the work is not ready: a thread that waits for it must then try again now and then.
     */
    bool (*run_here)(struct covey__source *source, covey_future *future);

    /*
     * Optional: waits instead of covey__wait_asleep(), lending the thread to the source. It
     * may return early. A deadline of 0 asks it only to catch up. With `exclusive`, nothing but
     * the source itself can end the wait.
     */
    void (*wait)(struct covey__source *source, const struct covey__wait *wait, bool exclusive);

    /* Optional: a future has gained a listener, so it must end without anybody waiting for it. */
    void (*listened)(struct covey__source *source);

    /* Optional: the thread for callbacks. Without it they run in the thread that ends the future.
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
    COVEY__FUTURE_ENDED = 16
};

/*
 * `word` and `references` are anybody's. `listeners` is guarded by the lock bit. Everything from
 * `payload` on is the producer's until the future ends, and then constant.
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
    struct covey__listener *listeners;
    void *payload; /* the result, or a message and its terminator: `small`, or a buffer */
    union {
        alignas(max_align_t) unsigned char small[16];
        _Atomic(struct covey__snapshot *) snapshot; /* anybody's: a copy of the buffer, or NULL */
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
    bool has_backtrace; /* it follows the message's terminator, and has one too */
    uint8_t size_class; /* constant: for a block from covey__job_cache_get(), and otherwise 0 */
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

/* True in a thread for which some source's `run_here` may do something. */
static inline bool covey__thread_runs_tasks(void)
{
    return covey__this_thread()->source != NULL;
}

/* Starts a pending future with one reference for the producer and one for its caller. */
void covey__future_init(covey_future *future, struct covey__source *source);

/* Replaces the payload with `size` unset bytes. Returns NULL, leaving none, if memory is short. */
void *covey__future_reserve(covey_future *future, struct covey__buffer_cache *buffer_cache,
                            size_t size);

/* Replaces the payload with a message. If memory is short, the status's own text stands in. */
void covey__future_set_message(covey_future *future, const char *text, size_t length);
void covey__future_format(covey_future *future, const char *format, ...) COVEY__PRINTF(2, 3);

/* Replaces the backtrace. It outlasts a change of message, but no other change of the payload. */
void covey__future_set_backtrace(covey_future *future, const char *text, size_t length);

/* A copy of a large result, made once and valid as long as the future; NULL if there is no room. */
struct covey__snapshot *covey__future_snapshot(covey_future *future);

/* Ends the future, wakes and tells everybody, and drops the producer's reference. */
void covey__future_end(covey_future *future, int status);

/*
 * A new future that has ended as `model` has, or NULL if memory is short. If that succeeded, this
 * one has the given result.
 */
covey_future *covey__future_like(const covey_future *model, const void *result, size_t size);

/* Waits out the moment in which listeners already know of the end. */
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

/* covey_future_cancel() for a future known to be good, which leaves covey_last_error() alone. */
bool covey__future_try_cancel(covey_future *future);

/* Waits, through the source if that wants the thread. `source` may be NULL. */
void covey__source_wait(struct covey__source *source, const struct covey__wait *wait,
                        bool exclusive);

/* covey_promise_return() for a result in a buffer from covey__buffer_new(), which it takes. */
int covey__promise_give(covey_promise *promise, void *buffer, size_t size);

/* Adds a listener, who must keep the future alive. Returns false if the future has ended. */
bool covey__future_listen(covey_future *future, struct covey__listener *listener);

/* Takes a listener off, so that its `notify` is never called. If that has finished, gives false. */
bool covey__future_unlisten(covey_future *future, struct covey__listener *listener);

#endif
