/*
 * Room for one task in a bounded pool: for a submit, which waits, and a coroutine, which may not.
 */
#ifndef COVEY_EXT_POOL_ROOM_H
#define COVEY_EXT_POOL_ROOM_H

#include "ext/pool/core.h"

/* Takes room, and runs signal handlers while it waits. Gives -1 with an exception set. */
int room_take(struct core *core, int priority);

/*
 * Core.call_with_room(function, priority): gives NotImplemented if the pool is full. Otherwise it
 * calls the function, whose first submit to this pool does not wait.
 */
PyObject *call_with_room(struct core *core, PyObject *args);

/* Core.await_room(priority): waits until the pool has room or is closed, and takes none. */
PyObject *await_room(struct core *core, PyObject *args);

#endif
