/* The type Reader, which submits a task that emits and iterates over its values. */
#ifndef COVEY_EXT_POOL_STREAM_H
#define COVEY_EXT_POOL_STREAM_H

#include "ext/module.h"

bool add_stream_reader(PyObject *module);

#endif
