/* Sleeping and waking: futexes, a small lock, events, and the spin that comes before a sleep. */
#include "linux/sync.h"

#include "base/clock.h"
#include "base/inlining.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From <linux/futex.h>, which a musl system need not have. */
#define FUTEX_WAIT_BITSET 9
#define FUTEX_WAKE_BITSET 10
#define FUTEX_PRIVATE_FLAG 128
#define FUTEX_BITSET_MATCH_ANY UINT32_MAX

/* A sleep and its wake-up cost some 50 microseconds, so a shorter spin is a bargain. */
#define SPIN_NS 25000
/*
 * Without yields, a spin sees only an answer from another core, and delays one from its own. It
 * lasts about as long as the quickest answer takes.
 */
#define UNYIELDING_SPIN_NS 3000
/* A yield that takes this long has handed a whole time slice to a busy process. */
#define SLOW_YIELD_NS 500000
#define SHORTEST_BACKOFF_NS COVEY_MS(2)
#define LONGEST_BACKOFF_NS COVEY_MS(250)
#define LOCK_SPINS 100

/* When every core is busy, a yield costs milliseconds. The thread then backs off from yielding. */
static _Thread_local struct {
    int64_t until;
    int64_t length;
} backoff;

static int scoped(int operation, enum covey__scope scope)
{
    return scope == COVEY__PRIVATE ? operation | FUTEX_PRIVATE_FLAG : operation;
}

void covey__futex_wait_bits(covey__futex *word, uint32_t seen, uint32_t bits, int64_t deadline,
                            enum covey__scope scope)
{
    struct timespec until = covey__timespec(deadline);
    syscall(SYS_futex, word, scoped(FUTEX_WAIT_BITSET, scope), seen,
            deadline == COVEY_FOREVER ? NULL : &until, NULL, bits);
}

COVEY__OUT_OF_LINE void covey__futex_wake_bits(covey__futex *word, int count, uint32_t bits,
                                               enum covey__scope scope)
{
    syscall(SYS_futex, word, scoped(FUTEX_WAKE_BITSET, scope), count, NULL, NULL, bits);
}

void covey__futex_wait(covey__futex *word, uint32_t seen, int64_t deadline, enum covey__scope scope)
{
    covey__futex_wait_bits(word, seen, FUTEX_BITSET_MATCH_ANY, deadline, scope);
}

COVEY__OUT_OF_LINE void covey__futex_wake(covey__futex *word, int count, enum covey__scope scope)
{
    covey__futex_wake_bits(word, count, FUTEX_BITSET_MATCH_ANY, scope);
}

COVEY__OUT_OF_LINE void covey__lock_contended(covey__mutex *mutex)
{
    for (int i = 0; i < LOCK_SPINS; i++) {
        covey__relax();
        if (atomic_load(&mutex->word) == 0 && covey__try_lock(mutex))
            return;
    }
    while (atomic_exchange(&mutex->word, 2) != 0)
        covey__futex_wait(&mutex->word, 2, COVEY_FOREVER, COVEY__PRIVATE);
    covey__note_acquire(mutex);
}

void covey__wait_asleep(const struct covey__wait *wait)
{
    uint32_t word = atomic_load(wait->word);
    while ((word & wait->mask) == wait->seen && !covey__passed(wait->deadline)) {
        if (atomic_compare_exchange_strong(wait->word, &word, word | COVEY__SLEEPERS)) {
            covey__futex_wait(wait->word, word | COVEY__SLEEPERS, wait->deadline, COVEY__PRIVATE);
            word = atomic_load(wait->word);
        }
    }
}

bool covey__wait_awake(const struct covey__wait *wait)
{
    struct covey__spin spin = {0};
    while (!covey__wait_over(wait)) {
        if (wait->deadline == 0 || !covey__spin(&spin))
            return false;
    }
    return true;
}

bool covey__event_advance(covey__futex *event)
{
    uint32_t word = atomic_load(event);
    while (!atomic_compare_exchange_weak(event, &word, (word | COVEY__SLEEPERS) + 1))
        continue;
    return word & COVEY__SLEEPERS;
}

COVEY__OUT_OF_LINE void covey__event_signal(covey__futex *event)
{
    if (covey__event_advance(event))
        covey__futex_wake(event, INT_MAX, COVEY__PRIVATE);
}

/* A slow yield soon after the last back-off makes the next one four times as long. */
static void back_off(int64_t began, int64_t now)
{
    bool is_repeat = began - backoff.until < SHORTEST_BACKOFF_NS;
    backoff.length =
        is_repeat ? covey__sooner(4 * backoff.length, LONGEST_BACKOFF_NS) : SHORTEST_BACKOFF_NS;
    backoff.until = now + backoff.length;
}

COVEY__OUT_OF_LINE bool covey__spin(struct covey__spin *spin)
{
    if (spin->until == 0) {
        spin->last = covey__now();
        spin->yields = spin->last >= backoff.until;
        spin->until = spin->last + (spin->yields ? SPIN_NS : UNYIELDING_SPIN_NS);
    }
    if (spin->last >= spin->until)
        return false;
    if (spin->yields)
        sched_yield();
    else
        covey__relax();
    int64_t now = covey__now();
    if (spin->yields && now - spin->last > SLOW_YIELD_NS)
        back_off(spin->last, now);
    spin->last = now;
    return true;
}
