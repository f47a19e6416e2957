/* Sleeping and waking: futexes, a small lock, events, and the spin that comes before a sleep. */
#ifndef COVEY_LINUX_SYNC_H
#define COVEY_LINUX_SYNC_H

#include "linux/tools.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Fields this far apart never share a cache line, nor a pair that is prefetched together. */
#define COVEY__LINE 128

/* Asks for a cache line that is about to be written, so that the write need not wait for it. */
static inline void covey__prefetch(const void *address)
{
#ifdef __x86_64__
    /* Compilers emit this only for -mprfchw, though every x86-64 processor accepts it. */
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* One step of a loop that waits for another core. */
static inline void covey__relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

typedef _Atomic uint32_t covey__futex;

/* Whether a futex is in memory that other processes map. Waker and sleeper must agree. */
enum covey__scope {
    COVEY__PRIVATE,
    COVEY__SHARED
};

/* Sleeps while `*word` is `seen`. It may return early, as after a signal: callers loop. */
void covey__futex_wait(covey__futex *word, uint32_t seen, int64_t deadline,
                       enum covey__scope scope);

/* Wakes up to `count` sleepers. It never touches the word, which may already have been freed. */
void covey__futex_wake(covey__futex *word, int count, enum covey__scope scope);

/* The same pair, where a wake-up reaches only sleepers whose `bits` overlap its own. */
void covey__futex_wait_bits(covey__futex *word, uint32_t seen, uint32_t bits, int64_t deadline,
                            enum covey__scope scope);
void covey__futex_wake_bits(covey__futex *word, int count, uint32_t bits, enum covey__scope scope);

/* A lock between threads. Zero is unlocked, and it needs no destruction. */
typedef struct {
    covey__futex word; /* 0 free, 1 held, 2 held and perhaps wanted */
} covey__mutex;

void covey__lock_contended(covey__mutex *mutex);

/* Acquire pairs with the release in covey__unlock(). */
static inline bool covey__try_lock(covey__mutex *mutex)
{
    uint32_t expected = 0;
    if (!atomic_compare_exchange_strong_explicit(&mutex->word, &expected, 1, memory_order_acquire,
                                                 memory_order_relaxed))
        return false;
    covey__note_acquire(mutex);
    return true;
}

static inline void covey__lock(covey__mutex *mutex)
{
    if (!covey__try_lock(mutex))
        covey__lock_contended(mutex);
}

static inline void covey__unlock(covey__mutex *mutex)
{
    covey__note_release(mutex);
    if (atomic_exchange_explicit(&mutex->word, 0, memory_order_release) == 2)
        covey__futex_wake(&mutex->word, 1, COVEY__PRIVATE);
}

/* The lowest bit of a word that threads wait on: whoever changes the rest must wake them. */
#define COVEY__SLEEPERS 1u

/* A wait, between threads, until the `mask` bits of a word differ from `seen`. */
struct covey__wait {
    covey__futex *word;
    uint32_t mask;
    uint32_t seen;
    int64_t deadline;
};

static inline bool covey__wait_over(const struct covey__wait *wait)
{
    if ((atomic_load(wait->word) & wait->mask) == wait->seen)
        return false;
    covey__note_acquire(wait->word);
    return true;
}

/* Sleeps until the wait is over or its deadline passes. */
void covey__wait_asleep(const struct covey__wait *wait);

/* Spins until the wait is over, for as long as spinning pays. Returns whether it is over. */
bool covey__wait_awake(const struct covey__wait *wait);

/*
 * An event is a word that counts changes. A waiter takes a wait from it, then tests its condition,
 * then waits; a signal at any time after the first step ends that wait.
 */
static inline struct covey__wait covey__event_wait(covey__futex *event, int64_t deadline)
{
    return (struct covey__wait){event, ~COVEY__SLEEPERS, atomic_load(event) & ~COVEY__SLEEPERS,
                                deadline};
}

/* Counts a change. Returns whether sleepers must be woken, which the caller may put off. */
bool covey__event_advance(covey__futex *event);

/* Counts a change and wakes the sleepers. */
void covey__event_signal(covey__futex *event);

/* One bout of spinning. Start it zeroed. */
struct covey__spin {
    int64_t until;
    int64_t last;
    bool yields;
};

/*
 * Yields the CPU once and returns true, or returns false when the caller should sleep instead:
 * the bout has lasted about as long as a sleep costs. Where yields have lately been slow, it keeps
 * the CPU, and the bout is far shorter.
 */
bool covey__spin(struct covey__spin *spin);

#endif
