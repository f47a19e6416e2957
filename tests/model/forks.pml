/*
 * Rules F1 to F6 of src/backend/thread/forks.md, on one deque. Inlines mirror forks.h and forks.c.
 *
 * The owner runs a fork that it has stolen from the joiner, and makes forks of its own. The joiner
 * may steal those, and so may an idle worker, which may also turn to other work for good. The owner
 * then makes a fork for an unrelated task. Waking idle workers is the subject of wakeup.pml.
 *
 * With BLOCKING, the owner's first call ends only when the two forks before it have started, and
 * the idle worker never returns from one. Every other name that is tested with #ifdef breaks the
 * protocol, to show that the checks can fail.
 */

#define FIRST 0
#define OUTER 1
#define INNER 2
#define UNRELATED 3
#define NONE 4

/* The deque. */
byte head;
byte tail;
byte forks[2];
bool locked;
bool runs_joiners_fork = true; /* `running` */

/* The state of the joiner's fork, and of the owner's. */
bool has_sleeper;
bool joiners_is_done;
bool joiner_sleeps;
bool done[4];

/* What only the checks know. */
bool is_open[4];
byte starts[4];

#define LOCK atomic { !locked -> locked = true }
#define UNLOCK locked = false

inline wake_joiner()
{
    if
    :: atomic { has_sleeper -> has_sleeper = false }; joiner_sleeps = false
    :: else
    fi
}

inline start(fork)
{
    atomic { assert(is_open[fork] && starts[fork] == 0); starts[fork]++ }
}

inline push(fork)
{
    atomic { forks[tail] = fork; is_open[fork] = true };
#ifdef LOOK_BEFORE_PUBLISHING
    was_empty = head >= tail;
    tail++;
#else
    tail++;
    was_empty = head >= tail - 1;
#endif
    if
    :: atomic { was_empty && runs_joiners_fork -> was_empty = false }; wake_joiner()
    :: else -> was_empty = false
    fi
}

inline pop(fork)
{
#ifdef POP_READS_FIRST
    is_stolen = head >= tail;
    tail--;
#else
    tail--;
    is_stolen = head > tail;
#endif
    if
    :: is_stolen ->
#ifndef POP_WITHOUT_LOCK
       LOCK;
#endif
       is_stolen = head > tail;
       if
       :: is_stolen -> head = tail
       :: else
       fi;
#ifndef POP_WITHOUT_LOCK
       UNLOCK
#endif
    :: else
    fi;
    if
    :: atomic { is_stolen -> is_stolen = false };
       done[fork]
    :: else -> start(fork)
    fi;
    is_open[fork] = false
}

inline take_oldest()
{
    do
    :: head < tail ->
       head++;
       if
#ifdef THIEF_READS_ONCE
       :: true -> found = forks[head - 1]; break
#else
       :: head <= tail -> found = forks[head - 1]; break
       :: else ->
          head--;
#ifdef THIEF_GIVES_UP
          break
#endif
#endif
       fi
    :: else -> break
    od
}

inline steal(is_joiner)
{
    if
    :: head < tail && (!is_joiner || runs_joiners_fork) ->
       LOCK;
       if
#ifdef ANCESTRY_WITHOUT_LOCK
       :: true -> take_oldest()
#else
       :: !is_joiner || runs_joiners_fork -> take_oldest()
       :: else
#endif
       fi;
       UNLOCK;
       if
#ifndef THIEF_WAKES_NOBODY
       :: found != NONE && found != UNRELATED && head < tail -> wake_joiner()
#endif
       :: else
       fi
    :: else
    fi
}

inline finish()
{
    atomic { done[found] = true; found = NONE }
}

active proctype owner()
{
    bool was_empty;
    bool is_stolen;
    push(FIRST);
    pop(FIRST);
    push(OUTER);
    push(INNER);
#ifdef BLOCKING
    starts[OUTER] && starts[INNER]
#else
    pop(INNER);
    pop(OUTER);
    LOCK;
    runs_joiners_fork = false;
    UNLOCK;
    joiners_is_done = true;
    wake_joiner();
    push(UNRELATED);
    pop(UNRELATED)
#endif
}

active proctype joiner()
{
    byte found = NONE;
    do
    :: joiners_is_done -> break
    :: else ->
#ifdef SLEEP_WITHOUT_LOOKING
       steal(true);
       has_sleeper = true;
#else
       has_sleeper = true;
       steal(true);
#endif
       if
       :: found != NONE ->
          assert(found != UNRELATED);
          start(found);
          finish()
       :: else ->
          joiner_sleeps = has_sleeper && !joiners_is_done;
#ifdef BLOCKING
end_asleep:
#endif
          !joiner_sleeps
       fi
    od
}

active proctype idle_worker()
{
    byte found = NONE;
    do
    :: break
    :: steal(false);
       if
       :: found != NONE ->
          start(found);
#ifdef BLOCKING
          if
          :: found != FIRST -> break
          :: else
          fi;
#endif
          finish()
       :: else
       fi
    od
}
