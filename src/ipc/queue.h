/* A queue's calls for a host that brings its own buffers and must be able to break into a wait. */
#ifndef COVEY_IPC_QUEUE_H
#define COVEY_IPC_QUEUE_H

#include "ipc/robust.h"
#include "ipc/sink.h"

#include <covey/ipc.h>

int covey__queue_put(covey_queue *queue, const void *data, size_t size,
                     const struct covey__wait_limits *limits);

/* An item that does not fit the sink stays in the queue. */
int covey__queue_get(covey_queue *queue, struct covey__sink *sink,
                     const struct covey__wait_limits *limits);

#endif
