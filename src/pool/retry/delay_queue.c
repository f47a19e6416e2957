/* The heap of the jobs that wait for their next attempt: see retry.h. */
#include "pool/retry/retry.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

static void put(struct covey__delay_queue *queue, uint32_t index, struct covey__delayed_job entry)
{
    queue->entries[index] = entry;
    covey__job_retry(entry.job)->queue_index = index;
}

/* Fills the hole at `index` with `entry`, moving it up or down to where it belongs. */
static void sift(struct covey__delay_queue *queue, uint32_t index, struct covey__delayed_job entry)
{
    const struct covey__delayed_job *entries = queue->entries;
    while (index > 0 && entry.due_at < entries[(index - 1) / 2].due_at) {
        put(queue, index, entries[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (uint32_t child; (child = 2 * index + 1) < queue->count; index = child) {
        if (child + 1 < queue->count && entries[child + 1].due_at < entries[child].due_at)
            child++;
        if (entry.due_at <= entries[child].due_at)
            break;
        put(queue, index, entries[child]);
    }
    put(queue, index, entry);
}

bool covey__delay_queue_add(struct covey__delay_queue *queue, struct covey__delayed_job entry)
{
    if (queue->count == queue->capacity) {
        uint32_t capacity = queue->capacity > 0 ? 2 * queue->capacity : FIRST_CAPACITY;
        void *entries = capacity <= INT32_MAX
                            ? realloc(queue->entries, capacity * sizeof *queue->entries)
                            : NULL;
        if (!entries)
            return false;
        queue->entries = entries;
        queue->capacity = capacity;
    }
    covey__job_retry(entry.job)->is_delayed = true;
    sift(queue, queue->count++, entry);
    return true;
}

void covey__delay_queue_remove(struct covey__delay_queue *queue, struct covey__job *job)
{
    struct covey__retry *retry = covey__job_retry(job);
    retry->is_delayed = false;
    if (retry->queue_index < --queue->count)
        sift(queue, retry->queue_index, queue->entries[queue->count]);
    if (queue->count == 0) {
        free(queue->entries);
        *queue = (struct covey__delay_queue){0};
    }
}
