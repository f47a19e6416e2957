/*
 * Which parts of a worker's spill hold results that the owner may not have collected.
 *
 * A new result takes the lowest free part. With a few tasks in flight the spill is never empty, so
 * only appending would run through megabytes of cold memory, and then wait for the owner.
 */
#ifndef COVEY_BACKEND_PROCESS_WORKER_SPILL_USAGE_H
#define COVEY_BACKEND_PROCESS_WORKER_SPILL_USAGE_H

#include <stddef.h>
#include <stdint.h>

#define COVEY__MOST_SPILL_PARTS 8

/* It starts zeroed. Where there are more results than parts, the last part covers all the rest. */
struct covey__spill_usage {
    size_t count;
    struct covey__spill_part {
        size_t start;
        size_t end;
        uint32_t head;                /* of the ring, after the last record that names this part */
    } parts[COVEY__MOST_SPILL_PARTS]; /* the oldest first */
};

void covey__spill_usage_add(struct covey__spill_usage *usage, struct covey__spill_part part);

/* Forgets the parts whose records have been collected, given the ring's two counts. */
void covey__spill_usage_update(struct covey__spill_usage *usage, uint32_t head, uint32_t consumed);

/* The lowest offset at which `size` bytes are free. */
size_t covey__spill_usage_find_room(const struct covey__spill_usage *usage, size_t size);

/* The offset from which all is free. */
size_t covey__spill_usage_end(const struct covey__spill_usage *usage);

#endif
