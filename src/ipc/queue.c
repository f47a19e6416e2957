/*
 * A queue in shared memory that needs no repair after a death.
 *
 * Items form a stream of bytes, each a length and its data, through a ring of linked blocks.
 * Producers take turns under one lock and consumers under another, so the two sides copy at the
 * same time. A producer that would run into the consumers' block links a new one in before it.
 *
 * Each put or get takes effect in one store, that of its side's `count`; whatever a killed peer
 * did before that store is simply done again by the next.
 *
 * No wake-up can be lost. To sleep, a consumer takes the producers' lock and finds the queue still
 * empty. A producer wakes every such sleeper before its store, so they are back at that lock
 * whether it lives or dies. Producers sleep on a full queue in the same way.
 *
 * Lock order: the consumers', then the producers'.
 */
#include "ipc/robust.h"
#include "ipc/sink.h"

#include "base/clock.h"
#include "base/kill_point.h"
#include "ipc/shared_file.h"
#include "linux/sizes.h"

#include <stdalign.h>
#include <string.h>

#define KIND "covey-queue-1"
#define BLOCK ((uint64_t)COVEY__PAGE)
#define FIRST_BLOCK BLOCK
/* A block starts with the offset of the next one, on a cache line of its own. */
#define LINK_SIZE 64
/* An empty queue keeps this much warm, since a fresh page costs ten times what a copy does. */
#define MOST_KEPT ((uint64_t)16 << 20)

enum role {
    PRODUCER,
    CONSUMER
};

/* Written under `lock`. The other side reads `count` without it and sleeps on `event`. */
struct side {
    alignas(COVEY__LINE) struct covey__robust lock;
    uint64_t offsets[2]; /* where the next item starts: the one that the parity of `count` picks */
    covey__futex event;
    alignas(COVEY__LINE) _Atomic uint64_t count; /* items put, or taken, so far */
};

/*
 * `capacity` is constant. `closed` and `survivor` are written under both locks, `reading` under the
 * consumers', and `fresh` under the producers'.
 */
struct queue_header {
    struct covey__label label;
    uint64_t capacity;
    _Atomic uint64_t closed;
    _Atomic uint64_t reading;  /* the consumers' block or, after a death, an earlier one */
    _Atomic uint64_t fresh;    /* no block from here on is in the ring, except `survivor` */
    _Atomic uint64_t survivor; /* the one block that the last shrink left in the ring */
    struct side sides[2];
};

struct covey_queue {
    struct covey__shared_file file;
    struct covey__file_view views[2]; /* each guarded by its side's lock */
};

/* A side's way through the ring. `offset` is past a block's start, and at most at its end. */
struct cursor {
    covey_queue *queue;
    enum role role;
    uint64_t offset;
};

static struct queue_header *header_of(const covey_queue *queue)
{
    return queue->file.header;
}

static uint64_t block_of(uint64_t offset)
{
    return (offset - 1) / BLOCK * BLOCK;
}

static _Atomic uint64_t *link_of(const struct covey__file_view *view, uint64_t block)
{
    return (_Atomic uint64_t *)(void *)(view->base + block);
}

static int cover(const struct cursor *cursor, uint64_t block)
{
    covey_queue *queue = cursor->queue;
    return covey__file_view_cover(&queue->views[cursor->role], &queue->file, block + BLOCK);
}

/* Links a new block in after `block`. A death halfway leaks it until the next shrink. */
static int insert_block(const struct cursor *cursor, uint64_t block)
{
    struct queue_header *header = header_of(cursor->queue);
    uint64_t fresh = atomic_load(&header->fresh);
    if (fresh == atomic_load(&header->survivor))
        fresh += BLOCK;
    int status = covey__shared_file_allocate(&cursor->queue->file, fresh, fresh + BLOCK);
    if (status == COVEY_OK)
        status = cover(cursor, fresh);
    if (status != COVEY_OK)
        return status;
    const struct covey__file_view *view = &cursor->queue->views[PRODUCER];
    covey__commit(link_of(view, fresh), atomic_load(link_of(view, block)));
    COVEY__KILL_POINT("queue.block_made");
    covey__commit(&header->fresh, fresh + BLOCK);
    COVEY__KILL_POINT("queue.block_counted");
    covey__commit(link_of(view, block), fresh);
    return COVEY_OK;
}

/* Moves from the end of a block to the start of the next. */
static int step(struct cursor *cursor)
{
    const struct covey__file_view *view = &cursor->queue->views[cursor->role];
    uint64_t block = block_of(cursor->offset);
    if (cursor->role == PRODUCER &&
        atomic_load(link_of(view, block)) == atomic_load(&header_of(cursor->queue)->reading)) {
        int status = insert_block(cursor, block);
        if (status != COVEY_OK)
            return status;
    }
    uint64_t next = atomic_load(link_of(view, block));
    cursor->offset = next + LINK_SIZE;
    return cover(cursor, next);
}

/* Copies into the stream for a producer, and out of it for a consumer. */
static int copy(struct cursor *cursor, void *data, size_t size)
{
    for (unsigned char *outside = data; size > 0;) {
        int status = cursor->offset % BLOCK == 0 ? step(cursor) : COVEY_OK;
        if (status != COVEY_OK)
            return status;
        size_t room = (size_t)(BLOCK - cursor->offset % BLOCK);
        size_t part = size < room ? size : room;
        unsigned char *inside = cursor->queue->views[cursor->role].base + cursor->offset;
        if (cursor->role == PRODUCER)
            memcpy(inside, outside, part);
        else
            memcpy(outside, inside, part);
        COVEY__KILL_POINT("queue.copied");
        cursor->offset += part;
        outside += part;
        size -= part;
    }
    return COVEY_OK;
}

static int start_cursor(struct cursor *cursor, covey_queue *queue, enum role role)
{
    struct side *side = &header_of(queue)->sides[role];
    *cursor = (struct cursor){queue, role, side->offsets[atomic_load(&side->count) % 2]};
    return cover(cursor, block_of(cursor->offset));
}

/* The mark of sleepers goes last, so that the next holder of the lock makes up for a death. */
static void wake_sleepers(struct side *side)
{
    uint32_t word = atomic_load(&side->event);
    if (!(word & COVEY__SLEEPERS))
        return;
    atomic_store(&side->event, word + 2);
    COVEY__KILL_POINT("queue.waking");
    covey__futex_wake(&side->event, INT_MAX, COVEY__SHARED);
    COVEY__KILL_POINT("queue.woke");
    atomic_store(&side->event, word + 3);
}

static void finish_item(const struct cursor *cursor)
{
    struct side *side = &header_of(cursor->queue)->sides[cursor->role];
    uint64_t count = atomic_load(&side->count) + 1;
    side->offsets[count % 2] = cursor->offset;
    wake_sleepers(side);
    COVEY__KILL_POINT("queue.committing");
    covey__commit(&side->count, count);
    COVEY__KILL_POINT("queue.committed");
}

/* Exact under either lock. Without one it was true at some instant during the call. */
static uint64_t length_of(const struct queue_header *header)
{
    uint64_t taken = atomic_load(&header->sides[CONSUMER].count);
    for (;;) {
        uint64_t put = atomic_load(&header->sides[PRODUCER].count);
        uint64_t still_taken = atomic_load(&header->sides[CONSUMER].count);
        if (still_taken == taken)
            return put - taken;
        taken = still_taken;
    }
}

/* COVEY_OK if a put or get could go ahead, COVEY_ETIMEDOUT if it must wait, or its refusal. */
static int readiness(const struct queue_header *header, enum role role)
{
    bool closed = atomic_load(&header->closed);
    if (role == CONSUMER)
        return length_of(header) > 0 ? COVEY_OK : closed ? COVEY_EEND : COVEY_ETIMEDOUT;
    if (closed)
        return COVEY_ECLOSED;
    bool full = header->capacity > 0 && length_of(header) >= header->capacity;
    return full ? COVEY_ETIMEDOUT : COVEY_OK;
}

/* Sleeps until the other side has moved. It may return early. */
static void await_other_side(struct queue_header *header, enum role role, int64_t deadline)
{
    struct side *other = &header->sides[role == PRODUCER ? CONSUMER : PRODUCER];
    if (!covey__robust_try_awhile(&other->lock, deadline))
        return;
    bool stuck = readiness(header, role) == COVEY_ETIMEDOUT;
    uint32_t word = atomic_load(&other->event) | COVEY__SLEEPERS;
    if (stuck)
        atomic_store(&other->event, word);
    COVEY__KILL_POINT("queue.sleeping");
    covey__robust_unlock(&other->lock);
    if (stuck)
        covey__futex_wait(&other->event, word, deadline, COVEY__SHARED);
    COVEY__KILL_POINT("queue.woken");
}

/* Waits until a put or get can go ahead. With COVEY_OK, the caller holds its side's lock. */
static int lock_when_ready(struct queue_header *header, enum role role,
                           const struct covey__wait_limits *limits)
{
    struct covey__robust *lock = &header->sides[role].lock;
    for (struct covey__spin spin = {0};;) {
        int status = readiness(header, role);
        if (status == COVEY_OK) {
            status = covey__robust_lock(lock, limits);
            if (status != COVEY_OK || readiness(header, role) == COVEY_OK)
                return status;
            covey__robust_unlock(lock);
        } else if (status != COVEY_ETIMEDOUT || covey__passed(limits->deadline)) {
            return status;
        } else if (!covey__spin(&spin)) {
            if (covey__interrupted(limits))
                return COVEY_ESTOPPED;
            await_other_side(header, role, limits->deadline);
        }
    }
}

static int write_item(covey_queue *queue, const void *data, size_t size)
{
    struct cursor cursor;
    uint64_t length = size;
    int status = start_cursor(&cursor, queue, PRODUCER);
    if (status == COVEY_OK)
        status = copy(&cursor, &length, sizeof length);
    if (status == COVEY_OK)
        status = copy(&cursor, (void *)data, size);
    if (status == COVEY_OK)
        finish_item(&cursor);
    return status;
}

int covey__queue_put(covey_queue *queue, const void *data, size_t size,
                     const struct covey__wait_limits *limits)
{
    struct queue_header *header = header_of(queue);
    int status = covey__check_bytes(data, size, "an item");
    if (status == COVEY_OK)
        status = lock_when_ready(header, PRODUCER, limits);
    if (status != COVEY_OK)
        return status == COVEY_ECLOSED ? covey__error(status, "the queue has been shut down")
                                       : status;
    status = write_item(queue, data, size);
    covey__robust_unlock(&header->sides[PRODUCER].lock);
    return status;
}

/* Cuts the ring of an empty queue down to the block that both sides are in. */
static void shrink(covey_queue *queue, uint64_t block)
{
    struct queue_header *header = header_of(queue);
    uint64_t end = atomic_load(&header->fresh);
    uint64_t survivor_end = atomic_load(&header->survivor) + BLOCK;
    covey__commit(link_of(&queue->views[CONSUMER], block), block);
    COVEY__KILL_POINT("queue.ring_cut");
    covey__shared_file_discard(&queue->file, FIRST_BLOCK + MOST_KEPT, block);
    covey__shared_file_discard(
        &queue->file, block < FIRST_BLOCK + MOST_KEPT ? FIRST_BLOCK + MOST_KEPT : block + BLOCK,
        end > survivor_end ? end : survivor_end);
    covey__commit(&header->survivor, block);
    COVEY__KILL_POINT("queue.shrinking");
    covey__commit(&header->fresh, FIRST_BLOCK);
}

/* Hands the blocks before `block` back to the producers, and after a burst to the system. */
static void release_blocks(covey_queue *queue, uint64_t block)
{
    struct queue_header *header = header_of(queue);
    if (atomic_load(&header->reading) != block)
        covey__commit(&header->reading, block);
    struct covey__robust *producers = &header->sides[PRODUCER].lock;
    if (atomic_load(&header->fresh) <= FIRST_BLOCK + MOST_KEPT || length_of(header) > 0 ||
        !covey__robust_try_awhile(producers, COVEY_FOREVER))
        return;
    if (length_of(header) == 0)
        shrink(queue, block);
    covey__robust_unlock(producers);
}

static int read_item(covey_queue *queue, struct covey__sink *sink)
{
    struct cursor cursor;
    uint64_t length = 0;
    int status = start_cursor(&cursor, queue, CONSUMER);
    if (status == COVEY_OK)
        status = copy(&cursor, &length, sizeof length);
    if (status == COVEY_OK)
        status = covey__sink_reserve(sink, (size_t)length);
    if (status == COVEY_OK)
        status = copy(&cursor, sink->data, sink->size);
    if (status == COVEY_OK) {
        finish_item(&cursor);
        release_blocks(queue, block_of(cursor.offset));
    }
    return status;
}

int covey__queue_get(covey_queue *queue, struct covey__sink *sink,
                     const struct covey__wait_limits *limits)
{
    struct queue_header *header = header_of(queue);
    int status = lock_when_ready(header, CONSUMER, limits);
    if (status != COVEY_OK)
        return status;
    status = read_item(queue, sink);
    covey__robust_unlock(&header->sides[CONSUMER].lock);
    return status;
}

static int check_queue(const covey_queue *queue)
{
    return queue ? COVEY_OK : covey__error(COVEY_EINVAL, "the queue is NULL");
}

static int lay_out(covey_queue *queue, size_t capacity)
{
    struct queue_header *header = header_of(queue);
    header->capacity = capacity;
    atomic_init(&header->reading, FIRST_BLOCK);
    atomic_init(&header->fresh, FIRST_BLOCK + BLOCK);
    int status = covey__file_view_cover(&queue->views[PRODUCER], &queue->file, FIRST_BLOCK + BLOCK);
    if (status == COVEY_OK)
        atomic_init(link_of(&queue->views[PRODUCER], FIRST_BLOCK), FIRST_BLOCK);
    for (int role = PRODUCER; role <= CONSUMER && status == COVEY_OK; role++) {
        header->sides[role].offsets[0] = FIRST_BLOCK + LINK_SIZE;
        status = covey__robust_init(&header->sides[role].lock);
    }
    return status;
}

static int allocate(covey_queue **queue)
{
    if (!queue)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the queue");
    *queue = calloc(1, sizeof **queue);
    return *queue ? COVEY_OK : covey__system_error(ENOMEM, "make a queue");
}

static int keep_if_ok(covey_queue **queue, int status)
{
    if (status != COVEY_OK) {
        covey_queue_free(*queue);
        *queue = NULL;
    }
    return status;
}

int covey_queue_new(covey_queue **queue, size_t capacity)
{
    int status = allocate(queue);
    if (status != COVEY_OK)
        return status;
    status = covey__shared_file_new(&(*queue)->file, KIND, FIRST_BLOCK + BLOCK);
    return keep_if_ok(queue, status == COVEY_OK ? lay_out(*queue, capacity) : status);
}

int covey_queue_open(covey_queue **queue, const covey_locator *locator)
{
    int status = allocate(queue);
    if (status != COVEY_OK)
        return status;
    return keep_if_ok(queue, covey__shared_file_open(&(*queue)->file, KIND, locator));
}

int covey_queue_locate(covey_queue *queue, covey_locator *locator)
{
    int status = check_queue(queue);
    return status == COVEY_OK ? covey__shared_file_locate(&queue->file, locator) : status;
}

int covey_queue_put(covey_queue *queue, const void *data, size_t size, int64_t timeout_ns)
{
    struct covey__wait_limits limits = {.deadline = covey__deadline(timeout_ns)};
    int status = check_queue(queue);
    return status == COVEY_OK ? covey__queue_put(queue, data, size, &limits) : status;
}

int covey_queue_get(covey_queue *queue, int64_t timeout_ns, void **data, size_t *size)
{
    struct covey__wait_limits limits = {.deadline = covey__deadline(timeout_ns)};
    struct covey__sink sink = {0};
    int status = check_queue(queue);
    if (status == COVEY_OK)
        status = covey__queue_get(queue, &sink, &limits);
    return covey__sink_hand_out(&sink, status, data, size);
}

int64_t covey_queue_count(covey_queue *queue)
{
    int status = check_queue(queue);
    return status == COVEY_OK ? (int64_t)length_of(header_of(queue)) : status;
}

int covey_queue_shutdown(covey_queue *queue)
{
    int status = check_queue(queue);
    if (status != COVEY_OK)
        return status;
    struct queue_header *header = header_of(queue);
    for (int role = CONSUMER; role >= PRODUCER; role--) {
        covey__robust_lock(&header->sides[role].lock,
                           &(struct covey__wait_limits){.deadline = COVEY_FOREVER});
        wake_sleepers(&header->sides[role]);
    }
    COVEY__KILL_POINT("queue.closing");
    covey__commit(&header->closed, 1);
    COVEY__KILL_POINT("queue.closed");
    covey__robust_unlock(&header->sides[PRODUCER].lock);
    covey__robust_unlock(&header->sides[CONSUMER].lock);
    return COVEY_OK;
}

void covey_queue_free(covey_queue *queue)
{
    if (!queue)
        return;
    for (int role = PRODUCER; role <= CONSUMER; role++)
        covey__unmap(queue->views[role].base, queue->views[role].size);
    covey__shared_file_close(&queue->file);
    free(queue);
}
