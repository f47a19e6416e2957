/* Whether a failed attempt is repeated, and when: see retry.h. */
#include "pool/state.h"

#include "base/clock.h"
#include "base/inlining.h"

#define MOST_RETRIES 1000
#define ALL_CAUSES (COVEY_RETRY_OVERTIME | COVEY_RETRY_MEMORY_LIMIT)
/* A delay stops doubling here. */
#define LONGEST_DOUBLED_NS COVEY_SECONDS(600)

int covey__retry_check_options(covey_pool *pool, const covey_submit_options *options)
{
    if (options->retries < 0)
        return covey__error(COVEY_EINVAL, "the number of retries is negative");
    if (options->retries > MOST_RETRIES)
        return covey__error(COVEY_ETOOBIG, "%lld retries are more than the limit of %d",
                            (long long)options->retries, MOST_RETRIES);
    if (options->retry_code < 0)
        return covey__error(COVEY_EINVAL, "the option retry_code is negative");
    if (options->retry_on & ~(uint32_t)ALL_CAUSES)
        return covey__error(COVEY_EINVAL, "%u is not a value for the option retry_on",
                            options->retry_on);
    if (options->retry_delay_ns < 0)
        return covey__error(COVEY_EINVAL, "the retry delay is negative");
    bool retries_only_crashes = options->retry_code == 0 && options->retry_on == 0;
    if (options->retries > 0 && retries_only_crashes && pool->backend->shares_memory)
        return covey__error(COVEY_ENOTSUP, "the option retries needs a pool of processes, or else "
                                           "retry_code or retry_on");
    return COVEY_OK;
}

COVEY__OUT_OF_LINE void covey__retry_init(struct covey__job *job,
                                          const covey_submit_options *options)
{
    job->has_retry_policy = true;
    job->retries = 0;
    *covey__job_retry(job) = (struct covey__retry){.delay_ns = options->retry_delay_ns,
                                                   .code = options->retry_code,
                                                   .causes = (uint16_t)options->retry_on,
                                                   .most_retries = (uint16_t)options->retries};
}

/* The back end takes a repeated attempt for a first one, and so thinks that it can cancel it. */
COVEY__OUT_OF_LINE int covey__retry_count_attempts(struct covey__job *job, int status)
{
    covey_future *future = &job->future;
    uint16_t earlier = atomic_load(&covey__job_retry(job)->failed_attempts);
    future->attempts += earlier;
    return earlier > 0 && status == COVEY_ECANCELLED ? COVEY_ESTOPPED : status;
}

/* Only a kill for the memory limit fails a task with a signal. */
static bool is_chosen(const struct covey__retry *retry, const covey_future *future, int status)
{
    if (status == COVEY_EOVERTIME)
        return retry->causes & COVEY_RETRY_OVERTIME;
    if (status == COVEY_EFAILED && future->signal != 0)
        return retry->causes & COVEY_RETRY_MEMORY_LIMIT;
    if (status == COVEY_EFAILED)
        return retry->code != 0 && future->code == retry->code;
    return status == COVEY_ECRASHED;
}

/* From 0 up to 1. Tasks that fail together must not all come back together. */
static double jitter(int64_t now)
{
    uint64_t scrambled = (uint64_t)now * UINT64_C(0x9e3779b97f4a7c15);
    return (double)(scrambled >> 32) / 0x1p32;
}

static int64_t next_attempt_at(const struct covey__retry *retry, int attempts)
{
    int64_t delay_ns = retry->delay_ns;
    for (int doubled = 1; doubled < attempts && delay_ns < LONGEST_DOUBLED_NS; doubled++)
        delay_ns = covey__sooner(2 * delay_ns, LONGEST_DOUBLED_NS);
    int64_t now = covey__now();
    return covey__after(covey__after(now, delay_ns), (int64_t)((double)delay_ns / 2 * jitter(now)));
}

static void forget_attempt(covey_future *future)
{
    covey__future_reserve(future, NULL, 0);
    future->attempts = 0;
    future->code = 0;
    future->signal = 0;
    future->exit_code = -1;
}

/* A shutdown raises the mode before the delay queue is emptied, so no job is left in that. */
COVEY__OUT_OF_LINE bool covey__retry_schedule(covey_pool *pool, struct covey__job *job, int status)
{
    struct covey__retry *retry = covey__job_retry(job);
    covey_future *future = &job->future;
    if (future->attempts > retry->most_retries || !is_chosen(retry, future, status) ||
        covey__future_has_streamed(future))
        return false;
    struct covey__retries *retries = &pool->retries;
    struct covey__delayed_job entry = {next_attempt_at(retry, future->attempts), job};
    covey__lock(&retries->lock);
    bool is_scheduled = !retry->is_given_up &&
                        atomic_load(&pool->backend->mode) < COVEY__CANCELLING &&
                        covey__delay_queue_add(&retries->delayed, entry);
    if (is_scheduled) {
        atomic_store(&retry->failed_attempts, future->attempts);
        forget_attempt(future);
        if (retry->queue_index == 0)
            covey__event_signal(&pool->changed);
    }
    covey__unlock(&retries->lock);
    return is_scheduled;
}
