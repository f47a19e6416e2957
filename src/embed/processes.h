/* The owner's side of a pool of processes that a host starts and reaps. */
#ifndef COVEY_EMBED_PROCESSES_H
#define COVEY_EMBED_PROCESSES_H

#include "embed/pool.h"
#include "embed/system.h"

#include <signal.h>

struct covey__job;

/*
 * Starts no worker and no thread, so that the host can fork first. For each worker the host calls
 * covey__host_reserve(), starts a process that has the params and their descriptors, and calls
 * covey__host_adopt() or covey__host_start_failed(). It also calls covey__host_supervise(): a pool
 * that is shut down before that kills its workers, and breaks if it has jobs. The back end watches
 * and kills these processes, and says when one is wanted; a thread of the host, in
 * covey__host_wait(), reaps and starts them.
 */
covey__backend_new_fn covey__hosted_processes_new;

enum {
    COVEY__WORKER_FDS = 5
};

/* What a process needs to become a worker. Plain data; the descriptors stay the pool's. */
struct covey__worker_params {
    int32_t fds[COVEY__WORKER_FDS]; /* the worker may have them under other numbers */
    int32_t index;
    int32_t owner;
    uint64_t mark;
};

/* Reserves an empty slot. COVEY_ECLOSED if none is past its pause, or the pool is ending. */
int covey__host_reserve(struct covey__backend *backend, struct covey__worker_params *params);

/*
 * Names the process in a reserved slot. `sentinel` must be readable once that has ended, and is
 * borrowed until covey__host_reaped(). With -1, the back end opens a descriptor of its own.
 */
void covey__host_adopt(struct covey__backend *backend, int index, pid_t pid, int sentinel);

/*
 * Gives a reserved slot up, and pauses it. A pool that has had jobs and no worker for 10 s breaks,
 * with "it has no worker, and `why`". A NULL `why` is for a start that was interrupted, and brings
 * no pause. A process that was started all the same is refused by covey__worker_attach(); if it is
 * past that, this call kills it, waits for its death and reaps it.
 */
void covey__host_start_failed(struct covey__backend *backend, int index, const char *why);

/*
 * Says that workers hold state. If the pool has only ever had room for one, and that dies between
 * tasks, the next task ends as if it had been running.
 */
void covey__host_keep_state(struct covey__backend *backend);

/* Has a worker wanted in every slot within the pool's size, whether there are jobs or not. */
void covey__host_fill_slots(struct covey__backend *backend);

/*
 * The message of a broken pool may end in this character, one that names a kind, and data for the
 * host. That of a COVEY__STACK_ATTACHMENT is a pid, a newline and the start of a stack.
 */
#define COVEY__ATTACHMENT '\x1e'
#define COVEY__STACK_ATTACHMENT 's'

/* A worker that is not ready so long after it has attached breaks the pool, with its stack. */
void covey__host_limit_initializers(struct covey__backend *backend, int64_t limit_ns);

/* What is going on in a slot. */
struct covey__worker_activity {
    struct covey__job *job; /* that it runs, or NULL. The caller frees the future. */
    int64_t running_ns;     /* for how long */
    bool is_starting;       /* a worker is wanted or on its way, and is not yet ready */
    bool is_leaving;        /* the worker takes no more tasks, and still has its slot */
};

struct covey__worker_activity covey__host_activity(struct covey__backend *backend, int index);

/* Starts the supervisor thread, if it has not started. After a failure it may be called again. */
int covey__host_supervise(struct covey__backend *backend);

enum covey__host_event {
    COVEY__HOST_EXITED,  /* reap the process of slot `*index`, and call covey__host_reaped() */
    COVEY__HOST_START,   /* reserve, start and adopt one worker */
    COVEY__HOST_FINISHED /* the pool has finished, and every exit has been given */
};

/*
 * Blocks until the host has something to do. A worker is wanted for an empty slot that has had a
 * worker or a failed start, once its pause is over, and for any other while there are more jobs
 * than workers. None is wanted in a pool that is drained or stopping.
 */
int covey__host_wait(struct covey__backend *backend, int *index);

/* Whether a worker is wanted now, in that sense. Another thread may have started it since. */
bool covey__host_wants_worker(struct covey__backend *backend);

/*
 * Empties the slot. The worker's task waits up to two seconds for this, and only if the back end
 * cannot read the exit status itself. Returns true if the worker died between tasks and nobody had
 * asked for that; `*exit` is then all that is known of how.
 */
bool covey__host_reaped(struct covey__backend *backend, int index, struct covey__exit *exit);

/* The most bytes of a stack's text. */
#define COVEY__STACK_TEXT_SIZE 32768

/* Asks a worker for its stack. A process that has no handler for it ignores it. */
#define COVEY__STACK_SIGNAL SIGURG

/*
 * Asks the worker that runs a job for its stack, and waits up to a second. Returns the length of
 * the text, which is 0 if the job does not run or the worker does not answer.
 */
size_t covey__host_stack(struct covey__backend *backend, struct covey__job *job,
                         char text[COVEY__STACK_TEXT_SIZE]);

/* Whether covey__worker_call_host() has been called since this was. Nothing wakes the host. */
bool covey__host_take_call(struct covey__backend *backend);

/*
 * The throttle: no task starts while too many bytes of results wait for their callbacks. `change`
 * is 1 when a task or map gets a callback, and -1 when it has been received.
 */
void covey__throttle_expect(struct covey__backend *backend, int change);

/* A result of `size` bytes has been received, and has begun to wait for its callback. */
void covey__throttle_add(struct covey__backend *backend, size_t size);

/* The host has received all that has ended. It says so each time that it has been woken. */
void covey__throttle_caught_up(struct covey__backend *backend);

/* This thread is about to wait for a task, by other means than the pool's own waits. */
void covey__throttle_note_indirect_wait(struct covey__backend *backend);

/* This thread is about to run a callback. `size` is what was added for it, or 0. */
void covey__throttle_take(struct covey__backend *backend, size_t size);

#endif
