/*
 * Back-pressure from a host's callbacks.
 *
 * The engine collects every result as it comes, so results would pile up in the owner behind a
 * callback that is slower than the workers. While too many bytes wait for their callbacks, no job
 * is on the board. Jobs that have started run on, and their results are collected as usual.
 *
 * Only the host knows which results have callbacks, and it may lag behind the workers. So while it
 * expects any callback, every result counts from its collection until the host has seen it.
 *
 * A callback that waits for the pool would then wait for itself, so its wait lifts the throttle
 * until the next callback begins.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_THROTTLE_H
#define COVEY_BACKEND_PROCESS_OWNER_THROTTLE_H

#include "backend/backend.h"
#include "embed/processes.h"

#include <pthread.h>

struct covey__owner;

/* The owner's lock guards the writing of all but `expected` and `callback_thread`. */
struct covey__throttle {
    uint64_t waiting_bytes;        /* of results that wait for their callbacks */
    _Atomic uint64_t unseen_bytes; /* of results that may do so */
    int64_t host_deadline;         /* for seeing any of those */
    atomic_bool host_is_stuck;     /* it has missed that, and none count until it catches up */
    atomic_size_t expected;        /* tasks and maps that have callbacks, and are not received */
    bool awaits_callbacks;         /* too many bytes wait */
    bool awaits_host;              /* too many may, with the unseen ones */
    bool is_on;
    atomic_bool is_lifted;
    _Atomic pthread_t callback_thread;
};

/* These are called under the owner's lock. */

/* A result has been collected. It takes effect at the next update. */
void covey__throttle_note_result(struct covey__throttle *throttle, size_t size);

/*
 * Turns the throttle on or off as the counts and the time ask. The caller then refills the board.
 * Every collection calls it, so the supervisor does at least once a second.
 */
void covey__throttle_update(struct covey__owner *owner);

/* This thread is about to wait for the pool. */
void covey__throttle_note_wait(struct covey__owner *owner);

#endif
