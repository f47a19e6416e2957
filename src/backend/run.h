/*
 * A run, as the pool and a back end see it. embed/run.h says what a run is, and
 * backend/process/runs.md has the protocol.
 */
#ifndef COVEY_BACKEND_RUN_H
#define COVEY_BACKEND_RUN_H

#include "backend/backend.h"
#include "embed/run.h"
#include "linux/memory.h"

#include <string.h>

_Static_assert(COVEY__ENTRY_ALIGNMENT % alignof(max_align_t) == 0, "entries suit any type");

/* The arguments of a run, which all of its pieces share. */
struct covey__run_arguments {
    atomic_size_t references;
    struct covey__blob blob;
};

enum covey__run_kind {
    COVEY__ENTRIES,
    COVEY__CHUNK,
    COVEY__WHOLE_CHUNK /* its items must run in one worker, so it is cut only to cancel the rest */
};

/*
 * The argument of a job whose call is COVEY__CALL_RUN. While the back end has the job, its lock
 * guards this; `count` is also written under the lock of the job's group.
 */
struct covey__run {
    void *host_outcome; /* a host on threads keeps this first in every job's argument */
    struct covey__run_arguments *arguments;
    uint64_t blob_id; /* of those arguments */
    uint32_t first;   /* among them */
    uint32_t count;   /* never 0 until it has ended */
    uint8_t kind;
    bool is_cut; /* its worker will start no further item of it */

    /* Of a run of entries. */
    bool has_list; /* if it succeeds, its result is a list, and its run time that of one item */
    uint32_t collected; /* items gone from its front since a worker claimed it, or since it ended */
    uint32_t next_result; /* once it has ended: the offset of the first that is not collected */

    /* Of a chunk. */
    uint32_t finished;     /* the items before the one reached: see the `progressed` event */
    int64_t time_limit_ns; /* the job's, for the worker to read */
    int64_t unpacking_ns;  /* the longest that a worker has taken to decode the arguments */
    bool has_long_rest;    /* at the latest look, another worker could have helped with it */
    bool is_recalled;      /* a cancel leaves it alone if it has started */
};

/* The fields of a chunk that change while it runs. */
struct covey__chunk_progress {
    uint32_t finished;
    uint32_t count;
    uint32_t has_long_rest;
};

/* NULL for any other job. */
static inline struct covey__run *covey__job_run(struct covey__job *job)
{
    return job->call == COVEY__CALL_RUN ? (struct covey__run *)(void *)job->arg : NULL;
}

/* NULL for any other job, a run of entries too. */
static inline struct covey__run *covey__job_chunk(struct covey__job *job)
{
    struct covey__run *run = covey__job_run(job);
    return run && run->kind != COVEY__ENTRIES ? run : NULL;
}

/* Where a job's argument is, unless that is in the job. A run's is that of all its pieces. */
static inline struct covey__blob *covey__job_arguments(struct covey__job *job)
{
    struct covey__run *run = covey__job_run(job);
    return run ? &run->arguments->blob : covey__job_blob(job);
}

/* How many tasks a job counts as. */
static inline size_t covey__job_items(struct covey__job *job)
{
    const struct covey__run *run = covey__job_run(job);
    return run ? run->count : 1;
}

static inline size_t covey__jobs_items(struct covey__job *const *jobs, size_t count)
{
    size_t items = 0;
    for (size_t i = 0; i < count; i++)
        items += covey__job_items(jobs[i]);
    return items;
}

/* Memory for the `split` event, or NULL; and how to free it if it has not been used. */
static inline struct covey__job *covey__piece_new(const struct covey__job *job)
{
    return covey__job_cache_get(job->future.size_class);
}

static inline void covey__piece_free(const struct covey__job *job, struct covey__job *piece)
{
    covey__job_cache_put(piece, job->future.size_class);
}

#endif
