/* The values that a task has emitted, on their way to the reader of its future. */
#include "future/stream.h"

#include "base/inlining.h"
#include "linux/descriptor.h"
#include "linux/memory.h"
#include "linux/thread.h"

#include <stdlib.h>

/* About what an allocation costs besides its data. */
#define VALUE_OVERHEAD 64

struct covey__stream *covey__stream_new(void)
{
    struct covey__stream *stream = covey__new_aligned(1, sizeof *stream);
    if (stream)
        atomic_init(&stream->signal_fd, -1);
    return stream;
}

struct covey__value *covey__value_new(struct covey__buffer_cache *cache, size_t size)
{
    struct covey__value *value =
        size <= SIZE_MAX / 2 ? covey__buffer_new(cache, sizeof *value + size) : NULL;
    if (value) {
        value->size = size;
        value->held = 0;
    }
    return value;
}

void covey__value_free(struct covey__value *value)
{
    covey__buffer_free(value);
}

static void free_values(struct covey__value *value)
{
    for (struct covey__value *next; value; value = next) {
        next = value->next;
        covey__value_free(value);
    }
}

COVEY__OUT_OF_LINE void covey__stream_free(struct covey__stream *stream)
{
    int fd = atomic_load(&stream->signal_fd);
    covey__close(&fd);
    free_values(atomic_load(&stream->incoming));
    free_values(stream->ready);
    covey__value_free(stream->lent);
    free(stream);
}

static uint64_t bytes_of(const struct covey__value *value)
{
    return VALUE_OVERHEAD + value->size + value->held;
}

void covey__stream_wake_reader(struct covey__stream *stream)
{
    covey__event_signal(&stream->changed);
    int fd = atomic_load(&stream->signal_fd) >= 0 ? atomic_exchange(&stream->signal_fd, -1) : -1;
    if (fd >= 0) {
        covey__flag_raise(fd);
        covey__close(&fd);
    }
}

/*
 * A reader sleeps only when it has taken all that is counted, so only the first value of a batch
 * need wake it. The count comes first: a reader could otherwise hold a value that it knows nothing
 * of.
 */
void covey__stream_put(struct covey__stream *stream, struct covey__value *value)
{
    uint32_t emitted =
        atomic_load(&stream->emitted) + covey__value_weight(value->size, value->held);
    atomic_store(&stream->emitted, emitted);
    stream->emitted_bytes += bytes_of(value);
    struct covey__value *before = atomic_load(&stream->incoming);
    do {
        value->next = before;
        covey__note_release(&stream->incoming);
    } while (!atomic_compare_exchange_weak(&stream->incoming, &before, value));
    if (!before)
        covey__stream_wake_reader(stream);
}

void covey__stream_count_stall(struct covey__stream *stream, atomic_int *count)
{
    if (count && !stream->stalled_count)
        atomic_fetch_add(count, 1);
    else if (!count && stream->stalled_count)
        atomic_fetch_sub(stream->stalled_count, 1);
    stream->stalled_count = count;
}

static void take_batch(struct covey__stream *stream)
{
    struct covey__value *value = atomic_exchange(&stream->incoming, NULL);
    covey__note_acquire(&stream->incoming);
    for (struct covey__value *next; value; value = next) {
        next = value->next;
        value->next = stream->ready;
        stream->ready = value;
    }
}

struct covey__value *covey__stream_take(struct covey__stream *stream)
{
    if (!stream->ready && atomic_load(&stream->incoming))
        take_batch(stream);
    struct covey__value *value = stream->ready;
    if (!value)
        return NULL;
    stream->ready = value->next;
    uint32_t taken = atomic_load(&stream->taken) + covey__value_weight(value->size, value->held);
    atomic_store_explicit(&stream->taken, taken, memory_order_relaxed);
    atomic_store_explicit(&stream->taken_bytes, atomic_load(&stream->taken_bytes) + bytes_of(value),
                          memory_order_relaxed);
    atomic_store_explicit(&stream->reader, covey__thread_number(), memory_order_relaxed);
    return value;
}
