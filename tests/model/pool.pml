/*
 * A process pool's protocol: claim, cancel, kill, death, and sleep and wake-up.
 *
 * Each inline has the name of the C function that it mirrors, and each step is one access to
 * shared memory. Steps are sequentially consistent, as those in the C are. There are no timers, so
 * a wake-up that the supervisor's tick would make good in the C is a hang here. Left out are the
 * backlog, the reuse of slots, naps, retries and full rings.
 *
 * A scenario may have TWO_WAITERS, MEDDLING (a cancel or a stop) and a DEATH (at any step). It
 * names which of the ROSTER and the BELL it has in full: both together with a fault make too many
 * states, so one is then replaced by an ideal. Every other name that is tested with #ifdef breaks
 * the protocol, to show that the checks can fail.
 */

#define WORKERS 2
#define TASKS 2
#define NOBODY 255

mtype = { FREE, READY, RUNNING, DONE, DOOMED };     /* a word's state */
mtype = { SUCCEEDED, CANCELLED, STOPPED, CRASHED }; /* an outcome; 0 until the future ends */

/* The notice, the commons and the lanes. */
byte tail;
mtype word[TASKS] = FREE;
byte word_worker[TASKS];
byte scout;
byte asleep;
byte bell;
byte ring[WORKERS * TASKS];
byte head[WORKERS];

#define ON_RESULT 1
#define ON_EMPTY 2
#define LEADER 4

/* The kernel. */
bool sleeps_on_roster[WORKERS];
bool sleeps_on_bell;
bool alarm;
bool killed[WORKERS];
bool dead[WORKERS];

/* The owner's own memory, under its lock. */
bool locked;
mtype outcome[TASKS];
byte jobs;
byte consumed[WORKERS];
byte victim[WORKERS] = NOBODY;
byte leader = NOBODY; /* the task that it waits for */
bool leader_asleep;
byte followers;

/* What only the checks know. */
byte runs[TASKS];
byte shots;          /* kills from outside that have not cost a task yet */
bool task_0_is_slow; /* it ends only after task 1, which so must not wait behind it */

#include "roster.pml"
#include "worker.pml"
#include "owner.pml"

proctype other_waiter()
{
    await(0)
}

/* SIGKILL from outside. */
proctype fate()
{
    if
    :: atomic { killed[0] = true; shots++ }
    :: atomic { killed[1] = true; shots++ }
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
#ifdef MEDDLING
        run server();
#endif
#ifdef DEATH
        run fate();
#endif
    }
    submit(0);
#ifdef TWO_WAITERS
    run other_waiter();
#endif
    submit(1);
#ifdef MEDDLING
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
