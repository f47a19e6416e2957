/*
 * covey_task_emit() and covey_future_next() in steps, for a host that encodes a value in place and
 * must not block while it holds a lock of its own.
 */
#ifndef COVEY_EMBED_STREAM_H
#define COVEY_EMBED_STREAM_H

#include <covey.h>

#include <stdalign.h>

/* A task waits while so many values, or values of so many bytes, have not been read. */
#define COVEY__VALUES_AHEAD 1024
#define COVEY__BYTES_AHEAD ((size_t)8 << 20)

/* One value of a stream, in a buffer from covey__buffer_new(). Its size counts against the
 * run-ahead, and so does `held`. */
struct covey__value {
    struct covey__value *next; /* the stream's */
    size_t size;
    size_t held; /* bytes that the host keeps elsewhere for it, up to COVEY__BYTES_AHEAD */
    alignas(max_align_t) unsigned char data[];
};

/*
 * The task's side. It waits for room, reserves a value, writes that, and publishes it. The first
 * two fail as covey_task_emit() does, but leave it to the host to fail the task.
 */

/* With `wait` it sleeps once. COVEY_ETIMEDOUT asks to be called again. */
int covey__task_await_room(covey_task *task, bool wait);

/* Gives NULL if there is no memory. */
void *covey__task_reserve_value(covey_task *task, size_t size);
void covey__task_publish_value(covey_task *task, size_t size, size_t held);

/* The reader's side. */

/* The next value that has arrived, or NULL. One thread at a time calls it, and frees the value. */
struct covey__value *covey__future_take_value(covey_future *future);
void covey__value_free(struct covey__value *value);

/*
 * COVEY_OK once a value has arrived; COVEY_EEND if the task has ended and none is left, or the
 * stream is closed; COVEY_ETIMEDOUT; or a failure. Even a poll has the engine look for values.
 */
int covey__future_await_value(covey_future *future, int64_t timeout_ns);

/*
 * For a reader in an event loop, which must also listen for the future's end. The next
 * value, or the end, raises the eventfd `fd` once; -1 takes that back. The engine keeps a
 * duplicate, so the caller may close its own at any time. Poll once more after this call.
 */
int covey__future_signal_value(covey_future *future, int fd);

/*
 * Says that no more values are wanted, for a task that could not be cancelled. Its next emit gives
 * COVEY_ECLOSED. If it runs in a process and has not ended a second later, it is stopped. One that
 * is between two attempts is stopped at once.
 */
void covey__future_close_stream(covey_future *future);

/* Says that this thread waits from now on for the pool's end, and so reads no stream. */
void covey__pool_expect_end(covey_pool *pool);

#endif
