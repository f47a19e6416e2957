/* Packing the results of a dependent's inputs into its argument. */
#include "pool/graph/dependent.h"

#include "backend/packed.h"
#include "pool/state.h"

#include <stdlib.h>
#include <string.h>

static bool goes_by_pointer(const covey_pool *pool, const covey_future *input)
{
    return pool->backend->shares_memory && input->size > sizeof(struct covey__item);
}

/* It is padded, so that the argument is in a blob, which can hold the snapshot. */
static void add_locator(struct covey__packer *packer, struct covey__snapshot *snapshot,
                        struct covey__snapshot_list *named)
{
    unsigned char padded[COVEY__INLINE_ARG] = {0};
    memcpy(padded, &snapshot->locator, sizeof snapshot->locator);
    covey__packer_add(packer, COVEY__ITEM_SNAPSHOT, (struct covey__item){padded, sizeof padded});
    if (named)
        named->items[named->count++] = (struct covey__snapshot_use){covey__snapshot_ref(snapshot),
                                                                    packer->end - sizeof padded};
}

/* Unless it is NULL, `named` gets the snapshots that the argument names. */
static size_t pack(struct covey__dependent *dependent, struct covey__item argument,
                   struct covey__packer packer, struct covey__snapshot_list *named)
{
    packer.input_count = dependent->count;
    covey__packer_add(&packer, COVEY__ITEM_BYTES, argument);
    for (size_t i = 0; i < dependent->count; i++) {
        const struct covey__input_link *input = &dependent->inputs[i];
        struct covey__item result = {input->future->payload, input->future->size};
        if (input->snapshot)
            add_locator(&packer, input->snapshot, named);
        else if (goes_by_pointer(dependent->pool, input->future))
            covey__packer_add(&packer, COVEY__ITEM_POINTER,
                              (struct covey__item){&result, sizeof result});
        else
            covey__packer_add(&packer, COVEY__ITEM_BYTES, result);
    }
    return covey__packer_finish(&packer);
}

/* A back end that sends snapshots to other machines gains only from those that exist already. */
static bool goes_as_snapshot(const struct covey__backend *backend, const covey_future *input)
{
    if (backend->maps_snapshots)
        return input->size >= COVEY__LEAST_SNAPSHOT;
    return !backend->shares_memory && input->is_mapped;
}

/* Returns how many it has found. Where there is no room for one, the bytes are copied. */
static size_t find_snapshots(struct covey__dependent *dependent)
{
    size_t count = 0;
    for (size_t i = 0; i < dependent->count; i++) {
        struct covey__input_link *input = &dependent->inputs[i];
        if (goes_as_snapshot(dependent->pool->backend, input->future))
            input->snapshot = covey__future_snapshot(input->future);
        count += input->snapshot != NULL;
    }
    return count;
}

/* A copy of the job's list, to take its place and its references; or NULL if memory is short. */
static struct covey__snapshot_list *longer_list(struct covey__job *job, size_t more)
{
    const struct covey__blob *blob = covey__job_blob(job);
    size_t count = blob && blob->snapshots ? blob->snapshots->count : 0;
    struct covey__snapshot_list *list = malloc(sizeof *list + (count + more) * sizeof *list->items);
    if (list)
        list->count = count;
    if (list && count > 0)
        memcpy(list->items, blob->snapshots->items, count * sizeof *list->items);
    return list;
}

static void drop_copied_inputs(struct covey__dependent *dependent)
{
    for (size_t i = 0; i < dependent->count; i++) {
        struct covey__input_link *input = &dependent->inputs[i];
        if (!goes_by_pointer(dependent->pool, input->future)) {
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
    size_t snapshots = find_snapshots(dependent);
    struct covey__snapshot_list *named = snapshots > 0 ? longer_list(job, snapshots) : NULL;
    if (snapshots > 0 && !named)
        return covey__system_error(ENOMEM, "pass a task its inputs");
    struct covey__old_argument old;
    struct covey__item argument = {covey__job_arg(job), job->arg_size};
    size_t size = pack(dependent, argument, (struct covey__packer){0}, NULL);
    int status = covey__job_enlarge_argument(pool, job, size, &old);
    if (status != COVEY_OK) {
        free(named);
        return status;
    }
    argument.data = old.buffer ? old.buffer : old.bytes;
    pack(dependent, argument, (struct covey__packer){.block = covey__job_arg(job), .size = size},
         named);
    if (named) {
        free(covey__job_blob(job)->snapshots);
        covey__job_blob(job)->snapshots = named;
    }
    covey__buffer_free(old.buffer);
    job->call = COVEY__CALL_PACKED;
    drop_copied_inputs(dependent);
    return COVEY_OK;
}
