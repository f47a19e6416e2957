/* Bytes between ranks: see messages.h. A wait for a size polls, and the bytes follow at once. */
#include "messages.h"

#include "embed/mpi.h"

/* MPI counts in an int. */
#define PIECE_SIZE (INT64_C(1) << 30)

int to_comm(PyObject *handle, void *comm)
{
    long number = PyLong_AsLong(handle);
    if (PyErr_Occurred())
        return 0;
    *(MPI_Comm *)comm = MPI_Comm_f2c((MPI_Fint)number);
    return 1;
}

static int piece_at(int64_t offset, int64_t size)
{
    return (int)(size - offset < PIECE_SIZE ? size - offset : PIECE_SIZE);
}

/* The sender is waiting, so a lack of memory ends the job. */
static PyObject *new_bytes(MPI_Comm comm, int64_t size)
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes)
        covey__transport_out_of_memory(comm);
    return bytes;
}

static void await_without_gil(MPI_Request *request)
{
    PyThreadState *thread = PyEval_SaveThread();
    covey__polling_await(request);
    PyEval_RestoreThread(thread);
}

PyObject *broadcast_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    MPI_Comm comm;
    PyObject *given = NULL;
    if (!PyArg_ParseTuple(args, "O&|S", to_comm, &comm, &given))
        return NULL;
    int64_t size = given ? PyBytes_GET_SIZE(given) : 0;
    MPI_Request request;
    MPI_Ibcast(&size, 1, MPI_INT64_T, 0, comm, &request);
    await_without_gil(&request);
    PyObject *bytes = given ? Py_NewRef(given) : new_bytes(comm, size);
    char *data = PyBytes_AS_STRING(bytes);
    PyThreadState *thread = PyEval_SaveThread();
    for (int64_t at = 0; at < size; at += PIECE_SIZE)
        MPI_Bcast(data + at, piece_at(at, size), MPI_BYTE, 0, comm);
    PyEval_RestoreThread(thread);
    return bytes;
}

PyObject *send_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    MPI_Comm comm;
    const char *data;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "O&y#", to_comm, &comm, &data, &length))
        return NULL;
    int64_t size = length;
    MPI_Request request;
    MPI_Issend(&size, 1, MPI_INT64_T, 0, 0, comm, &request);
    PyThreadState *thread = PyEval_SaveThread();
    covey__polling_await(&request);
    for (int64_t at = 0; at < size; at += PIECE_SIZE)
        MPI_Send(data + at, piece_at(at, size), MPI_BYTE, 0, 1, comm);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyObject *receive_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    MPI_Comm comm;
    if (!PyArg_ParseTuple(args, "O&", to_comm, &comm))
        return NULL;
    MPI_Status status;
    struct covey__polling polling = {0};
    int64_t size = 0;
    PyThreadState *thread = PyEval_SaveThread();
    for (int found = 0; MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &found, &status), !found;)
        covey__polling_pause(&polling, false, NULL);
    MPI_Recv(&size, 1, MPI_INT64_T, status.MPI_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    PyEval_RestoreThread(thread);
    PyObject *bytes = new_bytes(comm, size);
    char *data = PyBytes_AS_STRING(bytes);
    thread = PyEval_SaveThread();
    for (int64_t at = 0; at < size; at += PIECE_SIZE)
        MPI_Recv(data + at, piece_at(at, size), MPI_BYTE, status.MPI_SOURCE, 1, comm,
                 MPI_STATUS_IGNORE);
    PyEval_RestoreThread(thread);
    return bytes;
}
