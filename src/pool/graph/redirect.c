/* Giving dependents another input, for a host that lets a program end a task's future by hand. */
#include "pool/graph/dependent.h"
#include "pool/state.h"

/* A reference to the job of a listed dependent that has `input`, or NULL. */
static struct covey__job *find_user(struct covey__dependents *dependents, const covey_future *input)
{
    struct covey__job *user = NULL;
    covey__lock(&dependents->lock);
    for (struct covey__link *link = dependents->list.next; !user && link != &dependents->list;
         link = link->next) {
        struct covey__dependent *dependent = COVEY__CONTAINER(link, struct covey__dependent, link);
        for (size_t i = 0; !user && i < dependent->count; i++) {
            if (dependent->inputs[i].future == input)
                user = (void *)((char *)dependent - COVEY__DEPENDENT_OFFSET);
        }
    }
    if (user)
        covey_future_ref(&user->future);
    covey__unlock(&dependents->lock);
    return user;
}

/* Called with the dependent's lock held. The list's lock is for other callers of find_user(). */
static void redirect(struct covey__dependents *dependents, struct covey__input_link *link,
                     covey_future *replacement)
{
    covey_future *input = link->future;
    if (!covey__future_unlisten(input, &link->listener))
        return;
    covey__lock(&dependents->lock);
    link->future = covey_future_ref(replacement);
    covey__unlock(&dependents->lock);
    covey_future_free(input);
    if (!covey__future_listen(replacement, &link->listener))
        link->listener.notify(&link->listener);
}

void covey__dependents_redirect(covey_pool *pool, covey_future *input, covey_future *replacement)
{
    covey__deferred_pause();
    for (struct covey__job *job;
         !covey__future_ended(input) && (job = find_user(&pool->dependents, input));) {
        struct covey__dependent *dependent = covey__job_dependent(job);
        covey__lock(&dependent->lock);
        for (size_t i = 0; dependent->is_waiting && i < dependent->count; i++) {
            if (dependent->inputs[i].future == input)
                redirect(&pool->dependents, &dependent->inputs[i], replacement);
        }
        covey__unlock(&dependent->lock);
        covey_future_free(&job->future);
    }
    covey__deferred_resume();
    covey__deferred_flush();
}
