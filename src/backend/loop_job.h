/*
 * A job for some steps of a loop, where workers cannot steal from each other.
 *
 * The worker runs range after range, and hands back the rest once the job's time is used up. The
 * loop's caller divides that rest anew, so a loop is split only where it has proved slow.
 *
 *     argument:  struct covey__loop_job, the context, the identity, the input items
 *     result:    the output of the steps that were run, and their number as a size_t
 *
 * Only what is copied is there, and each part of the argument is aligned for any type.
 */
#ifndef COVEY_BACKEND_LOOP_JOB_H
#define COVEY_BACKEND_LOOP_JOB_H

#include "backend/buffer_array.h"
#include "backend/loop.h"
#include "linux/memory.h"

struct covey__loop_job {
    /* It starts at the job's first step. Its pointers to what is copied are the caller's. */
    alignas(max_align_t) struct covey__loop_work work;
    size_t steps;
    int64_t quantum_ns;  /* no range starts after this long */
    size_t context_size; /* these are the bytes that are copied, or 0 */
    size_t identity_size;
    size_t in_bytes;
    size_t out_bytes;
    struct covey__buffer_array in_buffer; /* where those are that a worker process uses in place */
    struct covey__buffer_array out_buffer;
};

static inline size_t covey__loop_job_identity_offset(const struct covey__loop_job *job)
{
    return sizeof *job + covey__round_up(job->context_size, alignof(max_align_t));
}

static inline size_t covey__loop_job_input_offset(const struct covey__loop_job *job)
{
    return covey__loop_job_identity_offset(job) +
           covey__round_up(job->identity_size, alignof(max_align_t));
}

#endif
