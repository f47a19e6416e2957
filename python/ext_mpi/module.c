/*
 * The module covey._covey_mpi: MPI's start and end, and the functions that _covey_mpi.pyi
 * describes.
 *
 * It holds src/backend/mpi, and takes the rest of the engine from covey._covey. A communicator is
 * its Fortran handle, as mpi4py gives it. No call holds the GIL while it waits for another rank.
 */
#include "messages.h"
#include "ranks.h"

#include "embed/mpi.h"

#include <unistd.h>

/* The process that has initialised MPI through this module, or 0. */
static pid_t initializer;

static void finalize(void)
{
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    if (!is_finalized && getpid() == initializer)
        MPI_Finalize();
}

static PyObject *initialize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    int flag = 0;
    MPI_Finalized(&flag);
    if (flag)
        return PyErr_Format(PyExc_RuntimeError, "MPI has been finalised");
    MPI_Initialized(&flag);
    if (!flag) {
        if (Py_AtExit(finalize) != 0)
            return PyErr_Format(PyExc_RuntimeError, "Python has no room for an exit function");
        initializer = getpid();
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    }
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE)
        return PyErr_Format(PyExc_RuntimeError,
                            "covey.mpi needs MPI_THREAD_MULTIPLE, and MPI has started with less");
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return Py_BuildValue("ii", MPI_Comm_c2f(MPI_COMM_WORLD), size);
}

static int call_at_finalize(MPI_Comm Py_UNUSED(comm), int Py_UNUSED(key), void *function,
                            void *Py_UNUSED(context))
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        if (discard(PyObject_CallNoArgs(function)) < 0)
            PyErr_WriteUnraisable(function);
        Py_DECREF(function);
        PyGILState_Release(state);
    }
    return MPI_SUCCESS;
}

/* MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF. */
static PyObject *before_finalize(PyObject *Py_UNUSED(module), PyObject *function)
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_at_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, Py_NewRef(function));
    Py_RETURN_NONE;
}

/* The barrier keeps ranks out of MPI's own wait, which spins, until the last has come. */
static PyObject *duplicate(PyObject *Py_UNUSED(module), PyObject *args)
{
    MPI_Comm comm;
    int root;
    if (!PyArg_ParseTuple(args, "O&i", to_comm, &comm, &root))
        return NULL;
    int rank = 0;
    int size = 0;
    MPI_Comm_size(comm, &size);
    if (root < 0 || root >= size)
        return PyErr_Format(PyExc_ValueError, "root must be from 0 to %d, not %d", size - 1, root);
    MPI_Comm copy;
    MPI_Request request;
    PyThreadState *thread = PyEval_SaveThread();
    int error = MPI_Ibarrier(comm, &request);
    if (error == MPI_SUCCESS)
        error = covey__polling_await(&request);
    if (error == MPI_SUCCESS)
        error = MPI_Comm_rank(comm, &rank);
    if (error == MPI_SUCCESS)
        error = MPI_Comm_split(comm, 0, rank != root, &copy);
    PyEval_RestoreThread(thread);
    if (error != MPI_SUCCESS) {
        char cause[MPI_MAX_ERROR_STRING];
        MPI_Error_string(error, cause, &(int){0});
        return PyErr_Format(PyExc_RuntimeError, "cannot duplicate the communicator: %s", cause);
    }
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(copy, &rank);
    return Py_BuildValue("iii", MPI_Comm_c2f(copy), rank, size);
}

static PyObject *free_comm(PyObject *Py_UNUSED(module), PyObject *handle)
{
    MPI_Comm comm;
    if (!to_comm(handle, &comm))
        return NULL;
    MPI_Comm_free(&comm);
    Py_RETURN_NONE;
}

static PyObject *abort_job(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    MPI_Abort(MPI_COMM_WORLD, 1);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"initialize", initialize, METH_NOARGS, NULL},
    {"before_finalize", before_finalize, METH_O, NULL},
    {"duplicate", duplicate, METH_VARARGS, NULL},
    {"free", free_comm, METH_O, NULL},
    {"abort", abort_job, METH_NOARGS, NULL},
    {"broadcast", broadcast_bytes, METH_VARARGS, NULL},
    {"send", send_bytes, METH_VARARGS, NULL},
    {"receive", receive_bytes, METH_VARARGS, NULL},
    {"coordinate", coordinate, METH_VARARGS, NULL},
    {"join", join_pool, METH_VARARGS, NULL},
    {"serve", serve_pool, METH_O, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "covey._covey_mpi",
    .m_methods = functions,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__covey_mpi(void)
{
    return PyModuleDef_Init(&definition);
}
