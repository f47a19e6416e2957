/*
 * A map's window: how far to read the input ahead, in what order to hand the outcomes back, and
 * what to cancel. covey_map and every Python map are its users.
 *
 * An item goes through four steps:
 *
 *   read        the user's `read` makes its job, in a batch, and the window submits that
 *   ended       the pool moves the job to the ended list of the window's group
 *   received    the user's `receive` turns the job into a value, in the order of ending
 *   taken       covey__window_next() hands the value back, in the window's order
 *
 * One thread at a time reads. Any number may receive and take. Once items have proved tiny, many
 * share one job, a run, and `read_run` and `receive_run` are called instead of `read` and
 * `receive`. A window may instead be one of chunks. Those go through `read` and `receive` as single
 * jobs do, and count for all of their items.
 */
#ifndef COVEY_EMBED_MAP_H
#define COVEY_EMBED_MAP_H

#include "embed/run.h"

#define COVEY__WINDOW_BATCH 128
/* An item of this size should end its batch. */
#define COVEY__LARGE_ITEM 4096

struct covey__window;

struct covey__outcome {
    void *value;
    uint64_t index : 63; /* of the item */
    uint64_t failed : 1; /* set and read only by the window's user */
};

/* All are called with no lock held. */
struct covey__window_ops {
    /*
     * Makes jobs of the window's group for up to `most` items, each with its room, and waits for no
     * room. Gives COVEY_OK, COVEY_ETIMEDOUT for want of room, COVEY__EFULL for want of a chunk's
     * storage, COVEY__EINTERRUPTED, or a status that closes the input: COVEY_EEND after the last
     * item. The `*count` jobs are submitted in each case.
     */
    int (*read)(void *context, struct covey__job **jobs, size_t most, size_t *count);

    /* Optional: a batch has been submitted. It may give COVEY__EINTERRUPTED. */
    int (*submitted)(void *context);

    /* Optional: lets go of what `read` put in a job that the pool has refused. */
    void (*refused)(void *context, struct covey__job *job);

    /*
     * Turns the first `*done` jobs, at least one, into their outcomes' `value`, and takes over
     * their references. Gives COVEY_OK, COVEY_ETIMEDOUT if that has taken long, or
     * COVEY__EINTERRUPTED.
     */
    int (*receive)(void *context, struct covey__job **jobs, struct covey__outcome *outcomes,
                   size_t count, size_t *done);

    /*
     * Optional: begins a run, and adds the next items for as long as they suit one. It may add
     * none, and then `read` is called. It gives a status as that does, but never lacks room.
     */
    int (*read_run)(void *context, struct covey__run_writer *writer);

    /*
     * With `read_run`: sets the values of `count` items of a run that has ended, and leaves the job
     * to the window. Their results are the entries of `list` from `offset` on; if that is NULL,
     * each has the job's own outcome. `done` and the status are as for `receive`.
     */
    int (*receive_run)(void *context, struct covey__job *job, const void *list, size_t offset,
                       struct covey__outcome *outcomes, size_t count, size_t *done);

    /* Frees a value that nobody will take. It is never given NULL. */
    void (*discard)(void *value);

    /*
     * Optional: covey__source_wait() for a host that must let others run meanwhile. It may return
     * early, or give COVEY__EINTERRUPTED. A NULL `wait` is only a pause in a long stretch of work.
     */
    int (*wait)(void *context, struct covey__source *source, const struct covey__wait *wait,
                bool exclusive);

    /*
     * Optional: called once, when the input is closed and every item has been received. That is
     * before the pool drains.
     */
    void (*complete)(void *context);
};

enum covey__reading {
    COVEY__READ_ON_DEMAND, /* by covey__window_next(), as outcomes are taken */
    COVEY__READ_AT_ONCE,   /* by covey__window_feed(), to the end */
    COVEY__READ_PACED      /* by covey__window_feed(), a bounded way ahead of the workers */
};

/* What kind of input it is, which says for how long it may hold later jobs back. */
enum covey__input {
    COVEY__INPUT_IN_MEMORY, /* to its end */
    COVEY__INPUT_SIZED,     /* unless one item is long in coming */
    COVEY__INPUT_UNSIZED    /* for a bounded time */
};

struct covey__window_settings {
    const struct covey__window_ops *ops;
    void *context;
    enum covey__reading reading;
    enum covey__input input;
    int priority;        /* of its jobs, if it keeps a place or is paced */
    bool batches;        /* an item need not be submitted before the next is read */
    bool has_chunks;     /* `read` gives one chunk at a time; the window must discard */
    bool puts_values;    /* `read` may call covey__window_put() */
    bool fills_at_first; /* covey__window_feed() fills the window however slow the input is */
    bool as_completed;   /* otherwise outcomes come in the order of the items */
    bool keeps_open;     /* a pool that drains waits for the rest of the input */
    bool keeps_place;    /* and later jobs wait behind it, until the window is full */
    bool wakes_host;     /* when its last job ends */
    size_t most;         /* items read and not taken; 0 for no bound */
    size_t most_bytes;   /* and their likely size, once there are two for each worker; or 0 */
};

/* The pool must outlast the reading, which ends when the input is closed. */
int covey__window_new(struct covey__window **window, covey_pool *pool,
                      const struct covey__window_settings *settings);

/* Discards every outcome, also of jobs that have yet to end, which are never received. */
void covey__window_free(struct covey__window *window);

/* The `context` of the settings of the window that a job belongs to. */
void *covey__job_window_context(struct covey__job *job);

/* Whether a job that `read` has just made is large or held, and so should end its batch. */
bool covey__job_ends_batch(struct covey__job *job);

/* For `read`. */
struct covey__group *covey__window_group(struct covey__window *window);
const struct covey__reservation *covey__window_reservation(struct covey__window *window);

/*
 * Reads until the input is closed or, on demand, until the window is full. Gives COVEY_OK or
 * COVEY__EINTERRUPTED, after which any thread may call it again.
 */
int covey__window_feed(struct covey__window *window);

/* From now on later jobs wait behind the rest of the input, as with `keeps_place`. */
int covey__window_take_place(struct covey__window *window);

/*
 * Takes the next outcome: COVEY_OK. Otherwise COVEY_ETIMEDOUT, COVEY__EINTERRUPTED or, after the
 * last, COVEY_EEND. In a window that discards, it is a wait for that end.
 */
int covey__window_next(struct covey__window *window, int64_t deadline,
                       struct covey__outcome *outcome);

/*
 * Takes up to `most` outcomes that are ready, without waiting, and returns how many. It leaves
 * those whose removal would let more of the input be read. One consumer at a time may call it.
 */
size_t covey__window_take_ready(struct covey__window *window, struct covey__outcome *outcomes,
                                size_t most);

/* Receives the jobs that have ended, but stops at a slow batch once the deadline has passed. */
int covey__window_receive(struct covey__window *window, int64_t deadline);

/* Reads no more. Returns false if the input was closed already, and then keeps the first status. */
bool covey__window_close(struct covey__window *window, int status);

/* The status that closed the input, or COVEY_OK. */
int covey__window_status(struct covey__window *window);

/* Cancels, or also stops, the jobs in a range of indices. Returns whether any ends that way. */
bool covey__window_cancel(struct covey__window *window, uint64_t from_index, uint64_t to_index,
                          bool stop);

/* Changes the bound on the items that are read and not taken. */
void covey__window_set_most(struct covey__window *window, size_t most);

/* From now on outcomes are discarded as they are received. */
void covey__window_discard(struct covey__window *window);

/* For `read` in a window that discards: passes over so many indices. */
void covey__window_skip(struct covey__window *window, uint64_t count);

/*
 * For `read`, while it has made no job: gives the next item a value that needs none. It takes the
 * value over, and gives COVEY_OK or a status that closes the input.
 */
int covey__window_put(struct covey__window *window, void *value);

/* Submits what a lazy input has given so far, so that no later call overtakes that. */
void covey__window_submit_read_items(struct covey__window *window);

/* The items that have been received or skipped, or have finished in a chunk. */
uint64_t covey__window_done(struct covey__window *window);

/* Whether it is closed and all its jobs have ended. Some may still have to be received. */
bool covey__window_has_ended(struct covey__window *window);

/* Calls `visit` for each value that waits to be taken, under the lock, until it gives nonzero. */
int covey__window_visit(struct covey__window *window, int (*visit)(void *value, void *context),
                        void *context);

#endif
