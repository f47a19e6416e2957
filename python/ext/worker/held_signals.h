/* Keeping Python's signal handlers from running while workers are started. */
#ifndef COVEY_EXT_WORKER_HELD_SIGNALS_H
#define COVEY_EXT_WORKER_HELD_SIGNALS_H

#include "ext/module.h"

#include <signal.h>

/*
 * In the main thread, holds the signals that have a handler in Python, and adds them to `held`.
 * Python's own handler of Ctrl-C stays, since its exception cannot be taken for a failure. Gives -1
 * if a handler that was already due has raised; the signals are held even then.
 */
int signals_hold(sigset_t *held);
void signals_release(const sigset_t *held);

/* call_uninterrupted(function, argument), which holds Ctrl-C too. */
PyObject *call_uninterrupted(PyObject *module, PyObject *args);

#endif
