/*
 * Back-pressure from a host's callbacks.
 *
 * The engine collects every result as it comes, so results would pile up in the owner behind a
 * callback that is slower than the workers. While too many bytes wait for their callbacks, no job
 * is on the board. Jobs that have started run on, and their results are collected as usual.
 *
 * A callback that waits for the pool would then wait for itself, so its wait lifts the throttle
 * until the next callback begins.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_THROTTLE_H
#define COVEY_BACKEND_PROCESS_OWNER_THROTTLE_H

#include "backend/backend.h"
#include "embed/processes.h"

#include <pthread.h>

/* The owner's lock guards all but `callback_thread`, which only that thread writes. */
struct covey__throttle {
    uint64_t waiting_bytes;
    bool is_on;
    atomic_bool is_lifted; /* it is also read without the lock, by the thread that writes it */
    _Atomic pthread_t callback_thread;
};

/* This thread is about to wait for the pool, and holds the owner's lock. */
void covey__throttle_note_wait(struct covey__backend *backend);

#endif
