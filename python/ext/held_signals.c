/*
 * Keeping Python's signal handlers from running during a fork.
 *
 * They would run inside the hooks of os.register_at_fork(), which swallow a handler's exception and
 * stop halfway: logging's then keep its lock for ever. Blocking a signal does not prevent that,
 * since another thread can take it and the main thread still runs the handler. So each signal is
 * only noted for a moment, and sent again when its own action is back.
 */
#include "held_signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

/* The main thread writes these, but for `has_come`, which any thread's handler may. */
static struct {
    atomic_bool is_held;
    atomic_bool has_come;
    struct sigaction action;
} signals[NSIG];
static bool is_holding;

static void note_signal(int number)
{
    signals[number].has_come = true;
    if (!signals[number].is_held && atomic_exchange(&signals[number].has_come, false))
        kill(getpid(), number); /* it was released while this handler began */
}

static void hold(int number)
{
    if (number > 0 && number < NSIG && sigaction(number, NULL, &signals[number].action) == 0) {
        signals[number].is_held = true;
        sigaction(number, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART},
                  NULL);
    }
}

static void release_all(bool resends)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction present; /* the call may have set another */
        if (signals[number].is_held && sigaction(number, NULL, &present) == 0 &&
            present.sa_handler == note_signal)
            sigaction(number, &signals[number].action, NULL);
        signals[number].is_held = false;
        if (atomic_exchange(&signals[number].has_come, false) && resends)
            kill(getpid(), number);
    }
    is_holding = false;
}

static void release_in_child(void)
{
    release_all(false);
}

PyObject *call_holding_signals(PyObject *Py_UNUSED(module), PyObject *args)
{
    static bool has_fork_handler;
    const char *numbers;
    PyObject *function;
    PyObject *argument;
    if (!PyArg_ParseTuple(args, "yOO", &numbers, &function, &argument))
        return NULL;
    if (is_holding) /* a finalizer is starting another pool */
        return PyObject_CallOneArg(function, argument);
    has_fork_handler = has_fork_handler || pthread_atfork(NULL, NULL, release_in_child) == 0;
    if (!has_fork_handler)
        return PyErr_NoMemory();
    is_holding = true;
    for (; *numbers; numbers++)
        hold(*numbers);
    PyObject *result = PyErr_CheckSignals() < 0 ? NULL : PyObject_CallOneArg(function, argument);
    release_all(true);
    return result;
}
