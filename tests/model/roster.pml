/* src/backend/roster.c. Callers lend a variable `index`. */

#define BIT(who) (1 << (who))

/* find_ready(). A word never becomes READY again, so its several reads can be taken as one. */
#define IS_READY(position) (position < tail && word[position] == READY)
#define HAS_NEWS (IS_READY(0) || IS_READY(1))

#ifndef ROSTER

/* An ideal worker wakes whenever there is work, and needs nobody's help. */
#define resign(who) skip
#define wake_one() skip
#define forget(who) skip
#define idle() HAS_NEWS

#else

inline resign(who)
{
    scout = (scout == who + 1 -> 0 : scout)
}

inline wake_one()
{
    do
    :: scout != 0 -> break
    :: else ->
        if
        :: asleep == 0 -> break
        :: atomic { asleep != 0 -> index = (asleep & 1 -> 0 : 1) }
        fi;
        if
        :: atomic { scout == 0 -> scout = index + 1 }
        :: atomic { scout != 0 -> index = 0; break }
        fi;
        if
        :: atomic { asleep & BIT(index) -> asleep = asleep & ~BIT(index) };
           atomic { sleeps_on_roster[index] = false; index = 0; break }
        :: else -> atomic { resign(index); index = 0 }
        fi
    od
}

inline wake_all()
{
    scout = 0;
    asleep = 0;
    atomic { sleeps_on_roster[0] = false; sleeps_on_roster[1] = false }
}

inline forget(who)
{
#ifndef BURIAL_LEAVES_THE_BIT
    asleep = asleep & ~BIT(who);
#endif
    wake_all()
}

/* Spinning is a look that may or may not be taken. */
inline idle()
{
    atomic { scout = (scout == 0 -> self + 1 : scout) };
    if
    :: HAS_NEWS
    :: atomic { asleep = asleep | BIT(self); seen = asleep };
       resign(self);
       if
#ifndef SLEEP_WITHOUT_LOOKING
       :: HAS_NEWS
       :: else ->
#else
       ::
#endif
          atomic { sleeps_on_roster[self] = asleep == seen; seen = 0 };
end_asleep:
          !sleeps_on_roster[self]
       fi;
       atomic { asleep = asleep & ~BIT(self); seen = 0 }
    fi
}

#endif
