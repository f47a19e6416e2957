/* Done callbacks, and the thread that runs a source's callbacks in order. */
#include "future/notifier.h"

#include "base/error.h"
#include "linux/thread.h"

#include <stdlib.h>

struct callback {
    struct covey__listener listener;
    covey_future *future; /* holds a reference */
    covey_done_fn *done;
    void *context;
    struct covey__notifier *notifier;
};

static void run_callback(struct covey__listener *listener)
{
    struct callback *callback = COVEY__CONTAINER(listener, struct callback, listener);
    callback->done(callback->future, callback->context);
    covey_future_free(callback->future);
    free(callback);
}

static covey__futex *queue_callback(struct covey__listener *listener)
{
    struct covey__notifier *notifier =
        COVEY__CONTAINER(listener, struct callback, listener)->notifier;
    listener->next = NULL;
    covey__lock(&notifier->lock);
    bool was_empty = !notifier->first;
    *(was_empty ? &notifier->first : &notifier->last->next) = listener;
    notifier->last = listener;
    bool wake = was_empty && covey__event_advance(&notifier->event);
    covey__unlock(&notifier->lock);
    return wake ? &notifier->event : NULL;
}

static void *run_notifier(void *context)
{
    struct covey__notifier *notifier = context;
    for (;;) {
        struct covey__wait wait = covey__event_wait(&notifier->event, COVEY_FOREVER);
        covey__lock(&notifier->lock);
        struct covey__listener *due = notifier->first;
        bool closing = notifier->closing;
        notifier->first = NULL;
        covey__unlock(&notifier->lock);
        if (!due && closing)
            return NULL;
        if (!due)
            covey__wait_asleep(&wait);
        for (struct covey__listener *next; due; due = next) {
            next = due->next;
            run_callback(due);
        }
    }
}

int covey__notifier_start(struct covey__notifier *notifier, const char *name)
{
    int status = COVEY_OK;
    covey__lock(&notifier->lock);
    if (!notifier->started && !notifier->closing) {
        status = covey__thread_start(&notifier->thread, run_notifier, notifier, 0);
        notifier->started = status == COVEY_OK;
        if (notifier->started)
            covey__thread_name(notifier->thread, name, "done");
    }
    covey__unlock(&notifier->lock);
    return status;
}

bool covey__notifier_is_current(struct covey__notifier *notifier)
{
    covey__lock(&notifier->lock);
    bool current = notifier->started && pthread_equal(notifier->thread, pthread_self());
    covey__unlock(&notifier->lock);
    return current;
}

void covey__notifier_close(struct covey__notifier *notifier)
{
    covey__lock(&notifier->lock);
    notifier->closing = true;
    bool started = notifier->started;
    covey__unlock(&notifier->lock);
    covey__event_signal(&notifier->event);
    if (started)
        pthread_join(notifier->thread, NULL);
}

static int add_callback(struct covey__source *source, struct callback wanted)
{
    if (source->ops->notifier) {
        int status = source->ops->notifier(source, &wanted.notifier);
        if (status != COVEY_OK)
            return status;
        wanted.listener.notify = queue_callback;
    }
    struct callback *callback = malloc(sizeof *callback);
    if (!callback)
        return covey__system_error(ENOMEM, "add a callback");
    *callback = wanted;
    covey_future_ref(callback->future);
    if (!covey__future_listen(callback->future, &callback->listener))
        run_callback(&callback->listener);
    return COVEY_OK;
}

int covey_future_on_done(covey_future *future, covey_done_fn *done, void *context)
{
    int status = covey__check_handle(future, "the future");
    if (status != COVEY_OK)
        return status;
    if (!done)
        return covey__error(COVEY_EINVAL, "the callback is NULL");
    struct covey__source *source = covey__future_source(future);
    if (!source) {
        done(future, context);
        return COVEY_OK;
    }
    status = add_callback(source, (struct callback){.listener.run = run_callback,
                                                    .future = future,
                                                    .done = done,
                                                    .context = context});
    covey__source_release(source);
    return status;
}
