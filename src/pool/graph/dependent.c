/* A dependent's wait for its inputs, and the end of that wait: see dependent.h. */
#include "pool/graph/dependent.h"

#include "base/inlining.h"
#include "future/attachment.h"
#include "linux/tools.h"
#include "pool/state.h"

#include <string.h>

static struct covey__job *job_of(struct covey__dependent *dependent)
{
    return (void *)((char *)dependent - COVEY__DEPENDENT_OFFSET);
}

static void unblock(struct covey__dependent *dependent)
{
    if (atomic_fetch_sub(&dependent->blockers, 1) == 1) {
        covey_future_ref(&job_of(dependent)->future);
        covey__defer(&dependent->resolution);
    }
}

static covey__futex *input_ended(struct covey__listener *listener)
{
    struct covey__input_link *input =
        COVEY__CONTAINER(listener, struct covey__input_link, listener);
    struct covey__dependent *dependent = input->dependent;
    uint32_t none = COVEY__NO_INPUT;
    covey__note_release(dependent);
    if (input->future->status == COVEY_OK
            ? atomic_fetch_sub(&dependent->missing, 1) == 1
            : atomic_compare_exchange_strong(&dependent->failed, &none,
                                             (uint32_t)(input - dependent->inputs)))
        unblock(dependent);
    return NULL;
}

/*
 * Takes the dependent's lock and, if it still waits, the duty to queue or end it. It keeps the pool
 * from finishing until then, and a reference keeps the pool from being freed until end_turn().
 */
static bool begin_turn(struct covey__dependent *dependent)
{
    covey__deferred_pause();
    covey__lock(&dependent->lock);
    if (!dependent->is_waiting) {
        covey__unlock(&dependent->lock);
        covey__deferred_resume();
        return false;
    }
    dependent->is_waiting = false;
    covey__source_ref(&dependent->pool->source);
    atomic_fetch_sub(&dependent->pool->dependents.waiting, 1);
    return true;
}

static void end_turn(struct covey__dependent *dependent)
{
    covey_pool *pool = dependent->pool;
    covey__lock(&pool->dependents.lock);
    covey__list_remove(&dependent->link);
    atomic_fetch_sub(&pool->dependents.listed, 1);
    covey__unlock(&pool->dependents.lock);
    covey__unlock(&dependent->lock);
    covey__source_release(&pool->source);
    covey__deferred_resume();
    covey__deferred_flush();
}

/* The two that follow are called in a turn. */
static void end(struct covey__dependent *dependent, int status)
{
    covey_pool *pool = dependent->pool;
    struct covey__job *job = job_of(dependent);
    for (size_t i = 0; i < dependent->count; i++)
        covey__future_unlisten(dependent->inputs[i].future, &dependent->inputs[i].listener);
    covey__job_release_argument(pool, job);
    job->hold = COVEY__ENDED_WHILE_HELD;
    covey__job_end(pool, job, status);
    if (atomic_load(&pool->backend->mode) != COVEY__OPEN && covey__pool_unended(pool) == 0)
        covey__pool_recheck_backend(pool);
}

static void inherit(struct covey__dependent *dependent, covey_future *cause)
{
    covey_future *future = &job_of(dependent)->future;
    if (!dependent->pool->host_event) { /* a host asks the input itself */
        covey__future_inherit_attachment(future, cause);
        if (cause->size > 0)
            covey__future_set_message(future, cause->payload, cause->size);
        future->code = cause->code;
        future->signal = cause->signal;
        future->exit_code = cause->exit_code;
    }
    dependent->has_inherited = true;
    end(dependent, cause->status);
}

static void resolve(struct covey__deferred *resolution)
{
    struct covey__dependent *dependent =
        COVEY__CONTAINER(resolution, struct covey__dependent, resolution);
    struct covey__job *job = job_of(dependent);
    covey__note_acquire(dependent);
    if (begin_turn(dependent)) {
        covey_pool *pool = dependent->pool;
        int mode = atomic_load(&pool->backend->mode);
        uint32_t failed = atomic_load(&dependent->failed);
        if (mode >= COVEY__CANCELLING) {
            end(dependent, covey__shutdown_status(mode, false));
        } else if (failed != COVEY__NO_INPUT) {
            inherit(dependent, dependent->inputs[failed].future);
        } else if ((job->future.code = covey__dependent_pack(pool, job)) != COVEY_OK) {
            covey__future_format(&job->future, "%s", covey_last_error());
            end(dependent, COVEY_EFAILED);
        } else {
            covey__pool_queue(pool, NULL, &job, 1);
        }
        end_turn(dependent);
    }
    covey_future_free(&job->future);
}

static bool end_if_waiting(struct covey__dependent *dependent, int status)
{
    if (!begin_turn(dependent))
        return false;
    end(dependent, status);
    end_turn(dependent);
    return true;
}

/* It is listed before the mode is read, and the mode is raised before the list is read. */
COVEY__OUT_OF_LINE void covey__dependent_submit(covey_pool *pool, struct covey__job *job)
{
    struct covey__dependent *dependent = covey__job_dependent(job);
    dependent->resolution.run = resolve;
    for (size_t i = 0; i < dependent->count; i++)
        dependent->inputs[i].listener.notify = input_ended;
    covey_future_ref(&job->future);
    covey__note_release(dependent);
    atomic_fetch_add(&pool->dependents.waiting, 1);
    if (atomic_load(&pool->held.for_storage) > 0)
        covey__event_signal(&pool->changed); /* until now it has looked like a released job */
    for (size_t i = 0; i < dependent->count; i++) {
        struct covey__input_link *input = &dependent->inputs[i];
        if (covey__future_ended(input->future) ||
            !covey__future_listen(input->future, &input->listener))
            input_ended(&input->listener);
    }
    covey__lock(&pool->dependents.lock);
    covey__list_insert(&pool->dependents.list, &dependent->link);
    atomic_fetch_add(&pool->dependents.listed, 1);
    covey__unlock(&pool->dependents.lock);
    int mode = atomic_load(&pool->backend->mode);
    if (mode >= COVEY__CANCELLING)
        end_if_waiting(dependent, covey__shutdown_status(mode, false));
    unblock(dependent);
    covey_future_free(&job->future);
    covey__deferred_flush();
}

bool covey__dependent_was_waiting(struct covey__job *job, bool cancel)
{
    struct covey__dependent *dependent = covey__job_dependent(job);
    if (cancel)
        return end_if_waiting(dependent, COVEY_ECANCELLED);
    covey__lock(&dependent->lock);
    bool is_waiting = dependent->is_waiting;
    covey__unlock(&dependent->lock);
    return is_waiting;
}

bool covey__job_is_released(covey_pool *pool, struct covey__job *job)
{
    return !(job->has_inputs && covey__dependent_was_waiting(job, false)) &&
           covey__held_was_released(pool, job, false);
}

void covey__pool_run_if_released(covey_pool *pool, struct covey__job *job)
{
    if (!pool->backend->ops->run_here || !covey__job_is_released(pool, job))
        return;
    covey__retry_pin(pool, job);
    pool->backend->ops->run_here(pool->backend, job);
    covey__retry_unpin(job);
}

/* A reference to the oldest that is listed, or NULL. */
static struct covey__job *oldest(struct covey__dependents *dependents)
{
    struct covey__job *job = NULL;
    covey__lock(&dependents->lock);
    if (!covey__list_empty(&dependents->list)) {
        job = job_of(COVEY__CONTAINER(dependents->list.next, struct covey__dependent, link));
        covey_future_ref(&job->future);
    }
    covey__unlock(&dependents->lock);
    return job;
}

static void end_all(struct covey__deferred *giving_up)
{
    covey_pool *pool = COVEY__CONTAINER(giving_up, covey_pool, dependents.giving_up);
    for (struct covey__job *job; (job = oldest(&pool->dependents));) {
        end_if_waiting(covey__job_dependent(job),
                       covey__shutdown_status(atomic_load(&pool->backend->mode), false));
        covey_future_free(&job->future);
    }
    covey__source_release(&pool->source);
}

void covey__dependents_give_up(covey_pool *pool)
{
    if (atomic_load(&pool->dependents.listed) == 0)
        return;
    covey__source_ref(&pool->source);
    pool->dependents.giving_up.run = end_all;
    covey__defer(&pool->dependents.giving_up);
}
