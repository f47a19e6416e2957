/* Making a run of a map's items, and splitting it. backend/run.h has what a run is. */
#ifndef COVEY_POOL_RUN_H
#define COVEY_POOL_RUN_H

#include "pool/job.h"

/*
 * A run of entries that is being filled. Its maker sets the first two fields, and the rest start as
 * zero. Only one thread fills it, but another may take the items that are in it so far.
 */
struct covey__run_writer {
    size_t most;      /* items */
    size_t item_size; /* a likely one */
    struct covey__job *job;
    void *list;
    size_t capacity;
    size_t end;
    atomic_size_t count; /* of the entries that are whole */
    size_t taken;        /* entries that covey__run_take() has taken; its callers hold one lock */
    atomic_bool is_late; /* the filling is to end with the next item */
};

/* Whether the pool's own options allow runs of entries. */
bool covey__pool_takes_runs(covey_pool *pool);

/*
 * Starts a run of a group. It needs no room. Returns false if the spec's options, or a shortage,
 * call for a job for each item instead.
 */
bool covey__run_begin(struct covey__run_writer *writer, covey_pool *pool,
                      struct covey__job_spec spec);

/* For the thread that fills it. */
static inline size_t covey__run_count(const struct covey__run_writer *writer)
{
    return atomic_load_explicit(&writer->count, memory_order_relaxed);
}

/* Relaxed: the flag carries no data. */
static inline bool covey__run_is_full(const struct covey__run_writer *writer)
{
    return covey__run_count(writer) == writer->most ||
           atomic_load_explicit(&writer->is_late, memory_order_relaxed);
}

static inline bool covey__run_fits(const struct covey__run_writer *writer, size_t size)
{
    return size <= COVEY__LARGEST_LISTED_ARGUMENT &&
           writer->end + covey__entry_length(size) <= writer->capacity;
}

/* Where the next item's argument goes, which must fit. Once it is there, commit it. */
static inline void *covey__run_add(struct covey__run_writer *writer, size_t size)
{
    return covey__entry_add(writer->list, &writer->end, size);
}

/* Release pairs with the load in covey__run_take(). */
static inline void covey__run_commit(struct covey__run_writer *writer)
{
    atomic_store_explicit(&writer->count, covey__run_count(writer) + 1, memory_order_release);
}

/*
 * Makes a job of the items that have been committed and not yet taken, or returns NULL. The caller
 * either submits it and adds its items to `taken`, or destroys it.
 */
struct covey__job *covey__run_take(struct covey__run_writer *writer, covey_pool *pool);

/* Ends the filling. Gives the job for the items that have not been taken, or NULL. */
struct covey__job *covey__run_finish(struct covey__run_writer *writer, covey_pool *pool);

/*
 * Makes a chunk of a group. The caller fills in `spec.arg_size` bytes at covey__chunk_blob(), and
 * must take room for one job itself. After COVEY__EFULL, try again when another job has ended.
 */
int covey__chunk_make(struct covey__job **made, covey_pool *pool, struct covey__job_spec spec,
                      size_t count, bool may_cut);

static inline struct covey__blob *covey__chunk_blob(struct covey__job *job)
{
    return &covey__job_run(job)->arguments->blob;
}

/* The `split` callback of struct covey__events. */
void covey__run_split(covey_pool *pool, struct covey__job *job, struct covey__job *piece,
                      size_t count, enum covey__side side);

#endif
