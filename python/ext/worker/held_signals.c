/*
 * Keeping Python's signal handlers from running while workers are started.
 *
 * A handler's exception could not be told from a failure to start, which a growing pool ignores.
 * And in a fork they would run inside the hooks of os.register_at_fork(), which swallow a handler's
 * exception and stop halfway: logging's then keep its lock for ever. Blocking a signal does not
 * prevent that, since another thread can take it and the main thread still runs the handler. So
 * each signal is only noted for a moment, and sent again when its own action is back.
 */
#include "ext/worker/held_signals.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

/* The main thread writes these, but for `has_come`, which any thread's handler may. */
static struct {
    atomic_bool is_held;
    atomic_bool has_come;
    struct sigaction action;
} signals[NSIG];

/*
 * It can outlast the hold: system() in another thread saves the action that it finds and restores
 * it later, and some libraries chain to it. Sending the signal again would then loop for ever.
 */
static void note_signal(int number)
{
    int saved_errno = errno;
    signals[number].has_come = true;
    if (!signals[number].is_held && atomic_exchange(&signals[number].has_come, false))
        PyErr_SetInterruptEx(number);
    errno = saved_errno;
}

static void release(const sigset_t *held, bool resends)
{
    for (int number = 1; number < NSIG; number++) {
        if (!signals[number].is_held || (held && sigismember(held, number) != 1))
            continue;
        struct sigaction present; /* the program may have set another meanwhile */
        if (sigaction(number, NULL, &present) == 0 && present.sa_handler == note_signal)
            sigaction(number, &signals[number].action, NULL);
        signals[number].is_held = false;
        if (atomic_exchange(&signals[number].has_come, false) && resends)
            kill(getpid(), number);
    }
}

static void release_in_child(void)
{
    release(NULL, false);
}

/* Those that an outer call holds stay its own. It runs no code that is written in Python. */
static int hold(sigset_t *held, bool holds_ctrl_c)
{
    static bool has_fork_handler;
    sigemptyset(held);
    if (!is_main_thread())
        return 0;
    has_fork_handler = has_fork_handler || pthread_atfork(NULL, NULL, release_in_child) == 0;
    if (!has_fork_handler)
        return discard(PyErr_NoMemory());
    PyObject *module = PyImport_AddModule("_signal"); /* borrowed */
    PyObject *standard = module ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    PyObject *get_handler = standard ? PyObject_GetAttrString(module, "getsignal") : NULL;
    for (int number = 1; !PyErr_Occurred() && number < NSIG; number++) {
        PyObject *handler = PyObject_CallFunction(get_handler, "i", number);
        if (handler && PyCallable_Check(handler) && (holds_ctrl_c || handler != standard) &&
            !signals[number].is_held && sigaction(number, NULL, &signals[number].action) == 0) {
            signals[number].is_held = true;
            sigaddset(held, number);
            int flags = signals[number].action.sa_flags & ~SA_SIGINFO;
            sigaction(number, &(struct sigaction){.sa_handler = note_signal, .sa_flags = flags},
                      &signals[number].action); /* again, since system() may have changed it */
        }
        Py_XDECREF(handler);
    }
    Py_XDECREF(get_handler);
    Py_XDECREF(standard);
    return PyErr_Occurred() ? -1 : PyErr_CheckSignals();
}

int signals_hold(sigset_t *held)
{
    return hold(held, false);
}

void signals_release(const sigset_t *held)
{
    if (is_main_thread())
        release(held, true);
}

PyObject *call_uninterrupted(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *function;
    PyObject *argument;
    if (!PyArg_ParseTuple(args, "OO", &function, &argument))
        return NULL;
    sigset_t held;
    PyObject *result = hold(&held, true) < 0 ? NULL : PyObject_CallOneArg(function, argument);
    signals_release(&held);
    return result;
}
