/* The owner's view of a run that a worker has claimed: see runs.md. Every call needs the lock. */
#ifndef COVEY_BACKEND_PROCESS_OWNER_RUNS_H
#define COVEY_BACKEND_PROCESS_OWNER_RUNS_H

#include "backend/process/owner/owner.h"
#include "backend/run.h"

/* Readies a run for a worker to claim. */
static inline void covey__run_reset(struct covey__job *job)
{
    covey__job_run(job)->collected = 0;
    covey__job_run(job)->is_cut = false;
}

/*
 * Whether the rest of a run goes behind a job in the backlog. Only what is left of an earlier run
 * stays ahead. Times alone do not tell, since a job held behind a map is older than the map's runs.
 */
bool covey__run_follows(struct covey__job *job, struct covey__job *other);

/* The run that the slot's worker is going through, unless that has been cut; or NULL. */
struct covey__job *covey__uncut_run(struct covey__owner *owner,
                                    const struct covey__worker_slot *slot);

/* For `only_at` below. */
#define COVEY__ANY_ITEM SIZE_MAX

/*
 * Has the worker start no further item of that run (R2), if `only_at` is the item that it has
 * reached. Returns how many it has started, or 0 if it is too late.
 */
size_t covey__run_halt(struct covey__owner *owner, struct covey__worker_slot *slot,
                       struct covey__job *job, size_t only_at);

/* Tells the pool how far the slot's worker has come in its chunk. Returns the item reached. */
size_t covey__chunk_note_progress(struct covey__owner *owner, const struct covey__worker_slot *slot,
                                  struct covey__job *job);

/* The same from the chunk's record. Returns false if no worker could have written that. */
bool covey__chunk_note_record(struct covey__owner *owner, struct covey__job *job,
                              const struct covey__record *record);

/* Whether the slot's worker has gone past the first of the job's items (R4). */
bool covey__run_is_past_first(const struct covey__worker_slot *slot, struct covey__job *job);

/*
 * The run that the slot's worker had when it was cut, if finished items are still in it; or NULL.
 */
struct covey__job *covey__run_with_open_part(struct covey__owner *owner,
                                             const struct covey__worker_slot *slot);

/* Copies a part's list from a ring, and checks it. Returns its size, or 0 if it is not one. */
size_t covey__run_copy_part(unsigned char list[COVEY__INLINE_RESULT], const unsigned char *source,
                            size_t size, size_t items);

#endif
