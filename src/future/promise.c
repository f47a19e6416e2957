/* Futures that are ended by hand. */
#include "future/future.h"

#include "base/error.h"
#include "future/deferred.h"
#include "linux/sizes.h"
#include "linux/thread.h"

#include <stdlib.h>
#include <string.h>

enum phase {
    PENDING,
    RUNNING,
    CANCELLED,
    SETTLED
};

/* Whoever moves `phase` to CANCELLED or SETTLED ends the future. */
struct covey_promise {
    struct covey__source source;
    covey_future *future; /* holds a reference */
    atomic_int phase;
    uint16_t fork_depth;
};

static covey_promise *promise_of(struct covey__source *source)
{
    return COVEY__CONTAINER(source, covey_promise, source);
}

static void end(covey_future *future, int status)
{
    covey__future_end(future, status);
    covey__deferred_flush();
}

/*
 * The loser of a race to end the future waits for the winner, so that its answer is true at once.
 */
static void await_winner(covey_promise *promise)
{
    if (atomic_load(&promise->phase) >= CANCELLED)
        covey__future_await_ending(promise->future);
}

static bool cancel(struct covey__source *source, covey_future *future)
{
    int expected = PENDING;
    if (!atomic_compare_exchange_strong(&promise_of(source)->phase, &expected, CANCELLED)) {
        await_winner(promise_of(source));
        return false;
    }
    end(future, COVEY_ECANCELLED);
    return true;
}

static bool started(struct covey__source *source, covey_future *future)
{
    (void)future;
    await_winner(promise_of(source));
    return atomic_load(&promise_of(source)->phase) == RUNNING;
}

static void destroy(struct covey__source *source)
{
    covey_future_free(promise_of(source)->future);
    free(promise_of(source));
}

static const struct covey__source_ops promise_ops = {
    .cancel = cancel,
    .started = started,
    .destroy = destroy,
};

int covey_promise_new(covey_promise **promise, covey_future **future)
{
    if (future)
        *future = NULL;
    if (!promise)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the promise");
    *promise = NULL;
    int status = covey__count_forks();
    if (status != COVEY_OK)
        return status;
    covey_promise *made = malloc(sizeof *made);
    covey_future *its_future = malloc(sizeof *its_future);
    if (!made || !its_future) {
        free(made);
        free(its_future);
        return covey__system_error(ENOMEM, "make a promise");
    }
    *made = (covey_promise){{&promise_ops, 1}, its_future, PENDING, covey__fork_depth};
    covey__future_init(its_future, &made->source);
    *promise = made;
    if (future)
        *future = covey_future_ref(its_future);
    return COVEY_OK;
}

int covey_promise_start(covey_promise *promise)
{
    int status = covey__check_handle(promise, "the promise");
    if (status != COVEY_OK)
        return status;
    int phase = PENDING;
    if (atomic_compare_exchange_strong(&promise->phase, &phase, RUNNING))
        return COVEY_OK;
    if (phase == CANCELLED)
        return covey__error(COVEY_ECANCELLED, "the promise's future was cancelled");
    return covey__error(COVEY_ETOOLATE, "the promise has already started or ended");
}

/* Takes the right to end the future. */
static bool settle(covey_promise *promise)
{
    int phase = atomic_load(&promise->phase);
    while (phase < CANCELLED) {
        if (atomic_compare_exchange_weak(&promise->phase, &phase, SETTLED)) {
            promise->future->attempts = 1;
            return true;
        }
    }
    await_winner(promise);
    return false;
}

static int too_late(void)
{
    return covey__error(COVEY_ETOOLATE, "the promise's future has already ended");
}

int covey__promise_give(covey_promise *promise, void *buffer, size_t size)
{
    if (!settle(promise)) {
        covey__buffer_free(buffer);
        return too_late();
    }
    promise->future->payload = buffer;
    promise->future->size = size;
    end(promise->future, COVEY_OK);
    return COVEY_OK;
}

int covey_promise_return(covey_promise *promise, const void *data, size_t size)
{
    int status = covey__check_handle(promise, "the promise");
    if (status == COVEY_OK)
        status = covey__check_bytes(data, size, "a result");
    if (status != COVEY_OK)
        return status;

    covey_future *future = promise->future;
    if (size > sizeof future->small) {
        void *buffer = covey__buffer_new(NULL, size);
        return buffer ? covey__promise_give(promise, memcpy(buffer, data, size), size)
                      : covey__system_error(ENOMEM, "copy a result");
    }
    if (!settle(promise))
        return too_late();
    if (size > 0)
        memcpy(future->payload, data, size);
    future->size = size;
    end(future, COVEY_OK);
    return COVEY_OK;
}

int covey_promise_fail(covey_promise *promise, int code, const char *format, ...)
{
    int status = covey__check_handle(promise, "the promise");
    if (status != COVEY_OK)
        return status;
    if (!settle(promise))
        return too_late();
    char text[COVEY__MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    size_t length = covey__format_message(text, format, arguments);
    va_end(arguments);
    covey__future_set_message(promise->future, text, length);
    promise->future->code = code != 0 ? code : COVEY_EFAILED;
    end(promise->future, COVEY_EFAILED);
    return COVEY_OK;
}

void covey_promise_free(covey_promise *promise)
{
    if (!promise || promise->fork_depth != covey__fork_depth)
        return;
    if (settle(promise)) {
        covey__future_format(promise->future, "the promise was freed before it was kept");
        end(promise->future, COVEY_EBROKEN);
    }
    covey__source_release(&promise->source);
}
