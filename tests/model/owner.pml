/* src/backend/process/owner/dispatch.c, collect.c, wait.c, recovery.c and supervisor.c */

inline lock()
{
    atomic { !locked -> locked = true }
}

inline wake_leader()
{
    if
    :: leader_asleep -> atomic { leader_asleep = false; notify = 0 }; leader_sleeps = false
    :: else
    fi
}

inline unlock()
{
    if
    :: leader_asleep && outcome[leader] != 0 -> wake_leader(); locked = false
    :: atomic { else -> locked = false }
    fi
}

/* Every future ends once, and its outcome is true. */
inline conclude(task, how)
{
    assert(outcome[task] == 0);
    assert(how != SUCCEEDED || runs[task] == 1);
    assert(how != CANCELLED || runs[task] == 0);
    assert(how != CRASHED || outside_kills > 0);
    outside_kills = outside_kills - (how == CRASHED);
    outcome[task] = how;
    jobs--
}

#define NEXT(slot) ring[slot * TASKS + consumed[slot]]

#define HAS_RESULT(slot) \
    (consumed[slot] < head[slot] && NEXT(slot) != killed_job[slot] && word[NEXT(slot)] == DONE)

inline collect_channel(slot)
{
    do
    :: atomic {
           HAS_RESULT(slot);
           conclude(NEXT(slot), SUCCEEDED);
           consumed[slot]++
       }
    :: else -> break
    od
}

inline collect()
{
    collect_channel(0);
    collect_channel(1)
}

#define SUPERVISORS_INTEREST (followers > 0 && jobs > 0 -> ON_EMPTY | ON_RESULT : 0)

inline subscribe_and_collect()
{
    atomic { notify = (leader == NOBODY -> SUPERVISORS_INTEREST : notify) };
    collect()
}

inline submit(task)
{
#ifndef NOTIFY
    atomic { !locked -> jobs++; word[task] = READY; tail++ };
#else
    atomic { lock(); jobs++; word[task] = READY; tail++ };
    if
    :: jobs == 1 && followers > 0 -> subscribe_and_collect()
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
               word[task] = KILLING;
               killed_job[word_worker[task]] = task
           }
        :: else
        fi
    fi;
    unlock()
}

inline sleep_as_leader(task)
{
#ifdef SUBSCRIBE_AFTER_LOOKING
    collect();
    notify = LEADER | ON_EMPTY | ON_RESULT;
#else
    notify = LEADER | ON_EMPTY | ON_RESULT;
    collect();
#endif
    if
    :: atomic { outcome[task] == 0 -> leader_asleep = true; locked = false };
       leader_sleeps = notify == (LEADER | ON_EMPTY | ON_RESULT);
       atomic { !leader_sleeps && !locked -> locked = true; leader_asleep = false };
       collect()
    :: else
    fi
}

/* A wait that is not exclusive, as on a set, leads only for a moment and then follows. */
inline lead(task)
{
    atomic { leader = task; notify = 0 };
    if
    :: do
       :: outcome[task] == 0 -> sleep_as_leader(task)
       :: else -> break
       od
    :: skip
    fi;
#ifdef LEADER_HANDS_NOTHING_OVER
    leader = NOBODY
#else
    atomic { leader = NOBODY; notify = SUPERVISORS_INTEREST };
    if
    :: SUPERVISORS_INTEREST != 0 -> collect()
    :: else
    fi
#endif
}

inline follow(task)
{
    followers++;
    subscribe_and_collect();
    unlock();
    atomic { outcome[task] != 0 && !locked -> locked = true; followers-- }
}

/* covey__owner_wait(). A waiter that is blocked for good is an invalid end state. */
inline await(task)
{
#ifndef NOTIFY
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

inline end_claimed(task, slot)
{
    if
    :: killed_job[slot] == task -> conclude(task, STOPPED)
    :: killed_job[slot] != task && outcome[task] == 0 && word_worker[task] == slot &&
       (word[task] == RUNNING || word[task] == DONE) -> conclude(task, CRASHED)
    :: else
    fi
}

inline clean_up(slot)
{
    collect_channel(slot);
    atomic {
        end_claimed(0, slot);
        end_claimed(1, slot);
        killed_job[slot] = NOBODY;
        head[slot] = 0;
        consumed[slot] = 0;
        ring[slot * TASKS] = 0;
        ring[slot * TASKS + 1] = 0;
        dead[slot] = false
    };
#ifndef CLEAN_UP_WAKES_NO_WORKER
    forget(slot);
#endif
#if defined(NOTIFY) && !defined(CLEAN_UP_WAKES_NO_LEADER)
    wake_leader();
#endif
    /* The system may refuse a replacement, and then the other worker must do everything. */
    atomic {
        if
        :: killed[slot] = false
        :: !killed[1 - slot] && !task_0_is_slow
        fi;
        slot = 0
    }
}

proctype supervisor()
{
    byte slot;
end:
    do
    :: atomic { supervisor_woken && !locked -> supervisor_woken = false; locked = true };
       subscribe_and_collect();
       unlock()
    :: atomic { (dead[0] || dead[1]) && !locked -> locked = true; slot = (dead[0] -> 0 : 1) };
       clean_up(slot);
#ifdef NOTIFY
       subscribe_and_collect();
#endif
       unlock()
    od
}

/* It kills a worker whose kill is requested, at a time of its own. */
proctype server()
{
end:
    if
    :: atomic { killed_job[0] != NOBODY -> killed[0] = true }
    :: atomic { killed_job[1] != NOBODY -> killed[1] = true }
    fi
}
