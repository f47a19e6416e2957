/*
 * One run of a map's items (src/backend/process/runs.md): its worker, the owner's cuts and collections, the
 * supervisor's watch, and a death at any step. Each inline is named after the C function that it
 * mirrors. A later job waits on the board behind the run.
 *
 * A scenario may have a DEATH, a STOP, or a SLOW item, which ends only when every other has an
 * outcome or has gone back to the queue. Every other name that is tested with #ifdef breaks a rule.
 */

#define ITEMS 4
#define NONE 255

mtype = { READY, RUNNING, DONE, KILLING, RECALLED }; /* a word's state */
mtype = { SUCCEEDED, LOST, REQUEUED };               /* an item's outcome; 0 for none yet */
mtype = { UNWATCHED, WATCHED, STARTED };

/* The board and the channel. A record is a part of so many items, or with 0 an ordinary one. */
mtype word = READY;
mtype later_word = READY;
mtype watch = UNWATCHED;
byte reached;
bool cut_bit;
byte record_items[ITEMS + 1];
byte written[(ITEMS + 1) * ITEMS]; /* by record and place: the item whose result is there, plus 1 */
byte head;

/* The kernel. */
bool killed;
bool dead;
bool timer; /* the supervisor's is set, or it has been woken */

/* The owner's own memory, under its lock. */
bool locked;
byte consumed;
byte count = ITEMS;
byte collected;
bool is_cut;
mtype outcome[ITEMS];

/* What only the checks know. */
bool started[ITEMS];
byte slow = NONE;
byte lost;

#define LOCK atomic { !locked -> locked = true }
#define UNLOCK locked = false
#define IS_SETTLED(item) (outcome[item] != 0 || item == slow)

inline deliver(place)
{
    d_step {
        assert(count > 0 && written[consumed * ITEMS + place] == collected + 1);
        assert(outcome[collected] == 0);
        outcome[collected] = SUCCEEDED;
        collected++;
        count--
    }
}

inline deliver_part(items)
{
    atomic {
        n = items;
        i = 0;
        do
        :: i < n -> deliver(i); i++
        :: else -> i = 0; n = 0; break
        od
    }
}

#ifdef COLLECT_BEFORE_COMMIT
#define IS_COMMITTED true
#else
#define IS_COMMITTED (reached != collected)
#endif

inline collect_channel()
{
    seen = head;
    do
    :: consumed == seen || count == 0 -> break
    :: else ->
        if
        :: record_items[consumed] > 0 && count == 1 /* it was collected while it was open */
        :: record_items[consumed] > 0 && count > 1 -> deliver_part(record_items[consumed])
        :: record_items[consumed] == 0 && (count > 1 -> IS_COMMITTED : word == DONE) -> deliver(0)
        :: else -> break
        fi;
        consumed++
    od;
    seen = 0
}

inline collect()
{
    collect_channel();
#ifndef OPEN_PART_STAYS
    if
    :: is_cut && count > 1 && head == consumed -> deliver_part(count - 1)
    :: else
    fi
#endif
}

inline cut()
{
    if
    :: word == RUNNING && !is_cut ->
#ifndef CUT_BEFORE_RECALL
        atomic { later_word = (later_word == READY -> RECALLED : later_word) };
#endif
#ifdef CUT_WITHOUT_SWAP
        seen = reached;
        cut_bit = true;
#else
        atomic { seen = reached; cut_bit = true };
#endif
        d_step {
            assert(seen >= collected);
            is_cut = true;
            count = seen + 1 - collected;
            for (i : seen + 1 .. ITEMS - 1) {
                assert(!started[i]);
                outcome[i] = REQUEUED
            };
            i = 0;
            seen = 0
        };
        atomic { later_word = (later_word == READY -> RECALLED : later_word) }
    :: else
    fi
}

inline publish_part()
{
    atomic {
        if
        :: open > 0 -> record_items[head] = open; head++; open = 0
        :: else
        fi
    }
}

inline commit()
{
#ifdef COMMIT_WITHOUT_SWAP
    goes_on = !cut_bit && item < ITEMS - 1;
    reached = (goes_on -> item + 1 : reached)
#else
    atomic {
        goes_on = !cut_bit && item < ITEMS - 1;
        reached = (goes_on -> item + 1 : reached)
    }
#endif
}

inline finish_item()
{
    goes_on = false;
    if
    :: /* a small result */
#ifdef COMMIT_BEFORE_WRITING
        commit();
        written[head * ITEMS + open] = item + 1;
#else
        written[head * ITEMS + open] = item + 1;
        commit();
#endif
        open = open + goes_on
    :: skip
    fi;
    if
    :: !goes_on ->
        publish_part();
        written[head * ITEMS] = item + 1;
        head++;
        commit()
    :: else
    fi
}

inline serve()
{
    byte item;
    byte open;
    bool goes_on = true;
    mtype was;
    word = RUNNING;
#ifndef START_TELLS_NOBODY
    atomic { was = watch; watch = STARTED };
    atomic { timer = timer || was == UNWATCHED; was = 0 };
#endif
    do
    :: goes_on ->
        atomic { assert(outcome[item] == 0); started[item] = true };
        item != slow || (IS_SETTLED(0) && IS_SETTLED(1) && IS_SETTLED(2) && IS_SETTLED(3));
        finish_item();
        item++
    :: else -> break
    od;
end_await_kill:
    atomic { word == RUNNING -> word = DONE };
    /* The later job must not pass the rest of the run. */
    atomic { assert(later_word != READY || started[ITEMS - 1]); timer = true }
}

proctype worker()
{
    { serve(); end_idle: false } unless atomic { killed -> dead = true }
}

/* It keeps time only for as long as covey__runs_watch() asks it to. */
proctype supervisor()
{
    byte seen;
    byte i;
    byte n;
    mtype was;
end:
    do
    :: atomic { timer && !locked && count > 0 -> timer = false; locked = true };
        atomic { was = watch; watch = WATCHED };
        if
        :: word == RUNNING && !is_cut ->
            if
            :: cut()
            :: skip
            fi;
            timer = true
        :: else
        fi;
        collect();
#ifdef UNWATCH_WITHOUT_SWAP
        if
        :: was != STARTED && !timer -> watch = UNWATCHED
        :: else -> timer = true
        fi;
#else
        atomic {
            if
            :: was != STARTED && !timer && watch == WATCHED -> watch = UNWATCHED
            :: else -> timer = true
            fi
        };
#endif
        atomic { was = 0; UNLOCK }
    od
}

/* Any other thread of the owner. */
proctype caller()
{
    byte seen;
    byte i;
    byte n;
    LOCK;
    collect();
    UNLOCK;
#ifdef STOP
    LOCK;
    cut();
    atomic {
        if
        :: word == RUNNING && is_cut -> word = KILLING; killed = true
        :: else
        fi
    };
    UNLOCK;
#endif
#ifdef DEATH
    killed = true;
#endif
    if
    :: killed ->
        dead;
        LOCK;
#ifndef CLEAN_UP_WITHOUT_CUT
        cut();
#endif
        collect();
        d_step {
            for (i : collected .. collected + count - 1) {
                outcome[i] = (word == READY -> REQUEUED : LOST);
                lost = lost + (word != READY)
            };
            count = 0
        };
        assert(lost <= 1);
        UNLOCK
    :: else
    fi
}

init
{
#ifdef SLOW
    select (slow : 0 .. ITEMS - 1);
#endif
    atomic {
        timer = true;
        run worker();
        run supervisor();
        run caller()
    };
    outcome[0] != 0 && outcome[1] != 0 && outcome[2] != 0 && outcome[3] != 0
}
