/* Packing the results of a dependent's inputs into its argument. */
#include "pool/graph/dependent.h"

#include "backend/packed.h"
#include "pool/state.h"

static bool goes_by_pointer(const covey_pool *pool, const covey_future *input)
{
    return pool->backend->shares_memory && input->size > sizeof(struct covey__item);
}

static size_t pack(struct covey__dependent *dependent, struct covey__item argument,
                   struct covey__packer packer)
{
    packer.input_count = dependent->count;
    covey__packer_add(&packer, COVEY__ITEM_BYTES, argument);
    for (size_t i = 0; i < dependent->count; i++) {
        const struct covey__input_link *input = &dependent->inputs[i];
        const struct covey__snapshot *snapshot = input->snapshot;
        struct covey__item result = {input->future->payload, input->future->size};
        if (snapshot)
            covey__packer_add(&packer, COVEY__ITEM_SNAPSHOT,
                              (struct covey__item){&snapshot->locator, sizeof snapshot->locator});
        else if (goes_by_pointer(dependent->pool, input->future))
            covey__packer_add(&packer, COVEY__ITEM_POINTER,
                              (struct covey__item){&result, sizeof result});
        else
            covey__packer_add(&packer, COVEY__ITEM_BYTES, result);
    }
    return covey__packer_finish(&packer);
}

/* Where there is no room for a snapshot, the bytes are copied. */
static void find_snapshots(struct covey__dependent *dependent)
{
    for (size_t i = 0; dependent->pool->backend->maps_snapshots && i < dependent->count; i++) {
        struct covey__input_link *input = &dependent->inputs[i];
        if (input->future->size >= COVEY__LEAST_SNAPSHOT)
            input->snapshot = covey__future_snapshot(input->future);
    }
}

static void drop_copied_inputs(struct covey__dependent *dependent)
{
    for (size_t i = 0; i < dependent->count; i++) {
        struct covey__input_link *input = &dependent->inputs[i];
        if (!input->snapshot && !goes_by_pointer(dependent->pool, input->future)) {
            covey_future_free(input->future);
            input->future = NULL;
        }
    }
}

int covey__dependent_pack(covey_pool *pool, struct covey__job *job)
{
    /* A host's threads find their inputs by themselves. */
    if (pool->host_event && pool->backend->shares_memory) {
        job->hold = COVEY__NOT_HELD;
        return COVEY_OK;
    }
    struct covey__dependent *dependent = covey__job_dependent(job);
    find_snapshots(dependent);
    struct covey__old_argument old;
    struct covey__item argument = {covey__job_arg(job), job->arg_size};
    size_t size = pack(dependent, argument, (struct covey__packer){0});
    int status = covey__job_enlarge_argument(pool, job, size, &old);
    if (status != COVEY_OK)
        return status;
    argument.data = old.buffer ? old.buffer : old.bytes;
    pack(dependent, argument, (struct covey__packer){.block = covey__job_arg(job), .size = size});
    covey__buffer_free(old.buffer);
    job->call = COVEY__CALL_PACKED;
    drop_copied_inputs(dependent);
    return COVEY_OK;
}
