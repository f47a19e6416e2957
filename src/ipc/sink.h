/* Where a call puts the bytes that it hands out. */
#ifndef COVEY_IPC_SINK_H
#define COVEY_IPC_SINK_H

#include "base/error.h"
#include "embed/ipc.h"

#include <stdbool.h>
#include <stdlib.h>

/* Makes room, once. COVEY_ETOOBIG, with no message, says that the buffer must hold `size`. */
static inline int covey__sink_reserve(struct covey__sink *sink, size_t size)
{
    sink->size = size;
    if (sink->data)
        return size <= sink->capacity ? COVEY_OK : COVEY_ETOOBIG;
    char *copy = malloc(size + 1);
    if (!copy)
        return covey__system_error(ENOMEM, "copy the bytes out");
    copy[size] = '\0';
    sink->data = copy;
    return COVEY_OK;
}

/* Passes a zeroed sink's bytes, or their absence, to a public caller. Returns `status`. */
static inline int covey__sink_hand_out(const struct covey__sink *sink, int status, void **data,
                                       size_t *size)
{
    bool wanted = data && status == COVEY_OK;
    if (!wanted)
        free(sink->data);
    if (data)
        *data = wanted ? sink->data : NULL;
    if (size)
        *size = status == COVEY_OK ? sink->size : 0;
    return status;
}

#endif
