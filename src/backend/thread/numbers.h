/*
 * Worker numbers: what covey_task_worker() gives a task on a thread.
 *
 * Each slot has one number. A thread takes it when a task first asks, and gives it back when that
 * task ends. Nearly always that is the number of the thread's own slot. But a thread may be without
 * a slot (S2 of spares.h), and so there can be more threads than numbers.
 *
 * - U1. Such a thread first waits a while for a slot. It then takes any number that is not in use,
 *   since the tasks in the slots may be blocked on a lock that it holds. A thread whose slot's
 *   number has been taken so takes another, or waits for one.
 * - U2. If every number belongs to a thread that sleeps in a wait or a join, those may all be
 *   waiting for the thread that asks. It then shares the number of one while that sleeps, as a task
 *   that is run by its waiter does. From then on the pool's threads keep their slots.
 */
#ifndef COVEY_BACKEND_THREAD_NUMBERS_H
#define COVEY_BACKEND_THREAD_NUMBERS_H

#include "linux/sync.h"

#include <covey.h>

struct covey__thread_worker;

/* A slot's number. */
struct covey__number {
    covey__mutex lock; /* held by the thread that has the number, unless that sleeps */
    int users;         /* guarded by `lock`: the threads that have it, more than one only by U2 */
};

/* The `number_of` of the back end's tasks. */
int covey__number_of(const covey_task *task);

/* Blocks while another thread runs with the number, which may be NULL. */
static inline void covey__number_resume(struct covey__number *number)
{
    if (number)
        covey__lock(&number->lock);
}

#endif
