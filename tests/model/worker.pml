/* src/backend/process/worker/worker.c */

inline notify_owner(when)
{
    if
#ifdef NOTIFY
    :: notify & (when) ->
        atomic { seen = notify; notify = 0 };
        atomic {
            if
            :: seen & LEADER -> leader_sleeps = false
            :: else -> supervisor_woken = supervisor_woken || seen != 0
            fi;
            seen = 0
        }
#endif
    :: else
    fi
}

inline stop_searching()
{
    if
    :: atomic { was_idle -> was_idle = false; clear_searcher(self) };
#if defined(WAKEUP) && !defined(NO_SUCCESSOR)
       if
       :: HAS_WORK -> wake_one()
       :: else
       fi
#endif
    :: else
    fi
}

inline run_and_finish()
{
    atomic {
        task != 0 || !task_0_is_slow || outcome[1] != 0;
        assert(runs[task] == 0 && outcome[task] == 0);
        runs[task]++;
        ring[self * TASKS + head[self]] = task;
        head[self]++
    };
end_await_kill:
    atomic {
#ifndef FINISH_WITHOUT_SWAP
        word[task] == RUNNING;
#endif
        word[task] = DONE;
        task = 0
    };
    notify_owner(ON_RESULT)
}

#ifdef CLAIM_WITHOUT_SWAP
#define MAY_CLAIM true
#else
#define MAY_CLAIM (word[task] == READY)
#endif

/* covey__worker_next() and covey__worker_finish(), again and again. */
inline serve()
{
    do
    :: atomic { HAS_WORK -> task = (IS_READY(0) -> 0 : 1) };
       if
       :: atomic { MAY_CLAIM -> word[task] = RUNNING; word_worker[task] = self };
          stop_searching();
          run_and_finish()
       :: atomic { !MAY_CLAIM -> task = 0 }
       fi
    :: if
       :: atomic { !HAS_WORK && !was_idle -> was_idle = true }; notify_owner(ON_EMPTY)
       :: !HAS_WORK && was_idle
       fi;
end_idle:
       idle()
    od
}

/* One process after another in the same slot. */
proctype worker(byte self)
{
    byte task;
    byte index;
    byte seen;
    bool was_idle = true;
    do
    :: { serve() } unless atomic {
           killed[self];
           dead[self] = true;
           worker_sleeps[self] = false;
           task = 0;
           index = 0;
           seen = 0;
           was_idle = true
       };
end_empty_slot:
       !killed[self]
    od
}
