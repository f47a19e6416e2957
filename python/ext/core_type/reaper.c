/* The calls by which the reaper in _processes.py starts and reaps the engine's workers. */
#include "ext/core_type/methods.h"
#include "ext/pool/start.h"

PyObject *next_event_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    int index;
    PyThreadState *thread = PyEval_SaveThread();
    int event = core->host.wait(core->backend, &index);
    PyEval_RestoreThread(thread);
    if (event == COVEY__HOST_FINISHED)
        Py_RETURN_NONE;
    return PyLong_FromLong(event == COVEY__HOST_EXITED ? index : -1);
}

PyObject *start_process_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    /* Ask again: another thread may have started the worker since the caller found it wanted. */
    bool is_wanted = covey__host_wants_worker(core->backend);
    return is_wanted && core_start_process(core) < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *reaped_method(struct core *core, PyObject *args)
{
    int index;
    struct covey__exit exit;
    if (!PyArg_ParseTuple(args, "iii", &index, &exit.signal, &exit.code))
        return NULL;
    if (!covey__host_reaped(core->backend, index, &exit))
        Py_RETURN_NONE;
    char cause[64];
    covey__describe_exit(exit, cause, sizeof cause);
    return PyUnicode_FromString(cause);
}

PyObject *keep_state_method(struct core *core, PyObject *Py_UNUSED(unused))
{
    covey__host_keep_state(core->backend);
    Py_RETURN_NONE;
}
