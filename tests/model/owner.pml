/* src/process/dispatch.c, collect.c, seat.c and supervisor.c */

inline lock()
{
    atomic { !locked -> locked = true }
}

inline rouse()
{
    if
    :: leader_asleep -> atomic { leader_asleep = false; bell = 0 }; sleeps_on_bell = false
    :: else
    fi
}

inline unlock()
{
    if
    :: leader_asleep && outcome[leader] != 0 -> rouse(); locked = false
    :: atomic { else -> locked = false }
    fi
}

/* Every future ends once, and its outcome is true. */
inline conclude(task, how)
{
    assert(outcome[task] == 0);
    assert(how != SUCCEEDED || runs[task] == 1);
    assert(how != CANCELLED || runs[task] == 0);
    assert(how != CRASHED || shots > 0);
    shots = shots - (how == CRASHED);
    outcome[task] = how;
    jobs--
}

#define NEXT(seat) ring[seat * TASKS + consumed[seat]]

#define HAS_RESULT(seat) \
    (consumed[seat] < head[seat] && NEXT(seat) != victim[seat] && word[NEXT(seat)] == DONE)

inline collect_lane(seat)
{
    do
    :: atomic {
           HAS_RESULT(seat);
           conclude(NEXT(seat), SUCCEEDED);
           consumed[seat]++
       }
    :: else -> break
    od
}

inline collect()
{
    collect_lane(0);
    collect_lane(1)
}

#define SUPERVISORS_BELL (followers > 0 && jobs > 0 -> ON_EMPTY | ON_RESULT : 0)

inline settle()
{
    atomic { bell = (leader == NOBODY -> SUPERVISORS_BELL : bell) };
    collect()
}

inline submit(task)
{
#ifndef BELL
    atomic { !locked -> jobs++; word[task] = READY; tail++ };
#else
    atomic { lock(); jobs++; word[task] = READY; tail++ };
    if
    :: jobs == 1 && followers > 0 -> settle()
    :: else
    fi;
    unlock();
#endif
    wake_one()
}

inline cancel(task)
{
    lock();
    if
    :: atomic { word[task] == READY -> word[task] = FREE; conclude(task, CANCELLED) }
    :: else
    fi;
    unlock()
}

inline stop(task)
{
    lock();
    if
    :: atomic { word[task] == READY -> word[task] = FREE; conclude(task, CANCELLED) }
    :: else ->
        if
        :: atomic {
               outcome[task] == 0 && word[task] == RUNNING;
               word[task] = DOOMED;
               victim[word_worker[task]] = task
           }
        :: else
        fi
    fi;
    unlock()
}

inline sleep_on_bell(task)
{
#ifdef BELL_AFTER_LOOKING
    collect();
    bell = LEADER | ON_EMPTY | ON_RESULT;
#else
    bell = LEADER | ON_EMPTY | ON_RESULT;
    collect();
#endif
    if
    :: atomic { outcome[task] == 0 -> leader_asleep = true; locked = false };
       sleeps_on_bell = bell == (LEADER | ON_EMPTY | ON_RESULT);
       atomic { !sleeps_on_bell && !locked -> locked = true; leader_asleep = false };
       collect()
    :: else
    fi
}

/* A wait that is not exclusive, as on a set, leads only for a moment and then follows. */
inline lead(task)
{
    atomic { leader = task; bell = 0 };
    if
    :: do
       :: outcome[task] == 0 -> sleep_on_bell(task)
       :: else -> break
       od
    :: skip
    fi;
#ifdef LEADER_LEAVES_NO_BELL
    leader = NOBODY
#else
    atomic { leader = NOBODY; bell = SUPERVISORS_BELL };
    if
    :: SUPERVISORS_BELL != 0 -> collect()
    :: else
    fi
#endif
}

inline follow(task)
{
    followers++;
    settle();
    unlock();
    atomic { outcome[task] != 0 && !locked -> locked = true; followers-- }
}

/* covey__collect_wait(). A waiter that is blocked for good is an invalid end state. */
inline await(task)
{
#ifndef BELL
    /* An ideal waiter wakes whenever there is a result. */
    do
    :: outcome[task] != 0 -> break
    :: atomic { !locked && (HAS_RESULT(0) || HAS_RESULT(1)) -> collect() }
    od
#else
    lock();
    collect();
    if
    :: outcome[task] == 0 && leader == NOBODY -> lead(task)
    :: else
    fi;
    if
    :: outcome[task] == 0 -> follow(task)
    :: else
    fi;
    unlock()
#endif
}

inline settle_claim(task, seat)
{
    if
    :: victim[seat] == task -> conclude(task, STOPPED)
    :: victim[seat] != task && outcome[task] == 0 && word_worker[task] == seat &&
       (word[task] == RUNNING || word[task] == DONE) -> conclude(task, CRASHED)
    :: else
    fi
}

inline bury(seat)
{
    collect_lane(seat);
    atomic {
        settle_claim(0, seat);
        settle_claim(1, seat);
        victim[seat] = NOBODY;
        head[seat] = 0;
        consumed[seat] = 0;
        ring[seat * TASKS] = 0;
        ring[seat * TASKS + 1] = 0;
        dead[seat] = false
    };
#ifndef BURIAL_WAKES_NO_WORKER
    forget(seat);
#endif
#if defined(BELL) && !defined(BURIAL_WAKES_NO_LEADER)
    rouse();
#endif
    /* The system may refuse a replacement, and then the other worker must do everything. */
    atomic {
        if
        :: killed[seat] = false
        :: !killed[1 - seat] && !task_0_is_slow
        fi;
        seat = 0
    }
}

proctype supervisor()
{
    byte seat;
end:
    do
    :: atomic { alarm && !locked -> alarm = false; locked = true };
       settle();
       unlock()
    :: atomic { (dead[0] || dead[1]) && !locked -> locked = true; seat = (dead[0] -> 0 : 1) };
       bury(seat);
#ifdef BELL
       settle();
#endif
       unlock()
    od
}

/* It kills a condemned worker, at a time of its own. */
proctype server()
{
end:
    if
    :: atomic { victim[0] != NOBODY -> killed[0] = true }
    :: atomic { victim[1] != NOBODY -> killed[1] = true }
    fi
}
