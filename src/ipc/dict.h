/* A dict's calls for a host that brings its own buffers and must be able to break into a wait. */
#ifndef COVEY_IPC_DICT_H
#define COVEY_IPC_DICT_H

#include "ipc/robust.h"
#include "ipc/sink.h"

#include <covey/ipc.h>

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
