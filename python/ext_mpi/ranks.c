/* A rank's part in one pool: see ranks.h. */
#include "ranks.h"

#include "ext/capsules.h"
#include "messages.h"

#include "embed/mpi.h"

#define RANK_CAPSULE "covey._covey_mpi.rank"

static struct remote_backend coordinator = {
    covey__coordinator_new,
    {covey__coordinator_wait, covey__coordinator_stack, covey__coordinator_activity}};

static struct covey__rank *join(PyObject *args)
{
    MPI_Comm comm;
    PyObject *lent;
    if (!PyArg_ParseTuple(args, "O&O", to_comm, &comm, &lent))
        return NULL;
    covey_pool *local = lent == Py_None ? NULL : PyCapsule_GetPointer(lent, POOL_CAPSULE);
    if (PyErr_Occurred())
        return NULL;
    struct covey__rank *rank;
    PyThreadState *thread = PyEval_SaveThread();
    int status = covey__rank_join(&rank, comm, local);
    PyEval_RestoreThread(thread);
    if (status == COVEY_OK)
        return rank;
    PyErr_Format(PyExc_RuntimeError, "%s", covey_last_error());
    return NULL;
}

PyObject *coordinate(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct covey__rank *rank = join(args);
    PyObject *capsule = rank ? PyCapsule_New(&coordinator, BACKEND_CAPSULE, NULL) : NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, rank);
    return capsule;
}

PyObject *join_pool(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct covey__rank *rank = join(args);
    return rank ? PyCapsule_New(rank, RANK_CAPSULE, NULL) : NULL;
}

PyObject *serve_pool(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    struct covey__rank *rank = PyCapsule_GetPointer(capsule, RANK_CAPSULE);
    if (!rank)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    covey__rank_serve(rank);
    covey__rank_leave(rank);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
