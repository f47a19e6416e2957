/*
 * A process pool's protocol: claim, cancel, kill, death, and sleep and wake-up.
 *
 * Each inline is named after the C function that it mirrors, and each step is one access to
 * shared memory. Steps are sequentially consistent, as those in the C are. There are no timers, so
 * a wake-up that the supervisor's tick would make good in the C is a hang here. Left out are the
 * backlog, the reuse of entries, naps, retries and full rings.
 *
 * A scenario may have TWO_WAITERS, a CANCEL_OR_STOP and a DEATH (at any step). It names which of
 * the protocols WAKEUP and NOTIFY it has in full: both together with a fault make too many states,
 * so one is then replaced by an ideal. Every other name that is tested with #ifdef breaks the
 * protocol, to show that the checks can fail.
 */

#define WORKERS 2
#define TASKS 2
#define NOBODY 255

mtype = { FREE, READY, RUNNING, DONE, KILLING };     /* a word's state */
mtype = { SUCCEEDED, CANCELLED, STOPPED, CRASHED }; /* an outcome; 0 until the future ends */

/* The arena's header, the board and the channels. */
byte tail;
mtype word[TASKS] = FREE;
byte word_worker[TASKS];
byte searcher;
byte asleep;
byte notify;
byte ring[WORKERS * TASKS];
byte head[WORKERS];

#define ON_RESULT 1
#define ON_EMPTY 2
#define LEADER 4

/* The kernel. */
bool worker_sleeps[WORKERS];
bool leader_sleeps;
bool supervisor_woken;
bool killed[WORKERS];
bool dead[WORKERS];

/* The owner's own memory, under its lock. */
bool locked;
mtype outcome[TASKS];
byte jobs;
byte consumed[WORKERS];
byte killed_job[WORKERS] = NOBODY;
byte leader = NOBODY; /* the task that it waits for */
bool leader_asleep;
byte followers;

/* What only the checks know. */
byte runs[TASKS];
byte outside_kills;          /* kills from outside that have not cost a task yet */
bool task_0_is_slow; /* it ends only after task 1, which so must not wait behind it */

#include "wakeup.pml"
#include "worker.pml"
#include "owner.pml"

proctype other_waiter()
{
    await(0)
}

/* SIGKILL from outside. */
proctype outside_killer()
{
    if
    :: atomic { killed[0] = true; outside_kills++ }
    :: atomic { killed[1] = true; outside_kills++ }
    fi
}

init
{
    byte index;
    atomic {
        if
        :: task_0_is_slow = true
        :: skip
        fi;
        run worker(0);
        run worker(1);
        run supervisor();
#ifdef CANCEL_OR_STOP
        run server();
#endif
#ifdef DEATH
        run outside_killer();
#endif
    }
    submit(0);
#ifdef TWO_WAITERS
    run other_waiter();
#endif
    submit(1);
#ifdef CANCEL_OR_STOP
    if
    :: cancel(0)
    :: stop(0)
    fi;
#endif
    await(1);
#ifndef TWO_WAITERS
    await(0);
#endif
}
