/*
 * The direct codec's part for NumPy: its numbers, their dtypes, and small arrays of them.
 *
 * It needs neither NumPy's headers nor a particular version, since all goes through the buffer
 * protocol and `numpy.empty`. The types are looked up when a process first meets one.
 */
#ifndef COVEY_EXT_CODEC_NUMPY_H
#define COVEY_EXT_CODEC_NUMPY_H

#include "ext/codec/message.h"

/* A larger array is pickled, with its bytes out of band. */
#define LEAST_OUT_OF_BAND (16 << 10)

/* Whether the object's type is NumPy's, and those have not been looked up yet. */
bool numpy_is_lacking(struct state *state, PyObject *object);

/* Looks them up. It runs Python code, but never raises. */
bool numpy_try_load(struct state *state);

bool numpy_is_array(struct state *state, PyObject *object);

/* Whether it is an array of at least so many bytes, none of which point to objects. */
bool numpy_is_large_array(struct state *state, PyObject *object, size_t size);

/* Adds the object with `flag` in its tag, or gives up. It runs no Python code, and never raises. */
bool numpy_write(struct message *message, PyObject *object, unsigned flag);

PyObject *numpy_read(struct reader *reader, unsigned tag);

#endif
