/*
 * Rule W7 of src/backend/wakeup.md: a loop's caller borrows the slot of an idle worker thread,
 * while another thread submits jobs. Inlines mirror src/backend/thread/loan.c and worker.c.
 *
 * There are no timers, so a lender sleeps until it is woken. With SLOW_RANGE, the caller's range in
 * the last loop ends only after the one job. Otherwise the first of two jobs ends only after the
 * second. Every other name that is tested with #ifdef breaks the protocol, to show that the checks
 * can fail.
 */

#define WAKEUP
#define WORKERS 2
#ifndef LENDER
#define LENDER 1
#endif
#ifndef LOOPS
#define LOOPS 1 /* 2 takes over twice as long */
#endif
#ifdef SLOW_RANGE
#define JOBS 1
#else
#define JOBS 2
#endif

mtype = { BUSY, IDLE, LENT, RETURNED }; /* a slot */

byte searcher;
byte asleep;
bool worker_sleeps[WORKERS];
mtype slot[WORKERS] = BUSY;
byte submitted;
byte claimed;
bool has_range; /* a fork */

/* What only the checks know. */
byte ended;

#define HAS_WORK (has_range || claimed < submitted)
#define SHOULD_WAKE (HAS_WORK || slot[self] == LENT || slot[self] == RETURNED)
#define OTHERS(who) (3 & ~BIT(who))

#include "wakeup.pml"

inline wake_sleeper(who)
{
    if
    :: atomic { asleep & BIT(who) -> asleep = asleep & ~BIT(who) };
       worker_sleeps[who] = false
    :: else
    fi
}

inline wake_another(who)
{
    if
    :: asleep & OTHERS(who) -> wake_one_of(OTHERS(who))
    :: else
    fi
}

inline end_idleness()
{
    if
    :: atomic { was_idle -> was_idle = false; clear_searcher(self) };
       if
       :: HAS_WORK -> wake_one()
       :: else
       fi
    :: else
    fi
}

/* covey__wakeup_sleep() with should_wake_lender(). */
inline sleep_as_lender()
{
    atomic { asleep = asleep | BIT(self); seen = asleep };
    clear_searcher(self);
    if
    :: slot[self] != LENT -> is_wanted = HAS_WORK
    :: else ->
       if
#ifndef LENDER_WAKES_NOBODY
       :: HAS_WORK -> wake_another(self)
#endif
       :: else
       fi;
#ifndef LENDER_READS_ITS_SLOT_ONCE
       if
       :: slot[self] != LENT -> is_wanted = HAS_WORK
       :: else
       fi
#endif
    fi;
    atomic { worker_sleeps[self] = !is_wanted && asleep == seen; seen = 0; is_wanted = false };
end_lender_asleep:
    !worker_sleeps[self];
    asleep = asleep & ~BIT(self)
}

proctype worker(byte self)
{
    byte index;
    byte seen;
    bool was_idle;
    bool is_wanted;
    bool is_first;
    do
    :: atomic { claimed < submitted -> is_first = claimed == 0; claimed++ };
       end_idleness();
       atomic {
           !is_first || JOBS == 1 || ended > 0;
           is_first = false;
           ended++
       }
    :: atomic { has_range -> has_range = false };
       end_idleness()
    :: atomic { !HAS_WORK -> was_idle = true; slot[self] = IDLE };
       idle();
       do
       :: slot[self] == LENT -> sleep_as_lender()
       :: atomic { slot[self] != LENT -> slot[self] = BUSY; break }
       od
    od
}

inline return_slot()
{
#ifdef CALLER_LOOKS_BEFORE_RETURNING
    is_wanted = HAS_WORK;
    slot[LENDER] = RETURNED;
#else
    slot[LENDER] = RETURNED;
    is_wanted = HAS_WORK;
#endif
    if
    :: atomic { is_wanted -> is_wanted = false }; wake_sleeper(LENDER)
    :: else
    fi
}

/* A second loop may borrow a slot that has been returned. */
proctype caller()
{
    byte index;
    byte loops;
    bool is_wanted;
    mtype before;
end_no_loan:
    do
    :: atomic {
           loops < LOOPS && slot[LENDER] != BUSY;
           before = slot[LENDER];
           slot[LENDER] = LENT;
           loops++
       };
       if
       :: before == IDLE -> wake_sleeper(LENDER)
       :: else
       fi;
       atomic { has_range = true; before = 0 };
       wake_another(LENDER);
#ifdef SLOW_RANGE
       loops < LOOPS || ended == JOBS;
#endif
       has_range = false;
       return_slot()
    od
}

init
{
    byte index;
    atomic {
        run worker(0);
        run worker(1);
        run caller()
    }
    do
    :: submitted < JOBS -> submitted++; wake_one()
    :: else -> break
    od;
    ended == JOBS
}
