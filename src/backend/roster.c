/* Who is idle and whom to wake, for threads and processes alike. */
#include "backend/roster.h"

#include "os/kill_point.h"

#include <limits.h>

/* Tries at naming a scout before waking everybody: only a damaged roster uses them up. */
#define MOST_TRIES 64

static uint32_t bit_of(int index)
{
    return UINT32_C(1) << index % 32;
}

static covey__futex *word_of(const struct covey__crew *crew, int index)
{
    return &crew->roster->asleep[index / 32];
}

/* The lowest comes first, so that a light load keeps to a few warm workers. */
static int first_sleeper(const struct covey__crew *crew)
{
    for (int base = 0; base < crew->workers; base += 32) {
        uint32_t bits = atomic_load(word_of(crew, base));
        if (bits != 0 && base + __builtin_ctz(bits) < crew->workers)
            return base + __builtin_ctz(bits);
    }
    return -1;
}

void covey__crew_prod(const struct covey__crew *crew, int index)
{
    covey__futex_wake_bits(word_of(crew, index), 1, bit_of(index), crew->scope);
}

static bool wake(const struct covey__crew *crew, int index)
{
    if (!(atomic_fetch_and(word_of(crew, index), ~bit_of(index)) & bit_of(index)))
        return false;
    COVEY__KILL_POINT("roster: cleared a sleeper's bit");
    covey__crew_prod(crew, index);
    return true;
}

static bool appoint(const struct covey__crew *crew, int index)
{
    uint32_t nobody = 0;
    return atomic_compare_exchange_strong(&crew->roster->scout, &nobody, (uint32_t)index + 1);
}

void covey__crew_resign(const struct covey__crew *crew, int index)
{
    uint32_t self = (uint32_t)index + 1;
    if (atomic_load(&crew->roster->scout) == self)
        atomic_compare_exchange_strong(&crew->roster->scout, &self, 0);
}

void covey__crew_wake_one(const struct covey__crew *crew)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (atomic_load(&crew->roster->scout) != 0)
            return;
        int index = first_sleeper(crew);
        if (index < 0 || !appoint(crew, index))
            return;
        COVEY__KILL_POINT("roster: named a scout");
        if (wake(crew, index))
            return;
        /* It woke by itself and may never learn of the post, which others now count on. */
        covey__crew_resign(crew, index);
    }
    covey__crew_wake_all(crew);
}

void covey__crew_wake_some(const struct covey__crew *crew, size_t count)
{
    covey__crew_wake_one(crew);
    for (int index; count > 1 && (index = first_sleeper(crew)) >= 0; count--)
        wake(crew, index);
}

void covey__crew_wake_all(const struct covey__crew *crew)
{
    atomic_store(&crew->roster->scout, 0);
    for (int base = 0; base < crew->workers; base += 32) {
        atomic_store(word_of(crew, base), 0);
        covey__futex_wake(word_of(crew, base), INT_MAX, crew->scope);
    }
}

/* Its bit goes first, or a submit could name it as the scout just after the post is cleared. */
void covey__crew_forget(const struct covey__crew *crew, int index)
{
    atomic_fetch_and(word_of(crew, index), ~bit_of(index));
    covey__crew_wake_all(crew);
}

void covey__crew_idle(const struct covey__crew *crew, int index, bool (*has_news)(void *context),
                      void *context, int64_t deadline)
{
    if (atomic_load(&crew->roster->scout) == 0)
        appoint(crew, index);
    COVEY__KILL_POINT("roster: scouting");
    struct covey__spin spin = {0};
    while (covey__spin(&spin)) {
        if (has_news(context))
            return;
    }
    covey__crew_sleep(crew, index, has_news, context, deadline);
}

void covey__crew_sleep(const struct covey__crew *crew, int index, bool (*has_news)(void *context),
                       void *context, int64_t deadline)
{
    covey__futex *word = word_of(crew, index);
    uint32_t seen = atomic_fetch_or(word, bit_of(index)) | bit_of(index);
    covey__crew_resign(crew, index);
    COVEY__KILL_POINT("roster: about to sleep");
    if (!has_news(context))
        covey__futex_wait_bits(word, seen, bit_of(index), deadline, crew->scope);
    COVEY__KILL_POINT("roster: woken");
    atomic_fetch_and(word, ~bit_of(index));
}
