/*
 * Which channels may have results.
 *
 * A record belongs to a job on the board whose word names its worker. So where the board's jobs are
 * few and the workers many, the words lead to the channels, and a look costs no more in a large
 * pool.
 */
#ifndef COVEY_BACKEND_PROCESS_OWNER_SCAN_H
#define COVEY_BACKEND_PROCESS_OWNER_SCAN_H

#include "backend/process/owner/owner.h"

/* Steps from `first` to before `end`: positions, or else the indices of slots. */
struct covey__scan {
    uint64_t first;
    uint64_t end;
    bool by_position;
};

/* Needs the owner's lock. */
static inline struct covey__scan covey__scan_new(struct covey__owner *owner)
{
    uint64_t workers = (uint64_t)owner->base.workers;
    if (2 * ((uint64_t)owner->dispatch.jobs + 1) < workers) {
        if (owner->dispatch.jobs == 0)
            owner->dispatch.oldest = owner->dispatch.tail;
        for (uint64_t steps = 0;
             steps < COVEY__BOARD_SIZE && owner->dispatch.oldest < owner->dispatch.tail &&
             !covey__job_at(owner, owner->dispatch.oldest);
             steps++)
            owner->dispatch.oldest++;
        if (2 * (owner->dispatch.tail - owner->dispatch.oldest) < workers)
            return (struct covey__scan){owner->dispatch.oldest, owner->dispatch.tail, true};
    }
    return (struct covey__scan){0, workers, false};
}

/* The slot to look at in one step. It needs no lock, and a stray write leads to the wrong slot. */
static inline struct covey__worker_slot *covey__scan_slot(struct covey__owner *owner,
                                                          struct covey__scan scan, uint64_t step)
{
    if (!scan.by_position)
        return &owner->worker_slots[step];
    int index = covey__word_worker(atomic_load(covey__word_at(owner, step)));
    return &owner->worker_slots[index < owner->base.workers ? index : 0];
}

#endif
