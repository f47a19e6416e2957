/* What starting worker processes needs, and the os module lacks. */
#include "ext/worker/launch.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

/* The first workers have the CPUs to themselves for this long. */
#define TEMPLATE_DELAY_MS 50

/* Interpreters that were built for an old system, as conda's are, have no os.pidfd_open(). */
PyObject *open_pidfd(PyObject *Py_UNUSED(module), PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid))
        return NULL;
    int fd = covey__proc_sentinel(pid);
    return fd >= 0 ? PyLong_FromLong(fd) : Py_NewRef(Py_None);
}

/* Nor have they os.memfd_create(). */
PyObject *open_memfd(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    int fd = covey__memfd_new(name, 0);
    return fd >= 0 ? PyLong_FromLong(fd) : raise_status(fd);
}

/* Those of C libraries, and not Python's. Even a fork that fails runs them. */
PyObject *run_fork_handlers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    Py_RETURN_NONE;
}

/*
 * Python's handlers for a new child copy hundreds of pages, so they wait for the first request or
 * for the delay. The child has every signal blocked from its first instruction.
 */
PyObject *fork_template(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct pollfd requests = {.events = POLLIN};
    if (!PyArg_ParseTuple(args, "i", &requests.fd) || PySys_Audit("os.fork", NULL) < 0)
        return NULL;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    PyOS_BeforeFork();
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        poll(&requests, 1, TEMPLATE_DELAY_MS);
        PyOS_AfterFork_Child();
        return PyLong_FromLong(0);
    }
    int error = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    PyOS_AfterFork_Parent();
    errno = error;
    return pid > 0 ? PyLong_FromLong(pid) : PyErr_SetFromErrno(PyExc_OSError);
}
