/*
 * Large `bytes` in a call. They go out of band as an array's memory does, so that repeats.h can put
 * a snapshot in their place. Since they cannot change, a worker then makes one object for all its
 * tasks. That excludes bytes which a reducer has made for this pickle alone: its counterpart may
 * take them for its own, as NumPy does when it makes them the memory of a writable array.
 *
 * Pickle has no hook for them. But it writes a long string of bytes apart, just after the opcode
 * that announces it, and NEXT_BUFFER pushes whatever object the unpickler is given.
 */
#ifndef COVEY_EXT_CODEC_LARGE_BYTES_H
#define COVEY_EXT_CODEC_LARGE_BYTES_H

#include "ext/codec/message.h"

/* Below this, a copy for each task takes less time than a pickle and a look in the cache. */
#define LEAST_LARGE_BYTES ((Py_ssize_t)256 << 10)

/* The copies that a worker keeps would count against a memory limit, and get later tasks killed. */
static inline bool is_large_bytes_of_call(const struct sender *sender, PyObject *value)
{
    return PyBytes_CheckExact(value) && PyBytes_GET_SIZE(value) >= LEAST_LARGE_BYTES &&
           sender->main_names && !sender->has_memory_limit;
}

/*
 * Takes the next part of a pickle. If that is large bytes, it changes their opcode to NEXT_BUFFER
 * and returns true, and the caller must send them out of band.
 */
bool large_bytes_leave_stream(struct message *message, PyObject *part);

/* The bytes that a snapshot has, as an object that later tasks get too. */
PyObject *large_bytes_of(PyObject *snapshot);

#endif
