/* Memory that the owner and all workers read and write: see buffer.h. */
#include "snapshot/buffer.h"

#include "linux/sizes.h"
#include "linux/sync.h"
#include "linux/thread.h"

#include <stdlib.h>

/* The buffers that this process has made and not freed. */
static struct buffers {
    covey__mutex lock; /* guards the index */
    struct covey__address_index index;
} buffers;

/* A child has none of their mappings. The old index stays reachable, as in forget_store(). */
__attribute__((no_sanitize("thread"))) static void forget_buffers(void)
{
    __attribute__((used, unused)) static struct covey__address_index inherited;
    if (buffers.index.root)
        inherited = buffers.index;
    buffers = (struct buffers){0};
}

static atomic_bool has_made_buffer;

/* It is registered before the lock is first taken. Threads that race here register it twice. */
static int watch_forks(void)
{
    int error = atomic_load(&has_made_buffer) ? 0 : pthread_atfork(NULL, NULL, forget_buffers);
    if (error != 0)
        return covey__system_error(error, "register a fork handler");
    atomic_store(&has_made_buffer, true);
    return COVEY_OK;
}

int covey__snapshot_for_writing(struct covey__snapshot **snapshot, size_t size)
{
    int status = covey__snapshot_of(snapshot, NULL, size);
    if (status == COVEY_OK)
        (*snapshot)->is_written = true;
    return status;
}

static int make_handle(covey_buffer **buffer, struct covey__snapshot *snapshot)
{
    covey_buffer *made = malloc(sizeof *made);
    if (!made)
        return covey__system_error(ENOMEM, "make a buffer");
    *made = (covey_buffer){snapshot, {(uintptr_t)snapshot->data, (size_t)snapshot->locator.size}};
    covey__lock(&buffers.lock);
    bool is_added = covey__address_index_add(&buffers.index, &made->addresses);
    covey__unlock(&buffers.lock);
    if (!is_added) {
        free(made);
        return covey__system_error(ENOMEM, "make a buffer");
    }
    *buffer = made;
    return COVEY_OK;
}

int covey_buffer_new(covey_buffer **buffer, size_t size)
{
    if (!buffer)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the buffer");
    *buffer = NULL;
    struct covey__snapshot *snapshot = NULL;
    int status = covey__check_size(size, "a buffer");
    if (status == COVEY_OK)
        status = watch_forks();
    if (status == COVEY_OK)
        status = covey__snapshot_for_writing(&snapshot, size);
    if (status == COVEY_OK)
        status = make_handle(buffer, snapshot);
    if (status != COVEY_OK)
        covey__snapshot_release(snapshot);
    return status;
}

void *covey_buffer_data(const covey_buffer *buffer, size_t *size)
{
    bool is_usable = buffer && buffer->snapshot->fork_depth == covey__fork_depth;
    if (!is_usable)
        covey__set_error("the buffer %s", buffer ? "belongs to another process" : "is NULL");
    if (size)
        *size = is_usable ? buffer->addresses.size : 0;
    return is_usable ? buffer->snapshot->data : NULL;
}

void covey_buffer_free(covey_buffer *buffer)
{
    if (!buffer || buffer->snapshot->fork_depth != covey__fork_depth)
        return;
    covey__lock(&buffers.lock);
    covey__address_index_remove(&buffers.index, &buffer->addresses);
    covey__unlock(&buffers.lock);
    covey__snapshot_release(buffer->snapshot);
    free(buffer);
}

struct covey__snapshot *covey__snapshot_containing(const void *data, size_t size)
{
    if (!atomic_load(&has_made_buffer))
        return NULL;
    struct covey__snapshot *found = NULL;
    covey__lock(&buffers.lock);
    struct covey__address_range *range =
        covey__address_index_find(&buffers.index, (uintptr_t)data, size);
    if (range)
        found = covey__snapshot_ref(COVEY__CONTAINER(range, covey_buffer, addresses)->snapshot);
    covey__unlock(&buffers.lock);
    return found;
}
