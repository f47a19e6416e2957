/* A window's state, which the files of this folder share. */
#ifndef COVEY_POOL_MAP_WINDOW_STATE_H
#define COVEY_POOL_MAP_WINDOW_STATE_H

#include "embed/map.h"
#include "pool/group.h"
#include "pool/run.h"

#include <pthread.h>

/* For window_lazy.c. The window's `submit_lock` guards what follows `thread`. */
struct covey__run_timer {
    bool has_thread; /* these two are the reading thread's own */
    pthread_t thread;
    struct covey__run_writer *writer; /* the run that is being filled, or NULL */
    uint64_t runs;                    /* counts those */
    bool is_asleep;
    bool is_stopped;
    covey__futex changed; /* an event */
};

/*
 * Items are counted from 0 as they are submitted; `group.next_index` is that count. The group's
 * lock guards what follows `group`. Lock order: `submit_lock`, then the pool's, then the group's.
 */
struct covey__window {
    struct covey__window_settings settings; /* constant, but for `most` */
    covey_pool *pool;
    covey__futex *host_event; /* the pool's, or NULL; it outlasts the pool */
    size_t workers;
    bool takes_runs;
    struct covey__reservation reservation;

    /* Held while jobs are submitted, and by whoever must not find them half submitted. */
    covey__mutex submit_lock;
    atomic_int status; /* written under both locks: why the input is closed, or COVEY_OK */
    struct covey__run_timer timer;

    /* Not on the reader's stack, which a greenlet may swap out while the timer is at work. */
    struct covey__run_writer writer;

    /* The reading thread's own. */
    size_t quick_reads;   /* of a lazy input: how many items in a row came at once */
    size_t item_size;     /* of the latest item */
    size_t latest_run;    /* the items of the latest read, if that made a run */
    size_t takes_to_go;   /* on demand: until there is room for a whole run */
    size_t ahead;         /* the most pending jobs, for now */
    int64_t slow_read_ns; /* how long the latest read took, if that was long */

    struct covey__group group;
    uint64_t received;
    uint64_t taken;
    size_t receiving;        /* jobs that are between the ended list and the ring */
    size_t result_size;      /* of the latest result */
    uint64_t measured_items; /* recent ones, and the time that they took to run */
    uint64_t measured_ns;
    bool discards;
    bool is_complete;

    /* A ring of outcomes in the order of taking. A NULL value has not been received yet. */
    struct covey__outcome *ring;
    size_t capacity;
};

static inline struct covey__outcome *covey__window_outcome(struct covey__window *window,
                                                           uint64_t position)
{
    return &window->ring[position & (window->capacity - 1)];
}

/* Whether the next outcome is there to be taken. Needs the group's lock. */
static inline bool covey__window_has_next(const struct covey__window *window)
{
    return window->ring && window->ring[window->taken & (window->capacity - 1)].value;
}

/* window.c */

/* Submits all of the jobs, or none. Needs `submit_lock`. */
int covey__window_submit(struct covey__window *window, struct covey__job **jobs, size_t count);

/* Gives what `receive` does, or COVEY_EEND if there is no job to receive. */
int covey__window_receive_batch(struct covey__window *window);

/* Tells the user and the consumers if the last item has been received. */
void covey__window_check_complete(struct covey__window *window);

/* Waits through the user's `wait`, lending the thread to the pool if a job is pending. */
int covey__window_wait(struct covey__window *window, const struct covey__wait *wait,
                       bool exclusive);

/* window_lazy.c: for the reading thread. */

/* Notes how long a lazy input took to give so many items. */
void covey__window_note_reads(struct covey__window *window, size_t items, int64_t taken_ns);

/*
 * Between these two calls, a timer submits a half-filled run if the input stalls. If the first
 * returns false, make a job for each item instead.
 */
bool covey__window_watch_run(struct covey__window *window, struct covey__run_writer *writer);
void covey__window_unwatch_run(struct covey__window *window);

/* When the reading ends. */
void covey__window_stop_timer(struct covey__window *window);

/* window_runs.c */

#define COVEY__RECEIVED_AT_ONCE 256
#define COVEY__SHORTEST_RUN 8

static inline size_t covey__least(size_t one, size_t other)
{
    return one < other ? one : other;
}

/* These two need the group's lock. The second gives 0 while each item is to have a job. */
void covey__window_measure(struct covey__window *window, struct covey__job *job);
size_t covey__window_run_size(const struct covey__window *window);

/*
 * Receives up to COVEY__RECEIVED_AT_ONCE items, and takes those that are `done` off the run's
 * front. The status is that of the user's `receive_run`.
 */
int covey__window_receive_run(struct covey__window *window, struct covey__job *job,
                              struct covey__outcome *outcomes, size_t *done);

/* window_input.c */

/*
 * Reads what there is room for, on demand. It waits for room until the deadline only if there is no
 * outcome to wait for instead. Gives COVEY_OK if it stopped only to let outcomes through,
 * COVEY_ETIMEDOUT if there is no more to read for now, or COVEY__EINTERRUPTED.
 */
int covey__window_top_up(struct covey__window *window, int64_t deadline);

#endif
