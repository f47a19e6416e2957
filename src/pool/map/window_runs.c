/* A window's runs: when its items have proved tiny, and how many of them then make a job. */
#include "pool/map/window_state.h"

#include "base/clock.h"
#include "pool/state.h"

/* The work for one run. It is also about the longest that an item waits behind others. */
#define RUN_NS 100000
/* A window with a bound has room for this many runs for each worker. */
#define RUNS_PER_WORKER 4
/* Older measurements count for less once there are this many, or they add up to this long. */
#define MEASURED_ITEMS 8192
#define MEASURED_NS COVEY_MS(2)

void covey__window_measure(struct covey__window *window, struct covey__job *job)
{
    if (!window->takes_runs || job->future.attempts == 0)
        return;
    const struct covey__run *run = covey__job_run(job);
    uint64_t items = run ? run->count : 1;
    window->measured_items += items;
    window->measured_ns += (uint64_t)covey__sooner(job->future.run_ns, COVEY_SECONDS(1)) * items;
    while (window->measured_items > MEASURED_ITEMS || window->measured_ns > MEASURED_NS) {
        window->measured_items /= 2;
        window->measured_ns /= 2;
    }
}

size_t covey__window_run_size(const struct covey__window *window)
{
    size_t size = (size_t)(window->measured_items * RUN_NS / (window->measured_ns + 1));
    size = covey__least(covey__least(size, (size_t)window->measured_items), COVEY__LONGEST_RUN);
    if (window->settings.most > 0)
        size = covey__least(size, window->settings.most / (RUNS_PER_WORKER * window->workers));
    return size >= COVEY__SHORTEST_RUN && window->item_size <= COVEY__LARGEST_LISTED_ARGUMENT ? size
                                                                                              : 0;
}

int covey__window_receive_run(struct covey__window *window, struct covey__job *job,
                              struct covey__outcome *outcomes, size_t *done)
{
    struct covey__run *run = covey__job_run(job);
    uint64_t first = covey__job_member(job)->index + run->collected;
    size_t count = covey__least(run->count, COVEY__RECEIVED_AT_ONCE);
    for (size_t i = 0; i < count; i++)
        outcomes[i] = (struct covey__outcome){.index = (first + i) & COVEY__LAST_INDEX};
    const void *list = run->has_list && job->future.status == COVEY_OK ? job->future.payload : NULL;
    size_t offset = run->collected > 0 ? run->next_result : COVEY__FIRST_ENTRY;
    int status = window->settings.ops->receive_run(window->settings.context, job, list, offset,
                                                   outcomes, count, done);
    for (size_t size, i = 0; list && *done < run->count && i < *done; i++)
        covey__entry_next(list, &offset, &size);
    run->next_result = (uint32_t)offset;
    run->collected += (uint32_t)*done;
    run->count -= (uint32_t)*done;
    return status;
}
