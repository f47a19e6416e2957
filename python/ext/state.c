/* The module's state, and what every file does with it: see module.h. */
#include "ext/module.h"

#include <covey.h>
#include <unistd.h>

struct state *state_of_type(PyTypeObject *type)
{
    return PyModule_GetState(PyType_GetModuleByDef(type, &module_definition));
}

PyObject *raise_status(int status)
{
    PyObject *type = PyExc_RuntimeError;
    if (status == COVEY_ENOMEM)
        type = PyExc_MemoryError;
    else if (status == COVEY_ESYSTEM)
        type = PyExc_OSError;
    else if (status == COVEY_EINVAL || status == COVEY_ETOOBIG || status == COVEY_ENOTSUP)
        type = PyExc_ValueError;
    return PyErr_Format(type, "%s", covey_last_error());
}

bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *type && PyModule_AddType(module, *type) == 0;
}

bool is_main_thread(void)
{
    static _Thread_local int asked_at_depth = -1;
    static _Thread_local bool is_main;
    if (asked_at_depth != covey__fork_depth) {
        asked_at_depth = covey__fork_depth;
        is_main = PyThread_get_thread_native_id() == (unsigned long)getpid();
    }
    return is_main;
}
