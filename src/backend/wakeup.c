/* Who is idle and whom to wake, for threads and processes alike. */
#include "backend/wakeup.h"

#include "base/inlining.h"
#include "base/kill_point.h"

#include <limits.h>

/* Tries at choosing a searcher before waking everybody: only a corrupt state uses them up. */
#define MOST_TRIES 64

static uint32_t bit_of(int index)
{
    return UINT32_C(1) << index % 32;
}

static covey__futex *word_of(const struct covey__wakeup *wakeup, int index)
{
    return &wakeup->state->asleep[index / 32];
}

/* The lowest comes first, so that a light load keeps to a few warm workers. */
static int first_sleeper(const struct covey__wakeup *wakeup, int except)
{
    for (int base = 0; base < *wakeup->workers; base += 32) {
        uint32_t bits = atomic_load(word_of(wakeup, base));
        if (except >= base && except < base + 32)
            bits &= ~bit_of(except);
        if (bits != 0 && base + __builtin_ctz(bits) < *wakeup->workers)
            return base + __builtin_ctz(bits);
    }
    return -1;
}

void covey__wake_worker(const struct covey__wakeup *wakeup, int index)
{
    covey__futex_wake_bits(word_of(wakeup, index), 1, bit_of(index), wakeup->scope);
}

static bool wake(const struct covey__wakeup *wakeup, int index)
{
    if (!(atomic_fetch_and(word_of(wakeup, index), ~bit_of(index)) & bit_of(index)))
        return false;
    COVEY__KILL_POINT("wakeup: cleared a sleeper's bit");
    covey__wake_worker(wakeup, index);
    return true;
}

static bool make_searcher(const struct covey__wakeup *wakeup, int index)
{
    uint32_t nobody = 0;
    return atomic_compare_exchange_strong(&wakeup->state->searcher, &nobody, (uint32_t)index + 1);
}

void covey__wakeup_stop_searching(const struct covey__wakeup *wakeup, int index)
{
    uint32_t self = (uint32_t)index + 1;
    if (atomic_load(&wakeup->state->searcher) == self)
        atomic_compare_exchange_strong(&wakeup->state->searcher, &self, 0);
}

void covey__wake_sleeper(const struct covey__wakeup *wakeup, int index)
{
    wake(wakeup, index);
}

static void wake_one_except(const struct covey__wakeup *wakeup, int except)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (atomic_load(&wakeup->state->searcher) != 0)
            return;
        int index = first_sleeper(wakeup, except);
        if (index < 0 || !make_searcher(wakeup, index))
            return;
        COVEY__KILL_POINT("wakeup: chose a searcher");
        if (wake(wakeup, index))
            return;
        /* W4: it woke by itself, and may never learn that others count on it to search. */
        covey__wakeup_stop_searching(wakeup, index);
    }
    covey__wake_all(wakeup);
}

void covey__wake_one(const struct covey__wakeup *wakeup)
{
    wake_one_except(wakeup, -1);
}

/* Where the others are all awake, this leaves the searcher's cache line alone. */
void covey__wake_another(const struct covey__wakeup *wakeup, int index)
{
    if (first_sleeper(wakeup, index) >= 0)
        wake_one_except(wakeup, index);
}

void covey__wake_some(const struct covey__wakeup *wakeup, size_t count)
{
    covey__wake_one(wakeup);
    for (int index; count > 1 && (index = first_sleeper(wakeup, -1)) >= 0; count--)
        wake(wakeup, index);
}

COVEY__OUT_OF_LINE void covey__wake_all(const struct covey__wakeup *wakeup)
{
    atomic_store(&wakeup->state->searcher, 0);
    for (int base = 0; base < *wakeup->workers; base += 32) {
        atomic_store(word_of(wakeup, base), 0);
        covey__futex_wake(word_of(wakeup, base), INT_MAX, wakeup->scope);
    }
}

/* W5: its bit goes first, or a submit could make it the searcher just after that is cleared. */
void covey__wakeup_forget(const struct covey__wakeup *wakeup, int index)
{
    atomic_fetch_and(word_of(wakeup, index), ~bit_of(index));
    covey__wake_all(wakeup);
}

void covey__wakeup_idle(const struct covey__wakeup *wakeup, int index,
                        bool (*should_wake)(void *context), void *context, int64_t deadline)
{
    if (atomic_load(&wakeup->state->searcher) == 0)
        make_searcher(wakeup, index);
    COVEY__KILL_POINT("wakeup: searching");
    struct covey__spin spin = {0};
    while (covey__spin(&spin)) {
        if (should_wake(context))
            return;
    }
    covey__wakeup_sleep(wakeup, index, should_wake, context, deadline);
}

void covey__wakeup_sleep(const struct covey__wakeup *wakeup, int index,
                         bool (*should_wake)(void *context), void *context, int64_t deadline)
{
    covey__futex *word = word_of(wakeup, index);
    uint32_t seen = atomic_fetch_or(word, bit_of(index)) | bit_of(index);
    covey__wakeup_stop_searching(wakeup, index);
    COVEY__KILL_POINT("wakeup: about to sleep");
    if (!should_wake(context)) /* W2 */
        covey__futex_wait_bits(word, seen, bit_of(index), deadline, wakeup->scope);
    COVEY__KILL_POINT("wakeup: woken");
    atomic_fetch_and(word, ~bit_of(index));
}
