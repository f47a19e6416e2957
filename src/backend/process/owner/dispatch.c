/*
 * Posting jobs on the board, and taking them off again.
 *
 * Positions from `floor` to `tail` each have an entry of their own. An entry may still be held by a
 * long task from an earlier lap; its position in this lap is then left out, and workers skip it as
 * they skip any word that is not READY. Jobs that find no room wait in the backlog.
 *
 * Workers know nothing of priorities. Before a job is posted, the READY jobs of a lower priority go
 * back to the backlog. So that the next such job finds few, the board is then kept shallow, and it
 * deepens again each time that the workers empty it.
 */
#include "backend/process/owner/dispatch.h"

#include "backend/process/owner/runs.h"
#include "backend/process/owner/termination.h"
#include "base/copy.h"
#include "base/inlining.h"

#include <assert.h>
#include <stdio.h>

/* Entries this far ahead are taken back from the caches of the workers who last read them. */
#define LOOK_AHEAD UINT64_C(8)
/* The depth after jobs have gone back, beyond one for each worker. */
#define SHALLOW 32

static struct covey__job *job_of_link(struct covey__link *link)
{
    return COVEY__CONTAINER(link, struct covey__job, link);
}

static bool is_ready(struct covey__owner *owner, uint64_t position)
{
    return covey__job_at(owner, position) &&
           atomic_load(covey__word_at(owner, position)) == covey__word(position, 0, COVEY__READY);
}

void covey__dispatch_raise_floor(struct covey__owner *owner)
{
    uint64_t floor = owner->dispatch.floor;
    while (floor < owner->dispatch.tail && !is_ready(owner, floor))
        floor++;
    if (floor != owner->dispatch.floor) {
        owner->dispatch.floor = floor;
        /* Release pairs with the worker's load; it is a hint, and needs no more. */
        atomic_store_explicit(&owner->header->floor, floor, memory_order_release);
    }
}

bool covey__dispatch_is_deep(struct covey__owner *owner)
{
    covey__dispatch_raise_floor(owner);
    return owner->dispatch.tail - owner->dispatch.floor > (uint64_t)owner->base.workers;
}

/* Moves the tail to a free entry, if there is one. */
static bool find_room(struct covey__owner *owner)
{
    for (int skipped = 0; skipped < COVEY__BOARD_SIZE; skipped++, owner->dispatch.tail++) {
        if (owner->dispatch.tail - owner->dispatch.floor >= owner->dispatch.depth) {
            covey__dispatch_raise_floor(owner);
            if (owner->dispatch.tail - owner->dispatch.floor >= owner->dispatch.depth)
                return false;
        }
        if (!owner->board_jobs[owner->dispatch.tail % COVEY__BOARD_SIZE])
            return true;
    }
    return false;
}

static void post(struct covey__owner *owner, struct covey__job *job)
{
    uint64_t position = owner->dispatch.tail++;
    assert(!owner->board_jobs[position % COVEY__BOARD_SIZE]);     /* B2 */
    assert(position - owner->dispatch.floor < COVEY__BOARD_SIZE); /* B2 */
    struct covey__descriptor *descriptor =
        &owner->header->descriptors[position % COVEY__BOARD_SIZE];
    covey__prefetch(&owner->header->descriptors[(position + LOOK_AHEAD) % COVEY__BOARD_SIZE]);
    covey__prefetch(covey__word_at(owner, position + 4 * LOOK_AHEAD));
    descriptor->function = job->function ? job->function->key : 0;
    descriptor->shared = job->shared ? job->shared->blob.id : 0;
    descriptor->shared_form = (uint16_t)(job->shared ? job->shared->form : COVEY__SHARED_BYTES);
    descriptor->arg_size = job->arg_size;
    descriptor->call = job->call;
    descriptor->has_time_limit = job->time_limit_ns != COVEY_FOREVER;
    const struct covey__blob *blob = covey__job_blob(job);
    if (blob)
        descriptor->arg.block_id = blob->id;
    else
        covey__copy(descriptor->arg.bytes, job->arg, job->arg_size);
    job->position = position;
    covey__set_stage(job, COVEY__ON_BOARD);
    owner->board_jobs[position % COVEY__BOARD_SIZE] = job;
    /* Release pairs with the claim. The store of the tail then orders it for rule W1. */
    atomic_store_explicit(covey__word_at(owner, position), covey__word(position, 0, COVEY__READY),
                          memory_order_release);
}

static struct covey__link *backlog_of(struct covey__owner *owner, const struct covey__job *job)
{
    return &owner->dispatch.backlogs[covey__level(job->priority)];
}

static void return_to_backlog(struct covey__owner *owner, struct covey__job *job)
{
    covey__set_stage(job, COVEY__IN_BACKLOG);
    covey__list_insert(backlog_of(owner, job)->next, &job->link);
}

static bool take_if_ready(struct covey__owner *owner, struct covey__job *job)
{
    uint64_t ready = covey__word(job->position, 0, COVEY__READY);
    if (!atomic_compare_exchange_strong(covey__word_at(owner, job->position), &ready,
                                        covey__word(job->position, 0, COVEY__FREE)))
        return false;
    covey__dispatch_take(owner, job);
    return true;
}

static void set_depth(struct covey__owner *owner, uint64_t depth)
{
    owner->dispatch.depth = depth < COVEY__BOARD_SIZE ? depth : COVEY__BOARD_SIZE;
}

static void count_in(struct covey__owner *owner, const struct covey__job *job)
{
    owner->dispatch.jobs++;
    /*
     * It may have got its listener while it was held, and the back end had no job. A retry too must
     * not wait for somebody to ask for the outcome.
     */
    if ((atomic_load(&job->future.word) & COVEY__FUTURE_LISTENED || job->has_retry_policy) &&
        !atomic_load(&owner->listened))
        atomic_store(&owner->listened, true);
    bool has_memory_limit = covey__job_limits(job).memory_limit != 0;
    owner->limits.memory_limited_jobs += has_memory_limit;
    if (has_memory_limit && owner->limits.check_memory_at == COVEY_FOREVER) {
        owner->limits.check_memory_at = 0;
        covey__owner_wake_supervisor(owner);
    }
    if (job->time_limit_ns == COVEY_FOREVER)
        return;
    owner->limits.time_limited_jobs++;
    if (job->time_limit_ns < owner->limits.shortest_time_ns) {
        owner->limits.shortest_time_ns = job->time_limit_ns;
        owner->limits.check_time_at = 0;
        covey__owner_wake_supervisor(owner);
    }
}

/* The newest go first, so that what the workers claim meanwhile is still in order. */
COVEY__OUT_OF_LINE static bool recall_below(struct covey__owner *owner, int priority)
{
    bool any = false;
    covey__dispatch_raise_floor(owner);
    for (uint64_t position = owner->dispatch.tail; position-- > owner->dispatch.floor;) {
        struct covey__job *job = covey__job_at(owner, position);
        if (job && job->priority < priority && atomic_load(&job->stage) == COVEY__ON_BOARD &&
            take_if_ready(owner, job)) {
            return_to_backlog(owner, job);
            any = true;
        }
    }
    return any;
}

static void split(struct covey__owner *owner, struct covey__job *job, struct covey__job *piece,
                  size_t count, enum covey__side side)
{
    assert(count > 0 && count < covey__job_items(job)); /* R1: the item reached stays */
    owner->base.events->split(owner->base.pool, job, piece, count, side);
    covey__run_reset(piece);
    covey__set_stage(piece, side == COVEY__FRONT ? COVEY__OFF_BOARD : COVEY__IN_BACKLOG);
    count_in(owner, piece);
}

/* Puts what is left of a run in the backlog, in its original order. */
static void return_rest(struct covey__owner *owner, struct covey__job *rest)
{
    struct covey__link *backlog = backlog_of(owner, rest);
    struct covey__link *next = backlog->next;
    while (next != backlog && covey__run_follows(rest, job_of_link(next)))
        next = next->next;
    covey__list_insert(next, &rest->link);
}

/* Returns the one job of the items that it has taken from the worker, or NULL. R3 */
static struct covey__job *cut(struct covey__owner *owner, struct covey__worker_slot *slot,
                              struct covey__job *job, size_t only_at)
{
    struct covey__job *rest = covey__piece_new(job);
    if (!rest)
        return NULL;
    recall_below(owner, job->priority + 1);
    const struct covey__run *run = covey__job_run(job);
    size_t started = covey__run_halt(owner, slot, job, only_at);
    size_t left = started > 0 ? (size_t)run->collected + run->count - started : 0;
    if (job->time_limit_ns != COVEY_FOREVER) {
        owner->limits.check_time_at = 0;
        covey__owner_wake_supervisor(owner);
    }
    if (left == 0) {
        covey__piece_free(job, rest);
        return NULL;
    }
    split(owner, job, rest, left, COVEY__BACK);
    return_rest(owner, rest);
    return rest;
}

struct covey__job *covey__dispatch_cut(struct covey__owner *owner, struct covey__worker_slot *slot,
                                       struct covey__job *job)
{
    return cut(owner, slot, job, COVEY__ANY_ITEM);
}

void covey__dispatch_divide(struct covey__owner *owner, struct covey__job *rest, size_t size)
{
    for (struct covey__job *piece;
         covey__job_items(rest) > size && (piece = covey__piece_new(rest));) {
        split(owner, rest, piece, size, COVEY__BACK);
        covey__list_insert(rest->link.next, &piece->link);
    }
}

void covey__dispatch_settle(struct covey__owner *owner, struct covey__worker_slot *slot)
{
    struct covey__job *job = covey__uncut_run(owner, slot);
    if (job && covey__job_chunk(job))
        covey__chunk_note_progress(owner, slot, job);
    else if (job)
        cut(owner, slot, job, COVEY__ANY_ITEM);
}

/* A chunk that must stay whole is cut only if the pool's mode is about to end its rest. */
COVEY__OUT_OF_LINE static void cut_below(struct covey__owner *owner, int priority, bool cancels)
{
    for (int i = 0; i < owner->base.workers; i++) {
        struct covey__job *job = covey__uncut_run(owner, &owner->worker_slots[i]);
        if (job && job->priority < priority &&
            (cancels || covey__job_run(job)->kind != COVEY__WHOLE_CHUNK))
            cut(owner, &owner->worker_slots[i], job, COVEY__ANY_ITEM);
    }
}

/* A claim either comes before the recall, and its run is cut, or fails. */
void covey__dispatch_recall_all(struct covey__owner *owner)
{
    recall_below(owner, COVEY_HIGH + 1);
    cut_below(owner, COVEY_HIGH + 1, false);
}

struct covey__job *covey__dispatch_take_items(struct covey__owner *owner, struct covey__job *job,
                                              size_t count)
{
    struct covey__job *piece = covey__piece_new(job);
    if (piece) {
        split(owner, job, piece, count, COVEY__FRONT);
        covey__job_run(job)->collected += (uint32_t)count;
    }
    return piece;
}

/* Makes room for the job that is to run next of all that are not posted, if there is any. */
static bool make_room(struct covey__owner *owner, const struct covey__job *job)
{
    if (owner->throttle.is_on && atomic_load(&owner->base.mode) < COVEY__CANCELLING)
        return false;
    if (job->priority > owner->dispatch.last_priority) {
        if (recall_below(owner, job->priority))
            set_depth(owner, (uint64_t)owner->base.workers + SHALLOW);
        cut_below(owner, job->priority, false);
        owner->dispatch.last_priority = job->priority;
    }
    if (!find_room(owner))
        return false;
    owner->dispatch.last_priority = job->priority;
    return true;
}

/* Returns how many workers to wake for the jobs just posted. */
static size_t publish(struct covey__owner *owner, size_t posted)
{
    if (posted > 0)
        atomic_store(&owner->header->tail, owner->dispatch.tail);
    return posted < (size_t)owner->cpus ? posted : (size_t)owner->cpus;
}

/* Has the first task of the backlog, if there is one, lose an attempt to the unreported death. */
COVEY__OUT_OF_LINE static void report_death_to_next(struct covey__owner *owner)
{
    struct covey__job *job = covey__first_of_backlog(owner);
    if (!job)
        return;
    covey__list_remove(&job->link);
    covey__set_stage(job, COVEY__OFF_BOARD);
    size_t others = covey__job_items(job) - 1;
    struct covey__job *rest = others > 0 ? covey__piece_new(job) : NULL;
    if (rest) {
        split(owner, job, rest, others, COVEY__BACK);
        return_rest(owner, rest);
    }
    char exit[64];
    char cause[128];
    struct covey__death death = owner->state_loss.unreported_death;
    owner->state_loss.unreported_death.pid = 0;
    covey__describe_exit(death.exit, exit, sizeof exit);
    snprintf(cause, sizeof cause, "%s before this task, and the state that it held is lost", exit);
    death.cause = cause;
    job->future.attempts++;
    covey__dispatch_lose(owner, job, &death);
}

void covey__dispatch_fail_next(struct covey__owner *owner, const struct covey__death *death)
{
    owner->state_loss.unreported_death =
        (struct covey__death){.pid = death->pid, .exit = death->exit};
    recall_below(owner, COVEY_HIGH + 1);
}

COVEY__FLATTEN COVEY__OUT_OF_LINE void covey__dispatch_refill(struct covey__owner *owner)
{
    if (owner->state_loss.unreported_death.pid != 0)
        report_death_to_next(owner);
    size_t posted = 0;
    if (owner->dispatch.depth < COVEY__BOARD_SIZE && covey__first_of_backlog(owner)) {
        covey__dispatch_raise_floor(owner);
        if (owner->dispatch.floor == owner->dispatch.tail)
            set_depth(owner, 2 * owner->dispatch.depth);
    }
    for (struct covey__job *job; (job = covey__first_of_backlog(owner)) && make_room(owner, job);
         posted++) {
        struct covey__link *backlog = backlog_of(owner, job);
        covey__list_pop(backlog);
        if (backlog->next->next != backlog)
            covey__job_prefetch(job_of_link(backlog->next->next));
        post(owner, job);
    }
    if (posted > 0)
        covey__wake_some(&owner->wakeup, publish(owner, posted));
}

size_t covey__dispatch_add(struct covey__owner *owner, struct covey__job *const *jobs, size_t count)
{
    const struct covey__job *first = covey__first_of_backlog(owner);
    bool is_next = !first || first->priority < jobs[0]->priority;
    bool may_post = is_next && owner->state_loss.unreported_death.pid == 0;
    size_t posted = 0;
    for (size_t i = 0; i < count; i++) {
        count_in(owner, jobs[i]);
        if (may_post && posted == i && make_room(owner, jobs[i])) {
            post(owner, jobs[i]);
            posted++;
        } else {
            covey__list_insert(backlog_of(owner, jobs[i]), &jobs[i]->link);
        }
    }
    size_t to_wake = publish(owner, posted);
    if (is_next && covey__first_of_backlog(owner))
        covey__dispatch_refill(owner);
    return to_wake;
}

void covey__dispatch_take(struct covey__owner *owner, struct covey__job *job)
{
    assert(covey__job_at(owner, job->position) == job); /* B1: one party takes it off */
    owner->board_jobs[job->position % COVEY__BOARD_SIZE] = NULL;
    covey__set_stage(job, COVEY__OFF_BOARD);
}

static void count_out(struct covey__owner *owner, int64_t time_limit_ns, uint64_t memory_limit)
{
    assert(owner->dispatch.jobs > 0); /* B1: each job ends once */
    owner->limits.time_limited_jobs -= time_limit_ns != COVEY_FOREVER;
    owner->limits.memory_limited_jobs -= memory_limit != 0;
    if (--owner->dispatch.jobs > 0)
        return;
    owner->starts.failing_since = 0;
    if (atomic_load(&owner->listened))
        atomic_store(&owner->listened, false);
    if (atomic_load(&owner->base.mode) != COVEY__OPEN)
        covey__owner_wake_supervisor(owner);
}

void covey__dispatch_end(struct covey__owner *owner, struct covey__job *job, int status)
{
    assert(atomic_load(&job->stage) == COVEY__OFF_BOARD); /* B2: this frees its argument */
    count_out(owner, job->time_limit_ns, covey__job_limits(job).memory_limit);
    owner->base.events->ended(owner->base.pool, job, status);
}

void covey__dispatch_lose(struct covey__owner *owner, struct covey__job *job,
                          const struct covey__death *death)
{
    assert(atomic_load(&job->stage) == COVEY__OFF_BOARD); /* B2, B6 */
    int64_t time_limit_ns = job->time_limit_ns;           /* the event may free the job */
    uint64_t memory_limit = covey__job_limits(job).memory_limit;
    if (covey__job_run(job))
        covey__run_reset(job);
    if (owner->base.events->lost(owner->base.pool, job, death))
        return_to_backlog(owner, job);
    else
        count_out(owner, time_limit_ns, memory_limit);
}

/* Takes a job out of the backlog or off the board, unless a worker has claimed it. */
static bool withdraw(struct covey__owner *owner, struct covey__job *job)
{
    uint8_t stage = atomic_load(&job->stage);
    if (stage == COVEY__IN_BACKLOG) {
        covey__list_remove(&job->link);
        covey__set_stage(job, COVEY__OFF_BOARD);
        return true;
    }
    return stage == COVEY__ON_BOARD && take_if_ready(owner, job);
}

void covey__dispatch_cancel_rest(struct covey__owner *owner, struct covey__job *job, size_t only_at)
{
    if (job->call != COVEY__CALL_RUN || atomic_load(&job->stage) != COVEY__ON_BOARD)
        return;
    int index = covey__word_worker(atomic_load(covey__word_at(owner, job->position)));
    if (index >= owner->base.workers || covey__uncut_run(owner, &owner->worker_slots[index]) != job)
        return;
    struct covey__job *rest = cut(owner, &owner->worker_slots[index], job, only_at);
    if (rest && rest->future.attempts == 0 && withdraw(owner, rest))
        covey__dispatch_end(owner, rest, COVEY_ECANCELLED);
    covey__dispatch_refill(owner);
}

bool covey__dispatch_cancel(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    bool cancelled = atomic_load(&job->stage) != COVEY__OFF_BOARD && job->future.attempts == 0 &&
                     withdraw(owner, job);
    if (cancelled) {
        covey__dispatch_end(owner, job, COVEY_ECANCELLED);
        covey__dispatch_refill(owner);
    } else if (covey__job_run(job) && !covey__job_run(job)->is_recalled) {
        covey__dispatch_cancel_rest(owner, job, COVEY__ANY_ITEM);
    }
    covey__owner_unlock(owner);
    return cancelled;
}

bool covey__dispatch_kill(struct covey__owner *owner, struct covey__job *job, int kill_status)
{
    if (atomic_load(&job->stage) != COVEY__ON_BOARD)
        return false;
    _Atomic uint64_t *word = covey__word_at(owner, job->position);
    int index = covey__word_worker(atomic_load(word));
    struct covey__worker_slot *slot =
        index < owner->base.workers ? &owner->worker_slots[index] : NULL;
    uint64_t running = covey__word(job->position, index, COVEY__RUNNING);
    if (!slot || !covey__slot_has_worker(slot) || slot->worker.killed_job ||
        !atomic_compare_exchange_strong(word, &running,
                                        covey__word(job->position, index, COVEY__KILLING)))
        return false;
    covey__set_stage(job, COVEY__BEING_KILLED);
    job->holder = (uint32_t)index;
    slot->worker.killed_job = job;
    slot->worker.kill_status = kill_status;
    covey__termination_begin(owner, slot);
    return true;
}

bool covey__dispatch_stop_queued(struct covey__owner *owner, struct covey__job *job)
{
    if (!withdraw(owner, job))
        return false;
    covey__dispatch_end(owner, job, job->future.attempts ? COVEY_ESTOPPED : COVEY_ECANCELLED);
    covey__dispatch_refill(owner);
    return true;
}

bool covey__dispatch_stop(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    bool stopped = true;
    if (atomic_load(&job->stage) == COVEY__BEING_KILLED) {
        stopped = owner->worker_slots[job->holder].worker.kill_status == COVEY_ESTOPPED;
    } else if (!covey__dispatch_stop_queued(owner, job)) {
        covey__dispatch_cancel_rest(owner, job, COVEY__ANY_ITEM);
        stopped = covey__dispatch_kill(owner, job, COVEY_ESTOPPED);
    }
    covey__owner_unlock(owner);
    return stopped;
}

bool covey__dispatch_started(struct covey__backend *backend, struct covey__job *job)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    uint8_t stage = atomic_load(&job->stage);
    bool waiting =
        stage == COVEY__IN_BACKLOG || (stage == COVEY__ON_BOARD && is_ready(owner, job->position));
    bool started = !waiting || job->future.attempts > 0;
    covey__unlock(&owner->lock);
    return started;
}

/* A job between two attempts has started, so only a mode that stops gives it up. */
static void apply_mode_to(struct covey__owner *owner, struct covey__job *job, int mode)
{
    bool has_started = job->future.attempts > 0;
    if ((!has_started || mode >= COVEY__STOPPING) && withdraw(owner, job))
        covey__dispatch_end(owner, job, covey__shutdown_status(mode, has_started));
    else if (mode >= COVEY__STOPPING)
        covey__dispatch_kill(owner, job, covey__shutdown_status(mode, true));
}

void covey__dispatch_apply_mode(struct covey__owner *owner)
{
    int mode = atomic_load(&owner->base.mode);
    if (mode < COVEY__CANCELLING)
        return;
    /* What is READY goes before what runs, so that no worker that finishes claims more. */
    for (uint64_t position = owner->dispatch.floor; position < owner->dispatch.tail; position++) {
        if (is_ready(owner, position))
            apply_mode_to(owner, covey__job_at(owner, position), mode);
    }
    cut_below(owner, COVEY_HIGH + 1, true);
    for (int entry = 0; entry < COVEY__BOARD_SIZE && mode >= COVEY__STOPPING; entry++) {
        if (owner->board_jobs[entry])
            apply_mode_to(owner, owner->board_jobs[entry], mode);
    }
    for (int level = 0; level < COVEY__LEVELS; level++) {
        struct covey__link *backlog = &owner->dispatch.backlogs[level];
        for (struct covey__link *next, *link = backlog->next; link != backlog; link = next) {
            next = link->next;
            apply_mode_to(owner, job_of_link(link), mode);
        }
    }
    for (int i = 0; i < owner->base.workers && mode >= COVEY__STOPPING; i++)
        covey__termination_apply_mode(owner, &owner->worker_slots[i]);
    covey__dispatch_refill(owner);
}

void covey__dispatch_break(struct covey__owner *owner, const char *message)
{
    owner->base.events->broken(owner->base.pool, message);
    covey__dispatch_apply_mode(owner);
}
