/*
 * Queues and dicts for a host that brings its own buffers, and must be able to break into a wait.
 */
#ifndef COVEY_EMBED_IPC_H
#define COVEY_EMBED_IPC_H

#include <covey/ipc.h>

#include <stdbool.h>

/* How long a call may wait, and how its caller breaks in. */
struct covey__wait_limits {
    int64_t deadline;
    /* Not even a lock is waited for, so COVEY_ETIMEDOUT may only mean that a peer is at work. */
    bool nonblocking;
    /* Optional: asked before each sleep, with no lock held. If true, COVEY_ESTOPPED follows. */
    bool (*interrupted)(void *context);
    void *context;
};

/*
 * Where a call puts the bytes that it hands out. Zeroed, it gets its memory from malloc(). With
 * `data` set it is a buffer of the caller's, and COVEY_ETOOBIG says that this must hold `size`.
 */
struct covey__sink {
    void *data;
    size_t capacity;
    size_t size;
};

int covey__queue_put(covey_queue *queue, const void *data, size_t size,
                     const struct covey__wait_limits *limits);

/* An item that does not fit the sink stays in the queue. */
int covey__queue_get(covey_queue *queue, struct covey__sink *sink,
                     const struct covey__wait_limits *limits);

struct covey__bytes {
    const void *data;
    size_t size;
};

/* A change to one key. Bytes whose `data` is NULL stand for no entry. */
struct covey__edit {
    struct covey__bytes key;
    struct covey__bytes value;
    bool compare; /* whether `expected` must match */
    struct covey__bytes expected;
};

/* Which entries a snapshot copies. */
struct covey__selection {
    size_t newest; /* no more than this many, from the end */
    bool keys_only;
};

/* A NULL `sink` only asks whether the key is there. */
int covey__dict_get(covey_dict *dict, struct covey__bytes key, struct covey__sink *sink,
                    const struct covey__wait_limits *limits);
int covey__dict_edit(covey_dict *dict, const struct covey__edit *edit,
                     const struct covey__wait_limits *limits);
int64_t covey__dict_count(covey_dict *dict, const struct covey__wait_limits *limits);

/* The sink gets `*count` covey_dict_items, and then the bytes that they point at. */
int covey__dict_snapshot(covey_dict *dict, struct covey__selection selection,
                         struct covey__sink *sink, size_t *count,
                         const struct covey__wait_limits *limits);

#endif
