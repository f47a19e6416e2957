/* Encoding values: see wire.h. The plain encoder never raises; it gives up, and pickle decides. */
#include "wire.h"

#include "snapshot.h"

/* Longer strings are copied straight from their objects. */
#define SHORT_STRING 512

static size_t frame_size(size_t offset)
{
    return covey__round_up(offset + sizeof(uint64_t), BUFFER_ALIGNMENT) - offset;
}

/* Frames follow all of the head, so only their sizes depend on where they start. */
static size_t piece_size(const struct piece *piece, size_t offset)
{
    if (piece->kind == PIECE_VIEW || piece->kind == PIECE_SNAPSHOT)
        return sizeof(uint64_t) + LOCATOR_ROOM;
    return (piece->kind == PIECE_BUFFER ? frame_size(offset) : 0) + (size_t)piece->view.len;
}

/* Takes over the view, also when it fails. */
static bool add_piece(struct parcel *parcel, Py_buffer *view, enum piece_kind kind)
{
    if (parcel->piece_count == parcel->piece_room) {
        size_t room = 2 * parcel->piece_room + 4;
        struct piece *pieces = PyMem_Realloc(parcel->pieces, room * sizeof *pieces);
        if (!pieces) {
            PyBuffer_Release(view);
            return false;
        }
        parcel->pieces = pieces;
        parcel->piece_room = room;
    }
    struct piece *piece = &parcel->pieces[parcel->piece_count++];
    *piece = (struct piece){*view, parcel->head_size, kind, NULL};
    if (kind == PIECE_BUFFER && is_snapshot(view->obj)) {
        struct covey__snapshot *own = ((struct snapshot *)view->obj)->own;
        piece->kind = PIECE_SNAPSHOT;
        piece->snapshot = own ? covey__snapshot_ref(own) : NULL;
    }
    parcel->size += piece_size(piece, parcel->size);
    return true;
}

static void drop_pieces(struct parcel *parcel)
{
    while (parcel->piece_count > 0) {
        struct piece *piece = &parcel->pieces[--parcel->piece_count];
        covey__snapshot_release(piece->snapshot);
        PyBuffer_Release(&piece->view);
    }
}

void parcel_free(struct parcel *parcel)
{
    if (parcel->pieces) {
        drop_pieces(parcel);
        PyMem_Free(parcel->pieces);
    }
}

void parcel_measure(struct parcel *parcel)
{
    parcel->size = parcel->head_size;
    for (size_t i = 0; i < parcel->piece_count; i++)
        parcel->size += piece_size(&parcel->pieces[i], parcel->size);
}

typedef int put_fn(void *destination, size_t offset, const void *data, size_t size);

static int put_piece(const struct piece *piece, size_t offset, put_fn *put, void *destination)
{
    size_t length = (size_t)piece->view.len;
    if (piece->kind == PIECE_INLINE)
        return put(destination, offset, piece->view.buf, length);
    uint64_t word = piece->kind == PIECE_BUFFER ? length
                    : piece->kind == PIECE_VIEW ? FRAME_VIEW
                                                : FRAME_SNAPSHOT;
    int status = put(destination, offset, &word, sizeof word);
    if (status != COVEY_OK)
        return status;
    if (piece->kind == PIECE_BUFFER)
        return put(destination, offset + frame_size(offset), piece->view.buf, length);
    const void *locator = piece->kind == PIECE_VIEW ? &piece->snapshot->locator : piece->view.buf;
    return put(destination, offset + sizeof word, locator, sizeof(struct covey__snapshot_locator));
}

static inline int put_all(const struct parcel *parcel, put_fn *put, void *destination)
{
    size_t offset = 0;
    size_t written = 0; /* of the head */
    for (size_t i = 0; i < parcel->piece_count; i++) {
        const struct piece *piece = &parcel->pieces[i];
        int status = put(destination, offset, parcel->head + written, piece->position - written);
        offset += piece->position - written;
        written = piece->position;
        if (status == COVEY_OK)
            status = put_piece(piece, offset, put, destination);
        if (status != COVEY_OK)
            return status;
        offset += piece_size(piece, offset);
    }
    return put(destination, offset, parcel->head + written, parcel->head_size - written);
}

static int put_in_memory(void *destination, size_t offset, const void *data, size_t size)
{
    memcpy((unsigned char *)destination + offset, data, size);
    return COVEY_OK;
}

void parcel_write(const struct parcel *parcel, void *destination)
{
    put_all(parcel, put_in_memory, destination);
}

int parcel_list_snapshots(const struct parcel *parcel, struct covey__snapshot_list **list)
{
    *list = NULL;
    for (size_t i = 0; i < parcel->piece_count; i++) {
        if (!parcel->pieces[i].snapshot)
            continue;
        if (!*list)
            *list = calloc(1, sizeof **list + (parcel->piece_count - i) * sizeof(void *));
        if (!*list)
            return covey__system_error(ENOMEM, "make a task");
        (*list)->items[(*list)->count++] = covey__snapshot_ref(parcel->pieces[i].snapshot);
    }
    return COVEY_OK;
}

static int put_in_snapshot(void *snapshot, size_t offset, const void *data, size_t size)
{
    return covey__snapshot_write(snapshot, offset, data, size);
}

int parcel_to_snapshot(const struct parcel *parcel, struct covey__snapshot **snapshot)
{
    int status = covey__snapshot_new(snapshot, parcel->size);
    if (status == COVEY_OK)
        status = parcel_list_snapshots(parcel, &(*snapshot)->uses);
    if (status == COVEY_OK)
        status = put_all(parcel, put_in_snapshot, *snapshot);
    if (status != COVEY_OK) {
        covey__snapshot_release(*snapshot);
        *snapshot = NULL;
    }
    return status;
}

static bool add_header(struct parcel *parcel, enum tag tag, Py_ssize_t length)
{
    uint64_t wide = (uint64_t)length;
    if (!parcel_add_byte(parcel, tag))
        return false;
    if (length < LONG_LENGTH)
        return parcel_add_byte(parcel, (unsigned)length);
    return parcel_add_byte(parcel, LONG_LENGTH) && parcel_add(parcel, &wide, sizeof wide);
}

/* Only pickle keeps two references to one object as one object. */
static bool is_first_sight(struct parcel *parcel, PyObject *value)
{
    for (size_t i = 0; i < parcel->identity_count; i++) {
        if (parcel->identities[i] == value)
            return false;
    }
    if (parcel->identity_count == PLAIN_IDENTITIES)
        return false;
    parcel->identities[parcel->identity_count++] = value;
    return true;
}

static bool add_string(struct parcel *parcel, PyObject *value, void *data, Py_ssize_t size)
{
    if (size <= SHORT_STRING)
        return parcel_add(parcel, data, (size_t)size);
    if (!is_first_sight(parcel, value))
        return false;
    Py_buffer view = {.obj = Py_NewRef(value), .buf = data, .len = size};
    return add_piece(parcel, &view, PIECE_INLINE);
}

static bool add_text(struct parcel *parcel, PyObject *value)
{
    if (!PyUnicode_IS_COMPACT(value))
        return false;
    unsigned width = (unsigned)PyUnicode_KIND(value);
    Py_ssize_t length = PyUnicode_GET_LENGTH(value);
    return add_header(parcel, TAG_TEXT1 + width / 2, length) &&
           parcel_add(parcel, "\0\0\0", -parcel->size & (width - 1)) &&
           add_string(parcel, value, PyUnicode_DATA(value), length * (Py_ssize_t)width);
}

static bool add_plain(struct parcel *parcel, PyObject *value, int depth);

static bool add_sequence(struct parcel *parcel, enum tag tag, PyObject *value, int depth)
{
    Py_ssize_t length = PySequence_Fast_GET_SIZE(value);
    bool plain = length < PLAIN_SIZE / 8 && add_header(parcel, tag, length);
    for (Py_ssize_t i = 0; plain && i < length; i++)
        plain = add_plain(parcel, PySequence_Fast_GET_ITEM(value, i), depth);
    return plain;
}

static bool add_dict(struct parcel *parcel, PyObject *dict, int depth)
{
    Py_ssize_t position = 0;
    PyObject *key;
    PyObject *value;
    bool plain = add_header(parcel, TAG_DICT, PyDict_GET_SIZE(dict));
    while (plain && PyDict_Next(dict, &position, &key, &value))
        plain = add_plain(parcel, key, depth) && add_plain(parcel, value, depth);
    return plain;
}

static bool add_mutable(struct parcel *parcel, PyObject *value, int depth)
{
    if (!is_first_sight(parcel, value))
        return false;
    bool is_list = PyList_CheckExact(value);
#ifdef Py_GIL_DISABLED
    /* Without the GIL, only a copy holds still. */
    value = is_list ? PyList_AsTuple(value) : PyDict_Copy(value);
    if (!value) {
        PyErr_Clear();
        return false;
    }
#else
    Py_INCREF(value);
#endif
    bool plain =
        is_list ? add_sequence(parcel, TAG_LIST, value, depth) : add_dict(parcel, value, depth);
    Py_DECREF(value);
    return plain;
}

static bool add_plain(struct parcel *parcel, PyObject *value, int depth)
{
    if (PyLong_CheckExact(value)) {
        int overflow;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && parcel_add_byte(parcel, TAG_INT) &&
               parcel_add(parcel, &number, sizeof number);
    }
    if (value == Py_None)
        return parcel_add_byte(parcel, TAG_NONE);
    if (PyBool_Check(value))
        return parcel_add_byte(parcel, value == Py_True ? TAG_TRUE : TAG_FALSE);
    if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AS_DOUBLE(value);
        return parcel_add_byte(parcel, TAG_FLOAT) && parcel_add(parcel, &number, sizeof number);
    }
    if (PyUnicode_CheckExact(value))
        return add_text(parcel, value);
    if (PyBytes_CheckExact(value)) {
        return add_header(parcel, TAG_BYTES, PyBytes_GET_SIZE(value)) &&
               add_string(parcel, value, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
    }
    if (depth == PLAIN_DEPTH)
        return false;
    if (PyTuple_CheckExact(value))
        return add_sequence(parcel, TAG_TUPLE, value, depth + 1);
    return (PyList_CheckExact(value) || PyDict_CheckExact(value)) &&
           add_mutable(parcel, value, depth + 1);
}

bool parcel_add_plain(struct parcel *parcel, PyObject *value)
{
    return add_plain(parcel, value, 0);
}

PyObject *is_plain(PyObject *Py_UNUSED(module), PyObject *value)
{
    struct parcel parcel;
    parcel_init(&parcel);
    bool plain = parcel_add_plain(&parcel, value);
    parcel_free(&parcel);
    return PyBool_FromLong(plain);
}

static int add_buffers(struct parcel *parcel, PyObject *list, enum piece_kind kind)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        Py_buffer view;
        if (PyObject_GetBuffer(PyList_GET_ITEM(list, i), &view, PyBUF_ANY_CONTIGUOUS) < 0)
            return -1;
        if (!add_piece(parcel, &view, kind))
            return discard(PyErr_NoMemory());
    }
    return 0;
}

static int add_pickle(struct parcel *parcel, PyObject *stream, PyObject *buffers)
{
    uint64_t length = 0;
    parcel_add_byte(parcel, TAG_PICKLE);
    unsigned char *length_field = parcel->head + parcel->head_size;
    parcel_add(parcel, &length, sizeof length);
    size_t start = parcel->size;
    if (add_buffers(parcel, stream, PIECE_INLINE) < 0)
        return -1;
    length = parcel->size - start;
    memcpy(length_field, &length, sizeof length);
    parcel->pickled = true;
    return add_buffers(parcel, buffers, PIECE_BUFFER);
}

int parcel_add_value(struct parcel *parcel, PyObject *value, PyObject *dumps)
{
    size_t start = parcel->head_size;
    if (parcel_add_plain(parcel, value))
        return 0;
    drop_pieces(parcel);
    parcel->size = parcel->head_size = start;

    PyObject *pair = PyObject_CallOneArg(dumps, value);
    PyObject *stream;
    PyObject *buffers;
    int result = -1;
    if (pair && PyArg_ParseTuple(pair, "O!O!", &PyList_Type, &stream, &PyList_Type, &buffers))
        result = add_pickle(parcel, stream, buffers);
    Py_XDECREF(pair);
    return result;
}
