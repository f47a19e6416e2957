/* src/process/worker.c */

inline ring_bell(when)
{
    if
#ifdef BELL
    :: bell & (when) ->
        atomic { seen = bell; bell = 0 };
        atomic {
            if
            :: seen & LEADER -> sleeps_on_bell = false
            :: else -> alarm = alarm || seen != 0
            fi;
            seen = 0
        }
#endif
    :: else
    fi
}

inline stop_scouting()
{
    if
    :: atomic { was_idle -> was_idle = false; resign(self) };
#if defined(ROSTER) && !defined(NO_SUCCESSOR)
       if
       :: HAS_NEWS -> wake_one()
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
end_doomed:
    atomic {
#ifndef FINISH_WITHOUT_SWAP
        word[task] == RUNNING;
#endif
        word[task] = DONE;
        task = 0
    };
    ring_bell(ON_RESULT)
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
    :: atomic { HAS_NEWS -> task = (IS_READY(0) -> 0 : 1) };
       if
       :: atomic { MAY_CLAIM -> word[task] = RUNNING; word_worker[task] = self };
          stop_scouting();
          run_and_finish()
       :: atomic { !MAY_CLAIM -> task = 0 }
       fi
    :: if
       :: atomic { !HAS_NEWS && !was_idle -> was_idle = true }; ring_bell(ON_EMPTY)
       :: !HAS_NEWS && was_idle
       fi;
end_idle:
       idle()
    od
}

/* One process after another in the same seat. */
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
           sleeps_on_roster[self] = false;
           task = 0;
           index = 0;
           seen = 0;
           was_idle = true
       };
end_vacant:
       !killed[self]
    od
}
