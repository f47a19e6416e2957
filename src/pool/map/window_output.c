/* A window's output: handing the values back in order, and reading on demand meanwhile. */
#include "pool/map/window_state.h"

#include "base/clock.h"

/* Before a slow input is asked again, an outcome gets this part of the time that the input took. */
#define SLOW_READ_DIVISOR 8
#define LONGEST_GRACE_NS COVEY_MS(10)

/* Called with the lock held. */
static bool take_next(struct covey__window *window, struct covey__outcome *outcome)
{
    if (!covey__window_has_next(window))
        return false;
    struct covey__outcome *next = covey__window_outcome(window, window->taken++);
    *outcome = *next;
    next->value = NULL;
    return true;
}

size_t covey__window_take_ready(struct covey__window *window, struct covey__outcome *outcomes,
                                size_t most)
{
    bool is_open = atomic_load(&window->status) == COVEY_OK;
    if (is_open && window->settings.reading == COVEY__READ_ON_DEMAND)
        most = covey__least(most, window->takes_to_go);
    else if (is_open && window->settings.most > 0)
        most = 0;
    if (most == 0)
        return 0;
    size_t count = 0;
    covey__lock(&window->group.lock);
    while (count < most && take_next(window, &outcomes[count]))
        count++;
    covey__unlock(&window->group.lock);
    window->takes_to_go -= covey__least(count, window->takes_to_go);
    return count;
}

/* Gives COVEY_OK, COVEY_EEND, or COVEY_ETIMEDOUT with whether only the pool can change that. */
static int take(struct covey__window *window, struct covey__outcome *outcome, bool *exclusive)
{
    int status = COVEY_ETIMEDOUT;
    covey__lock(&window->group.lock);
    if (take_next(window, outcome))
        status = COVEY_OK;
    else if (window->is_complete)
        status = COVEY_EEND;
    bool may_get_value = window->settings.puts_values && atomic_load(&window->status) == COVEY_OK;
    *exclusive =
        !may_get_value && window->receiving == 0 && covey__list_empty(&window->group.ended);
    bool wakes_reader = status == COVEY_OK && window->settings.most > 0 &&
                        window->settings.reading != COVEY__READ_ON_DEMAND;
    covey__unlock(&window->group.lock);
    if (wakes_reader)
        covey__event_signal(&window->group.thinned);
    return status;
}

/* Takes an outcome, with one wait for it at least. */
static int await_outcome(struct covey__window *window, int64_t deadline,
                         struct covey__outcome *outcome)
{
    for (bool has_waited = false, is_late = false;;) {
        struct covey__wait wait = covey__event_wait(&window->group.arrived, deadline);
        bool exclusive;
        int status = take(window, outcome, &exclusive);
        if (status != COVEY_ETIMEDOUT || is_late)
            return status;
        status = covey__window_receive_batch(window);
        is_late = (status == COVEY_ETIMEDOUT || (status == COVEY_EEND && has_waited)) &&
                  covey__passed(deadline);
        if (status == COVEY_EEND && !is_late) {
            status = covey__window_wait(window, &wait, exclusive);
            has_waited = true;
        }
        if (status == COVEY__EINTERRUPTED)
            return status;
    }
}

static bool has_items_out(struct covey__window *window)
{
    covey__lock(&window->group.lock);
    bool has_items = window->group.next_index != window->taken;
    covey__unlock(&window->group.lock);
    return has_items;
}

int covey__window_next(struct covey__window *window, int64_t deadline,
                       struct covey__outcome *outcome)
{
    bool exclusive;
    if (window->settings.reading == COVEY__READ_ON_DEMAND && window->takes_to_go > 0 &&
        take(window, outcome, &exclusive) == COVEY_OK) {
        window->takes_to_go--;
        return COVEY_OK;
    }
    while (window->settings.reading == COVEY__READ_ON_DEMAND &&
           atomic_load(&window->status) == COVEY_OK) {
        int status = COVEY_ETIMEDOUT;
        if (window->slow_read_ns > 0 && has_items_out(window)) {
            int64_t grace =
                covey__sooner(window->slow_read_ns / SLOW_READ_DIVISOR, LONGEST_GRACE_NS);
            status =
                await_outcome(window, covey__sooner(deadline, covey__deadline(grace)), outcome);
        }
        if (status != COVEY_ETIMEDOUT)
            return status;
        status = covey__window_top_up(window, deadline);
        if (status == COVEY__EINTERRUPTED)
            return status;
        if (status == COVEY_ETIMEDOUT && (has_items_out(window) || covey__passed(deadline)))
            break;
        status = await_outcome(window, 0, outcome);
        if (status != COVEY_ETIMEDOUT || covey__passed(deadline))
            return status;
    }
    return await_outcome(window, deadline, outcome);
}
