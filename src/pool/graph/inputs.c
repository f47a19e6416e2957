/* A dependent's references to its inputs, from when its job is made until that is given back. */
#include "pool/graph/dependent.h"

#include "base/inlining.h"
#include "future/attachment.h"
#include "pool/state.h"

int covey__check_inputs(const covey_submit_options *options)
{
    if (options->after_count > COVEY__MOST_INPUTS)
        return covey__error(COVEY_ETOOBIG, "%zu inputs are more than the limit of %zu",
                            options->after_count, COVEY__MOST_INPUTS);
    if (options->after_count > 0 && !options->after)
        return covey__error(COVEY_EINVAL, "the option after is NULL, with an after_count of %zu",
                            options->after_count);
    int status = COVEY_OK;
    for (size_t i = 0; i < options->after_count && status == COVEY_OK; i++) {
        const covey_future *input = options->after[i];
        if (!input || !covey__future_ended(input))
            status = covey__check_handle(input, "a future in the option after");
    }
    return status;
}

COVEY__OUT_OF_LINE void covey__dependent_init(covey_pool *pool, struct covey__job *job,
                                              const covey_submit_options *options)
{
    struct covey__dependent *dependent = covey__job_dependent(job);
    *dependent = (struct covey__dependent){.pool = pool,
                                           .arg_size = job->arg_size,
                                           .count = (uint32_t)options->after_count,
                                           .missing = (uint32_t)options->after_count,
                                           .failed = COVEY__NO_INPUT,
                                           .blockers = 2,
                                           .is_waiting = true};
    for (size_t i = 0; i < options->after_count; i++)
        dependent->inputs[i] = (struct covey__input_link){
            .dependent = dependent, .future = covey_future_ref(options->after[i])};
}

COVEY__OUT_OF_LINE void covey__dependent_drop_inputs(struct covey__job *job)
{
    struct covey__dependent *dependent = covey__job_dependent(job);
    for (size_t i = 0; i < dependent->count; i++)
        covey__future_release(dependent->inputs[i].future);
}
