/* A future's state machine, and the public calls on one. */
#include "future/future.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/error.h"
#include "base/inlining.h"
#include "cache/job_cache.h"
#include "future/attachment.h"
#include "future/deferred.h"
#include "linux/thread.h"
#include "snapshot/result.h"

#include <string.h>

/* A copy of a future's `state`. */
union state {
    struct {
        uint32_t word;
        uint32_t references;
    };
    uint64_t both;
};

static const union state one_reference = {.references = 1};

void covey__future_init(covey_future *future, struct covey__source *source)
{
    /* For a literal gcc emits `rep stos`, which takes longer to start than this takes to copy. */
    static const covey_future blank = {.references = 2, .exit_code = -1};
    memcpy(future, &blank, sizeof blank);
    future->source = source;
    future->payload = future->small;
    future->fork_depth = covey__fork_depth;
}

static void drop_payload(covey_future *future)
{
    if (future->payload != future->small && future->is_mapped) {
        covey__result_view_close(future->view);
        future->is_mapped = false;
    } else if (future->payload != future->small) {
        covey__buffer_free(future->payload);
        if (future->size >= COVEY__LEAST_SNAPSHOT)
            covey__snapshot_release(atomic_load(&future->snapshot));
    }
    future->payload = future->small;
    future->size = 0;
    future->has_backtrace = false;
}

void *covey__future_reserve(covey_future *future, struct covey__buffer_cache *buffer_cache,
                            size_t size)
{
    drop_payload(future);
    if (size > (future->attached ? sizeof future->small / 2 : sizeof future->small)) {
        void *buffer = covey__buffer_new(buffer_cache, size);
        if (!buffer)
            return NULL;
        future->payload = buffer;
        atomic_init(&future->snapshot, NULL);
    }
    future->size = size;
    return future->payload;
}

bool covey__future_map(covey_future *future, struct covey__snapshot *snapshot)
{
    drop_payload(future);
    void *data = future->attached ? NULL : covey__result_view_open(&future->view, snapshot);
    if (!data)
        return false;
    future->payload = data;
    future->size = (size_t)snapshot->locator.size;
    future->is_mapped = true;
    atomic_init(&future->snapshot, snapshot); /* the view has the reference */
    return true;
}

static const char *backtrace_of(const covey_future *future)
{
    return future->has_backtrace ? (const char *)future->payload + future->size + 1 : "";
}

/* Either text may be in the present payload. */
static bool set_both(covey_future *future, const char *message, size_t message_length,
                     const char *backtrace, size_t backtrace_length)
{
    char *both = covey__buffer_new(NULL, message_length + backtrace_length + 2);
    if (!both)
        return false;
    memcpy(both, message, message_length);
    both[message_length] = '\0';
    memcpy(both + message_length + 1, backtrace, backtrace_length);
    both[message_length + 1 + backtrace_length] = '\0';
    drop_payload(future);
    future->payload = both;
    atomic_init(&future->snapshot, NULL);
    future->size = message_length;
    future->has_backtrace = true;
    return true;
}

void covey__future_set_backtrace(covey_future *future, const char *text, size_t length)
{
    future->has_backtrace =
        length > 0 && set_both(future, future->payload, future->size, text, length);
}

COVEY__OUT_OF_LINE void covey__future_set_message(covey_future *future, const char *text,
                                                  size_t length)
{
    if (future->has_backtrace &&
        set_both(future, text, length, backtrace_of(future), strlen(backtrace_of(future))))
        return;
    char *message = covey__future_reserve(future, NULL, length + 1);
    if (message) {
        memcpy(message, text, length);
        message[length] = '\0';
        future->size = length;
    }
}

void covey__future_format(covey_future *future, const char *format, ...)
{
    char text[COVEY__MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    size_t length = covey__format_message(text, format, arguments);
    va_end(arguments);
    covey__future_set_message(future, text, length);
}

struct covey__snapshot *covey__future_snapshot(covey_future *future)
{
    if (future->fork_depth != covey__fork_depth)
        return NULL;
    struct covey__snapshot *first = atomic_load(&future->snapshot);
    struct covey__snapshot *made;
    covey__note_acquire(&future->snapshot);
    if (first || covey__snapshot_of(&made, future->payload, future->size) != COVEY_OK)
        return first;
    covey__note_release(&future->snapshot);
    if (atomic_compare_exchange_strong(&future->snapshot, &first, made))
        return made;
    covey__note_acquire(&future->snapshot);
    covey__snapshot_release(made);
    return first;
}

/* Takes the lock and sets `also`, unless the future has ended. */
static bool lock(covey_future *future, uint32_t also)
{
    uint32_t word = atomic_load(&future->word);
    while (!(word & COVEY__FUTURE_ENDED)) {
        if (word & COVEY__FUTURE_LOCKED) {
            struct covey__wait wait = {&future->word, COVEY__FUTURE_LOCKED, COVEY__FUTURE_LOCKED,
                                       COVEY_FOREVER};
            covey__wait_asleep(&wait);
            word = atomic_load(&future->word);
        } else if (atomic_compare_exchange_weak(&future->word, &word,
                                                word | COVEY__FUTURE_LOCKED | also)) {
            break;
        }
    }
    covey__note_acquire(&future->word);
    return !(word & COVEY__FUTURE_ENDED);
}

static void wake_sleepers(covey_future *future, uint32_t word_before)
{
    if (word_before & COVEY__SLEEPERS)
        covey__futex_wake(&future->word, INT_MAX, COVEY__PRIVATE);
}

static void unlock(covey_future *future)
{
    covey__note_release(&future->word);
    wake_sleepers(future,
                  atomic_fetch_and(&future->word, ~(COVEY__FUTURE_LOCKED | COVEY__SLEEPERS)));
}

/* Needs the lock. */
static struct covey__listener **listeners_of(covey_future *future)
{
    struct covey__stream *stream = covey__future_stream(future);
    return stream ? &stream->listeners : &future->listeners;
}

struct covey__stream *covey__future_open_stream(covey_future *future)
{
    struct covey__stream *stream = covey__future_stream(future);
    if (stream || !lock(future, COVEY__FUTURE_STREAMS))
        return covey__future_stream(future);
    if (!atomic_load(&future->has_stream) && (stream = covey__stream_new())) {
        stream->listeners = future->listeners;
        future->stream = stream;
        covey__note_release(&future->has_stream);
        atomic_store(&future->has_stream, true);
    }
    unlock(future);
    return covey__future_stream(future);
}

void covey__future_put_value(covey_future *future, struct covey__value *value)
{
    struct covey__stream *stream = covey__future_open_stream(future);
    future->has_lost_value |= !value || !stream;
    if (future->has_lost_value)
        covey__value_free(value);
    else
        covey__stream_put(stream, value);
}

/* Under the lock, just before the future ends. */
static void end_stream(covey_future *future)
{
    struct covey__stream *stream = covey__future_stream(future);
    if (stream)
        covey__stream_count_stall(stream, NULL);
    if (future->has_lost_value && (future->status == COVEY_OK || future->status == COVEY_EFAILED)) {
        future->status = COVEY_EFAILED;
        future->code = COVEY_ENOMEM;
        covey__future_format(future, "there is no memory for a value that the task has emitted");
    }
}

/*
 * Listeners are told before the future is marked as ended, and covey__future_ended() waits during
 * that gap. So a thread that sees the future ended also sees it among the ended of its sets, and
 * the other way round.
 */
COVEY__OUT_OF_LINE static void end_with_listeners(covey_future *future)
{
    lock(future, COVEY__FUTURE_ENDING);
    end_stream(future);
    covey__futex *to_wake = NULL;
    struct covey__listener *to_run = NULL;
    struct covey__listener **last = &to_run;
    for (struct covey__listener *next, *listener = *listeners_of(future); listener;
         listener = next) {
        next = listener->next;
        if (!listener->notify) {
            *last = listener;
            last = &listener->next;
            continue;
        }
        covey__futex *futex = listener->notify(listener);
        if (futex && to_wake)
            covey__futex_wake(to_wake, INT_MAX, COVEY__PRIVATE);
        if (futex)
            to_wake = futex;
    }
    *last = NULL;
    covey__note_release(&future->word);
    wake_sleepers(future, atomic_exchange(&future->word, COVEY__FUTURE_ENDED));
    if (to_wake)
        covey__futex_wake(to_wake, INT_MAX, COVEY__PRIVATE);
    if (covey__future_stream(future))
        covey__stream_wake_reader(future->stream);
    covey__call_listeners(to_run);
}

/* Returns whether it has left deferred work. */
static bool destroy(covey_future *future)
{
    covey__note_acquire(&future->references);
    if (atomic_load(&future->has_stream))
        covey__stream_free(future->stream);
    bool was_attached = future->attached != COVEY__NOTHING_ATTACHED;
    if (was_attached)
        covey__future_detach(future);
    drop_payload(future);
    covey__job_cache_put(future, future->size_class);
    return was_attached;
}

COVEY__OUT_OF_LINE void covey__future_detach(covey_future *future)
{
    if (future->attached == COVEY__OWN_ATTACHMENT)
        covey__defer_destruction(future->attachment);
    else if (future->attached == COVEY__INPUTS_ATTACHMENT)
        covey__future_release(future->failed_input);
    future->attached = COVEY__NOTHING_ATTACHED;
}

void covey__future_inherit_attachment(covey_future *future, covey_future *input)
{
    if (input->attached == COVEY__NOTHING_ATTACHED)
        return;
    covey__future_detach(future);
    bool is_own = input->attached == COVEY__OWN_ATTACHMENT;
    future->failed_input = covey_future_ref(is_own ? input : input->failed_input);
    future->attached = COVEY__INPUTS_ATTACHMENT;
}

covey_attachment *covey_future_attachment(const covey_future *future)
{
    if (!future || !covey__future_ended(future) || future->attached == COVEY__NOTHING_ATTACHED)
        return NULL;
    return (future->attached == COVEY__OWN_ATTACHMENT ? future : future->failed_input)->attachment;
}

/* Another thread may free the future after the swap. A futex wake-up uses only its address. */
void covey__future_end(covey_future *future, int status)
{
    future->status = (int8_t)status;
    covey__note_release(&future->word);
    covey__note_release(&future->references);
    union state seen = {.both = atomic_load(&future->state)};
    while (!(seen.word & ~COVEY__SLEEPERS)) {
        union state ended = {.word = COVEY__FUTURE_ENDED, .references = seen.references - 1};
        if (atomic_compare_exchange_weak(&future->state, &seen.both, ended.both)) {
            wake_sleepers(future, seen.word);
            if (ended.references == 0)
                destroy(future);
            return;
        }
    }
    end_with_listeners(future);
    covey__future_release(future);
}

covey_future *covey__future_like(const covey_future *model, const void *result, size_t size)
{
    uint8_t size_class = covey__job_cache_class(sizeof(covey_future));
    covey_future *future = covey__job_cache_reuse(size_class);
    if (!future)
        return NULL;
    covey__future_init(future, NULL);
    future->size_class = size_class;
    atomic_init(&future->state, ((union state){.word = COVEY__FUTURE_ENDED, .references = 1}).both);
    memcpy(&future->queued_ns, &model->queued_ns,
           offsetof(covey_future, has_backtrace) - offsetof(covey_future, queued_ns));
    if (model->status != COVEY_OK) {
        covey__future_set_message(future, model->payload, model->size);
    } else if (!covey__future_reserve(future, NULL, size)) {
        covey__job_cache_put(future, size_class);
        return NULL;
    } else {
        covey__copy(future->payload, result, size);
    }
    return future;
}

static struct covey__wait wait_for_end(const covey_future *future, int64_t deadline)
{
    return (struct covey__wait){(covey__futex *)&future->word, COVEY__FUTURE_ENDED, 0, deadline};
}

COVEY__OUT_OF_LINE bool covey__future_await_ending(const covey_future *future)
{
    if (future->fork_depth != covey__fork_depth)
        return false;
    struct covey__wait wait = wait_for_end(future, COVEY_FOREVER);
    covey__wait_asleep(&wait);
    return true;
}

struct covey__source *covey__future_source(covey_future *future)
{
    if (!lock(future, 0))
        return NULL;
    struct covey__source *source = future->source;
    covey__source_ref(source);
    unlock(future);
    return source;
}

void covey__source_wait(struct covey__source *source, const struct covey__wait *wait,
                        bool exclusive)
{
    if (source && source->ops->wait)
        source->ops->wait(source, wait, exclusive);
    else if (!covey__wait_awake(wait))
        covey__wait_asleep(wait);
}

bool covey__future_listen(covey_future *future, struct covey__listener *listener)
{
    if (!lock(future, COVEY__FUTURE_LISTENED))
        return false;
    struct covey__listener *first = *listeners_of(future);
    listener->next = NULL;
    if (first) {
        listener->previous = first->previous;
        first->previous->next = listener;
        first->previous = listener;
    } else {
        listener->previous = listener;
        *listeners_of(future) = listener;
    }
    struct covey__source *source = future->source->ops->listened ? future->source : NULL;
    if (source)
        covey__source_ref(source);
    unlock(future);
    if (source) {
        source->ops->listened(source);
        covey__source_release(source);
    }
    return true;
}

bool covey__future_unlisten(covey_future *future, struct covey__listener *listener)
{
    if (!lock(future, 0))
        return false;
    struct covey__listener *first = *listeners_of(future);
    (listener->next ? listener->next : first)->previous = listener->previous;
    if (listener == first)
        *listeners_of(future) = listener->next;
    else
        listener->previous->next = listener->next;
    unlock(future);
    return true;
}

/* A future that had ended before a fork is still good in the child. */
static int check_future(const covey_future *future)
{
    if (future && covey__future_ended(future))
        return COVEY_OK;
    return covey__check_handle(future, "the future");
}

static void await(covey_future *future, int64_t timeout_ns)
{
    struct covey__source *own = covey__this_thread()->source;
    struct covey__source *source = future->source == own ? own : covey__future_source(future);
    if (!source)
        return;
    struct covey__wait wait = wait_for_end(future, covey__deadline(timeout_ns));
    bool may_run = timeout_ns > 0 && own && source->ops->run_here;
    while (!covey__wait_over(&wait)) {
        may_run = may_run && !source->ops->run_here(source, future);
        if (own && covey__wait_over(&wait))
            break;
        struct covey__wait step = wait;
        if (may_run)
            step.deadline = covey__sooner(wait.deadline, covey__deadline(COVEY__RUN_AGAIN_NS));
        covey__source_wait(source, &step, true);
        if (covey__passed(wait.deadline))
            break;
    }
    if (source != own)
        covey__source_release(source);
}

COVEY__OUT_OF_LINE static int await_status(covey_future *future, int64_t timeout_ns)
{
    int status = covey__check_handle(future, "the future");
    if (status != COVEY_OK)
        return status;
    atomic_bool *is_awaited = &future->is_awaited[timeout_ns == COVEY_FOREVER];
    if (timeout_ns > 0)
        atomic_store_explicit(is_awaited, true, memory_order_relaxed);
    await(future, timeout_ns);
    if (timeout_ns > 0)
        atomic_store_explicit(is_awaited, false, memory_order_relaxed);
    return covey__future_ended(future) ? future->status : COVEY_ETIMEDOUT;
}

int covey_future_result(covey_future *future, int64_t timeout_ns, const void **data, size_t *size)
{
    int status =
        future && covey__future_ended(future) ? future->status : await_status(future, timeout_ns);
    if (data)
        *data = status == COVEY_OK ? future->payload : NULL;
    if (size)
        *size = status == COVEY_OK ? future->size : 0;
    return status;
}

const char *covey_future_message(const covey_future *future)
{
    if (!future || !covey__future_ended(future) || future->status == COVEY_OK)
        return "";
    return future->size > 0 ? future->payload : covey_strerror(future->status);
}

const char *covey_future_backtrace(const covey_future *future)
{
    return future && covey__future_ended(future) ? backtrace_of(future) : "";
}

int covey_future_state(covey_future *future)
{
    int status = check_future(future);
    if (status != COVEY_OK)
        return status;
    struct covey__source *source = covey__future_source(future);
    bool started = false;
    if (source) {
        struct covey__wait wait = wait_for_end(future, 0);
        covey__source_wait(source, &wait, true);
        started = source->ops->started(source, future);
        covey__source_release(source);
    }
    if (covey__future_ended(future))
        return COVEY_DONE;
    return started ? COVEY_RUNNING : COVEY_QUEUED;
}

int covey_future_info(covey_future *future, covey_future_report *report)
{
    covey_future_report full = {
        .state = covey_future_state(future), .status = COVEY_ETIMEDOUT, .exit_code = -1};
    if (full.state < 0)
        return full.state;
    if (full.state == COVEY_DONE) {
        full.status = (int)future->status;
        full.code = future->code;
        full.signal = future->signal;
        full.exit_code = future->exit_code;
        full.pid = future->pid;
        full.attempts = future->attempts;
        full.queued_ns = future->queued_ns;
        full.run_ns = future->run_ns;
    }
    return covey__write_report(report, &full, sizeof full, "covey_future_report");
}

bool covey__future_try_cancel(covey_future *future)
{
    struct covey__source *source = covey__future_source(future);
    if (source) {
        source->ops->cancel(source, future);
        covey__source_release(source);
    }
    /* It never ran if it was cancelled, now or before, or if its pool broke first. */
    return covey__future_ended(future) && future->attempts == 0;
}

void covey__future_give_up_retries(covey_future *future)
{
    struct covey__source *source = covey__future_source(future);
    if (source) {
        if (source->ops->give_up_retries)
            source->ops->give_up_retries(source, future);
        covey__source_release(source);
    }
}

int covey_future_cancel(covey_future *future)
{
    int status = check_future(future);
    if (status == COVEY_OK && !covey__future_try_cancel(future))
        return covey__error(COVEY_ETOOLATE, "the task has started");
    return status;
}

int covey_future_stop(covey_future *future)
{
    int status = check_future(future);
    if (status != COVEY_OK)
        return status;
    struct covey__source *source = covey__future_source(future);
    if (source) {
        const struct covey__source_ops *ops = source->ops;
        bool stopped = ops->cancel(source, future) || (ops->stop && ops->stop(source, future));
        covey__source_release(source);
        if (stopped)
            return COVEY_OK;
        if (!ops->stop && !covey__future_ended(future))
            return covey__error(COVEY_ENOTSUP, "a promise that has started cannot be stopped");
    }
    if (covey__future_ended(future) &&
        (future->status == COVEY_ECANCELLED || future->status == COVEY_ESTOPPED))
        return COVEY_OK;
    return covey__error(COVEY_ETOOLATE, "the task has ended");
}

covey_future *covey_future_ref(covey_future *future)
{
    if (future)
        atomic_fetch_add(&future->state, one_reference.both);
    return future;
}

bool covey__future_release(covey_future *future)
{
    if (!future || future->fork_depth != covey__fork_depth)
        return false;
    /* A sole owner needs no read-modify-write: nobody else can take a reference. */
    union state before = {.both = atomic_load(&future->state)};
    if (before.references > 1) {
        covey__note_release(&future->references);
        before.both = atomic_fetch_sub(&future->state, one_reference.both);
    }
    return before.references == 1 && destroy(future);
}

COVEY__FLATTEN void covey_future_free(covey_future *future)
{
    if (covey__future_release(future))
        covey__deferred_flush();
}
