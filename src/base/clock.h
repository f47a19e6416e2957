/* The monotonic clock, and deadlines on it. A deadline of COVEY_FOREVER never passes. */
#ifndef COVEY_BASE_CLOCK_H
#define COVEY_BASE_CLOCK_H

#include <covey.h>

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <time.h>

static inline int64_t covey__nanoseconds(struct timespec time)
{
    return COVEY_SECONDS((int64_t)time.tv_sec) + time.tv_nsec;
}

static inline int64_t covey__now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return covey__nanoseconds(now);
}

/* `duration` after `moment`, without overflow. Neither may be negative. */
static inline int64_t covey__after(int64_t moment, int64_t duration)
{
    return duration >= COVEY_FOREVER - moment ? COVEY_FOREVER : moment + duration;
}

/* The deadline for a wait that starts now. That of a poll is 0. */
static inline int64_t covey__deadline(int64_t timeout_ns)
{
    if (timeout_ns <= 0)
        return 0;
    return timeout_ns == COVEY_FOREVER ? COVEY_FOREVER : covey__after(covey__now(), timeout_ns);
}

static inline bool covey__passed(int64_t deadline)
{
    return deadline == 0 || (deadline != COVEY_FOREVER && covey__now() >= deadline);
}

/* The time-out that is left before a deadline. */
static inline int64_t covey__remaining(int64_t deadline)
{
    return deadline == 0 || deadline == COVEY_FOREVER ? deadline : deadline - covey__now();
}

/* The same as poll() takes it, rounded up. */
static inline int covey__remaining_ms(int64_t deadline)
{
    if (deadline == COVEY_FOREVER)
        return -1;
    int64_t left = covey__remaining(deadline);
    if (left <= 0)
        return 0;
    return left >= COVEY_MS(INT_MAX) ? INT_MAX : (int)((left + COVEY_MS(1) - 1) / COVEY_MS(1));
}

static inline int64_t covey__sooner(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

static inline struct timespec covey__timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / COVEY_SECONDS(1)),
                             .tv_nsec = (long)(ns % COVEY_SECONDS(1))};
}

/* Sleeps for the whole duration, through any signals. */
static inline void covey__sleep(int64_t duration)
{
    struct timespec until = covey__timespec(covey__deadline(duration));
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

#endif
