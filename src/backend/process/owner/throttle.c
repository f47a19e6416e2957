/* Back-pressure from a host's callbacks: see throttle.h. */
#include "backend/process/owner/throttle.h"

#include "backend/process/owner/dispatch.h"

/* The throttle goes on above this many bytes, and off again at half as many. */
#define MOST_WAITING_BYTES ((uint64_t)32 << 20)

static void update(struct covey__owner *owner)
{
    struct covey__throttle *throttle = &owner->throttle;
    bool was_on = throttle->is_on;
    uint64_t limit = was_on ? MOST_WAITING_BYTES / 2 : MOST_WAITING_BYTES;
    throttle->is_on = throttle->waiting_bytes > limit && !atomic_load(&throttle->is_lifted);
    if (throttle->is_on == was_on)
        return;
    if (throttle->is_on)
        covey__dispatch_recall_all(owner);
    covey__dispatch_refill(owner);
}

void covey__throttle_add(struct covey__backend *backend, size_t size)
{
    struct covey__owner *owner = covey__owner_of(backend);
    covey__lock(&owner->lock);
    owner->throttle.waiting_bytes += size;
    update(owner);
    covey__owner_unlock(owner);
}

void covey__throttle_take(struct covey__backend *backend, size_t size)
{
    struct covey__owner *owner = covey__owner_of(backend);
    struct covey__throttle *throttle = &owner->throttle;
    if (!pthread_equal(atomic_load(&throttle->callback_thread), pthread_self()))
        atomic_store(&throttle->callback_thread, pthread_self());
    if (size == 0 && !atomic_load(&throttle->is_lifted))
        return;
    covey__lock(&owner->lock);
    throttle->waiting_bytes -= size;
    atomic_store(&throttle->is_lifted, false);
    update(owner);
    covey__owner_unlock(owner);
}

void covey__throttle_note_wait(struct covey__backend *backend)
{
    struct covey__owner *owner = covey__owner_of(backend);
    if (pthread_equal(atomic_load(&owner->throttle.callback_thread), pthread_self())) {
        atomic_store(&owner->throttle.is_lifted, true);
        update(owner);
    }
}
