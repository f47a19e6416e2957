/*
 * Putting snapshots in the place of the large buffers that a pool is sent more than once.
 *
 * A snapshot that was made or compared at some time serves every call that was made before then,
 * so a burst of held calls, or a map over a list, costs one comparison. That needs the memory to be
 * the same object's still, and not a later one's at the same address. So a buffer that has been
 * checked stays exported for as long as such calls are left.
 */
#ifndef COVEY_EXT_CODEC_REPEATS_H
#define COVEY_EXT_CODEC_REPEATS_H

#include "ext/codec/message.h"

/* It starts zeroed. */
struct repeats {
    _Atomic int64_t hold_until;
    atomic_size_t count; /* written under `lock` */
    covey__mutex lock;   /* guards the rest; its holder calls no Python */
    size_t room;
    struct checked_buffer *buffers;
};

/* When the user made a call, if that is not before its encoding. */
#define MADE_NOW COVEY_FOREVER

/*
 * Changes the message's large buffers to views of snapshots where that pays; with `for_many`, all
 * of them. It may let the GIL go. Returns how many bytes it has had to read for that.
 */
size_t repeats_replace(struct repeats *repeats, struct covey__snapshot_cache *cache,
                       struct message *message, int64_t made_ns, bool for_many);

/* Whether the next call is likely to take a long comparison, which a held call would share. */
bool repeats_suggest_holding(struct repeats *repeats);

/* Lets go of the buffers that no call made from `made_ns` on can use; MADE_NOW for all. */
void repeats_forget(struct repeats *repeats, int64_t made_ns);

#endif
