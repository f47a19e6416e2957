/* src/backend/wakeup.c. Callers lend a variable `index`. */

#define BIT(who) (1 << (who))

/* find_ready(). A word never becomes READY again, so its several reads can be taken as one. */
#ifndef HAS_WORK
#define IS_READY(position) (position < tail && word[position] == READY)
#define HAS_WORK (IS_READY(0) || IS_READY(1))
#define SHOULD_WAKE HAS_WORK
#endif

#ifndef WAKEUP

/* An ideal worker wakes whenever there is work, and needs nobody's help. */
#define clear_searcher(who) skip
#define wake_one() skip
#define forget(who) skip
#define idle() HAS_WORK

#else

inline clear_searcher(who)
{
    searcher = (searcher == who + 1 -> 0 : searcher)
}

#define wake_one() wake_one_of(3)

/* wake_one_except(), given the bits of those that it may wake. */
inline wake_one_of(bits)
{
    do
    :: searcher != 0 -> break
    :: else ->
        if
        :: (asleep & bits) == 0 -> break
        :: atomic { asleep & bits -> index = (asleep & bits & 1 -> 0 : 1) }
        fi;
        if
        :: atomic { searcher == 0 -> searcher = index + 1 }
        :: atomic { searcher != 0 -> index = 0; break }
        fi;
        if
        :: atomic { asleep & BIT(index) -> asleep = asleep & ~BIT(index) };
           atomic { worker_sleeps[index] = false; index = 0; break }
        :: else -> atomic { clear_searcher(index); index = 0 }
        fi
    od
}

inline wake_all()
{
    searcher = 0;
    asleep = 0;
    atomic { worker_sleeps[0] = false; worker_sleeps[1] = false }
}

inline forget(who)
{
#ifndef CLEAN_UP_LEAVES_THE_BIT
    asleep = asleep & ~BIT(who);
#endif
    wake_all()
}

/* Spinning is a look that may or may not be taken. */
inline idle()
{
    atomic { searcher = (searcher == 0 -> self + 1 : searcher) };
    if
    :: SHOULD_WAKE
    :: atomic { asleep = asleep | BIT(self); seen = asleep };
       clear_searcher(self);
       if
#ifndef SLEEP_WITHOUT_LOOKING
       :: SHOULD_WAKE
       :: else ->
#else
       ::
#endif
          atomic { worker_sleeps[self] = asleep == seen; seen = 0 };
end_asleep:
          !worker_sleeps[self]
       fi;
       atomic { asleep = asleep & ~BIT(self); seen = 0 }
    fi
}

#endif
