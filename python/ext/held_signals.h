/* Keeping Python's signal handlers from running during a fork. */
#ifndef COVEY_EXT_HELD_SIGNALS_H
#define COVEY_EXT_HELD_SIGNALS_H

#include "module.h"

/* call_holding_signals(numbers, function, argument), for the main thread only. */
PyObject *call_holding_signals(PyObject *module, PyObject *args);

#endif
