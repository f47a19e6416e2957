/* Back-pressure from a host's callbacks: see throttle.h. */
#include "backend/process/owner/throttle.h"

#include "backend/process/owner/dispatch.h"
#include "base/clock.h"

/* The throttle goes on above this many bytes, and off again at half as many. */
#define MOST_WAITING_BYTES ((uint64_t)32 << 20)

/* Decoding a result may block the host, on an import for one. Others then go on without it. */
#define HOST_PATIENCE COVEY_MS(1000)

void covey__throttle_note_result(struct covey__throttle *throttle, size_t size)
{
    if (atomic_load(&throttle->expected) == 0 || atomic_load(&throttle->host_is_stuck))
        return;
    if (atomic_fetch_add(&throttle->unseen_bytes, size) == 0)
        throttle->host_deadline = covey__deadline(HOST_PATIENCE);
}

static bool is_too_much(uint64_t bytes, bool was_too_much)
{
    return bytes > (was_too_much ? MOST_WAITING_BYTES / 2 : MOST_WAITING_BYTES);
}

void covey__throttle_update(struct covey__owner *owner)
{
    struct covey__throttle *throttle = &owner->throttle;
    if (throttle->awaits_host && covey__passed(throttle->host_deadline)) {
        atomic_store(&throttle->host_is_stuck, true);
        atomic_store(&throttle->unseen_bytes, 0);
    }
    uint64_t waiting = throttle->waiting_bytes;
    uint64_t unseen = atomic_load(&throttle->unseen_bytes);
    throttle->awaits_callbacks = is_too_much(waiting, throttle->awaits_callbacks);
    throttle->awaits_host = unseen > 0 && is_too_much(waiting + unseen, throttle->awaits_host);

    bool was_on = throttle->is_on;
    throttle->is_on =
        (throttle->awaits_callbacks || throttle->awaits_host) && !atomic_load(&throttle->is_lifted);
    if (throttle->is_on && !was_on) {
        covey__dispatch_recall_all(owner);
        owner->base.events->wake_host(owner->base.pool);
    }
}

static void update_and_refill(struct covey__owner *owner)
{
    bool was_on = owner->throttle.is_on;
    covey__throttle_update(owner);
    if (owner->throttle.is_on != was_on)
        covey__dispatch_refill(owner);
}

static bool is_callback_thread(struct covey__throttle *throttle)
{
    return pthread_equal(atomic_load(&throttle->callback_thread), pthread_self());
}

void covey__throttle_note_wait(struct covey__owner *owner)
{
    if (is_callback_thread(&owner->throttle)) {
        atomic_store(&owner->throttle.is_lifted, true);
        update_and_refill(owner);
    }
}

void covey__throttle_expect(struct covey__backend *backend, int change)
{
    atomic_fetch_add(&covey__owner_of(backend)->throttle.expected, (size_t)change);
}

void covey__throttle_add(struct covey__backend *backend, size_t size)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__throttle *throttle = &owner->throttle;
    covey__lock(&owner->lock);
    uint64_t unseen = atomic_load(&throttle->unseen_bytes);
    atomic_store(&throttle->unseen_bytes, unseen > size ? unseen - size : 0);
    throttle->host_deadline = covey__deadline(HOST_PATIENCE);
    throttle->waiting_bytes += size;
    update_and_refill(owner);
    covey__owner_unlock(owner);
}

void covey__throttle_caught_up(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__throttle *throttle = &owner->throttle;
    if (atomic_load(&throttle->unseen_bytes) == 0 && !atomic_load(&throttle->host_is_stuck))
        return;
    covey__lock(&owner->lock);
    atomic_store(&throttle->unseen_bytes, 0);
    atomic_store(&throttle->host_is_stuck, false);
    update_and_refill(owner);
    covey__owner_unlock(owner);
}

void covey__throttle_take(struct covey__backend *backend, size_t size)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__throttle *throttle = &owner->throttle;
    if (!is_callback_thread(throttle))
        atomic_store(&throttle->callback_thread, pthread_self());
    if (size == 0 && !atomic_load(&throttle->is_lifted))
        return;
    covey__lock(&owner->lock);
    throttle->waiting_bytes -= size;
    atomic_store(&throttle->is_lifted, false);
    update_and_refill(owner);
    covey__owner_unlock(owner);
}

void covey__throttle_note_indirect_wait(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    if (!is_callback_thread(&owner->throttle))
        return;
    covey__lock(&owner->lock);
    covey__throttle_note_wait(owner);
    covey__owner_unlock(owner);
}
