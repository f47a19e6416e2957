/*
 * One chunk of a map (src/backend/process/runs.md): its worker, the owner's looks and cuts, and a death at
 * any step. Each inline is named after the C function that it mirrors.
 *
 * A scenario may have a DEATH, or an item that is OVERDUE and never ends. Every other name that is
 * tested with #ifdef breaks a rule.
 */

#define ITEMS 4
#define NONE 255

mtype = { RUNNING, DONE, KILLING };                     /* the word's state */
mtype = { FINISHED, BLAMED, CANCELLED, REQUEUED };      /* an item's fate; 0 for none yet */

/* The board and the channel. */
mtype word = RUNNING;
byte reached;
bool cut_bit;
byte record_items;
bool record_failed;

/* The kernel. */
bool killed;
bool dead;

/* The owner's own memory, under its lock. */
bool locked;
byte count = ITEMS;
byte finished;
bool is_cut;
bool has_ended;
mtype fate[ITEMS];

/* What only the checks know. */
bool started[ITEMS];
byte present;
byte overdue = NONE;

#define LOCK atomic { !locked -> locked = true }
#define UNLOCK locked = false

inline note_finished(items)
{
    d_step {
        assert(items >= finished && items < count);
        do
        :: finished < items -> fate[finished] = FINISHED; finished++
        :: else -> break
        od
    }
}

/* The item that was reached gets the job's own outcome, and none after it may have started. */
inline end_job(outcome)
{
    d_step {
        assert(!has_ended && finished == present);
        has_ended = true;
        fate[finished] = outcome;
        for (i : finished + 1 .. count - 1) {
            assert(!started[i]);
            fate[i] = CANCELLED
        };
        i = 0
    }
}

/* With `only_at` other than NONE, it does nothing unless that is the item reached. */
inline cut(fate_of_rest, only_at)
{
    if
    :: word == RUNNING && !is_cut && !has_ended ->
        atomic {
            is_cut = only_at == NONE || only_at == reached;
            cut_bit = is_cut;
            seen = reached
        };
        if
        :: is_cut ->
            note_finished(seen);
            d_step {
                for (i : seen + 1 .. count - 1) {
                    assert(!started[i]);
                    fate[i] = fate_of_rest
                };
                count = seen + 1;
                i = 0
            }
        :: else
        fi;
        seen = 0
    :: else
    fi
}

inline collect()
{
    if
    :: word == DONE && !has_ended ->
        assert(record_failed || record_items + 1 == count);
        note_finished(record_items);
        end_job((record_failed -> BLAMED : FINISHED))
    :: else
    fi
}

inline serve()
{
    bool goes_on = true;
    do
    :: goes_on ->
        atomic { assert(fate[present] == 0); started[present] = true };
end_overdue:
        present != overdue;
        if
        :: record_failed = true; goes_on = false
        ::
#ifdef COMMIT_WITHOUT_SWAP
            goes_on = !cut_bit && present < ITEMS - 1;
            atomic { present = present + goes_on; reached = present }
#else
            atomic {
                goes_on = !cut_bit && present < ITEMS - 1;
                present = present + goes_on;
                reached = present
            }
#endif
        fi
    :: else -> break
    od;
    record_items = present;
end_await_kill:
    atomic { word == RUNNING -> word = DONE }
}

proctype worker()
{
    { serve(); end_idle: false } unless atomic { killed -> dead = true }
}

/* It reads the progress before the item's start, and so may hold a new item to an old start. */
inline check_time_limit()
{
    suspect = reached;
    if
    :: suspect == overdue || (suspect != reached && !is_cut) ->
#ifdef KILL_AT_ANY_ITEM
        cut(CANCELLED, NONE);
#else
        cut(CANCELLED, suspect);
#endif
        atomic {
            if
            :: is_cut && word == RUNNING -> assert(present == overdue); word = KILLING; killed = true
            :: else
            fi
        }
    :: else
    fi;
    suspect = 0
}

inline clean_up()
{
#ifndef CLEAN_UP_WITHOUT_LOOK
    if
    :: word == RUNNING && !has_ended -> note_finished(reached)
    :: else
    fi;
#endif
    collect();
    if
    :: !has_ended -> end_job(BLAMED)
    :: else
    fi
}

proctype supervisor()
{
    byte seen;
    byte i;
    byte suspect;
    do
    :: has_ended -> break
    :: else ->
        LOCK;
        if
        :: dead -> clean_up()
        :: else ->
            if
            :: word == RUNNING -> seen = reached; note_finished(seen); seen = 0
            :: true -> cut(REQUEUED, NONE)
#ifdef OVERDUE
            :: check_time_limit()
#endif
#ifdef DEATH
            :: killed = true
#endif
            :: true -> collect()
            fi
        fi;
        UNLOCK
    od;
    atomic {
        for (i : 0 .. ITEMS - 1) {
            assert(fate[i] != 0 && (fate[i] != FINISHED || started[i]))
        }
    }
}

/* A cancel may cut any chunk, since its rest then runs nowhere. */
proctype caller()
{
    byte seen;
    byte i;
    LOCK;
    if
    :: true -> cut(CANCELLED, NONE)
    :: skip
    fi;
    UNLOCK
}

init
{
#ifdef OVERDUE
    select (overdue : 0 .. ITEMS - 1);
#endif
    atomic {
        run worker();
        run supervisor();
        run caller()
    }
}
