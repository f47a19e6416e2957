/* NumPy's objects in the direct codec: see numpy.h. */
#include "ext/codec/numpy.h"

#include "ext/codec/snapshot.h"

/* The most axes that any version of NumPy allows. */
#define MOST_AXES 64

/* The items of `state->numpy`. A dtype's code in a message is its index in the last two. */
enum {
    ARRAY_TYPE,
    EMPTY,
    FALSE_SCALAR,
    TRUE_SCALAR,
    SCALAR_TYPES,
    DTYPES
};

/* Codes for the commonest come first, since they are searched in order. */
static const char type_characters[] = "dl?fiBLhIHbqQeDF";

static PyObject *item_of(struct state *state, int index)
{
    return PyTuple_GET_ITEM(state->numpy, index);
}

/* Gives a tuple of scalar types and one of dtypes, as new references. */
static bool list_types(PyObject *numpy, PyObject **types, PyObject **dtypes)
{
    *types = PyTuple_New(sizeof type_characters - 1);
    *dtypes = PyTuple_New(sizeof type_characters - 1);
    for (Py_ssize_t i = 0; *types && *dtypes && type_characters[i]; i++) {
        PyObject *dtype = PyObject_CallMethod(numpy, "dtype", "C", type_characters[i]);
        PyObject *type = dtype ? PyObject_GetAttrString(dtype, "type") : NULL;
        PyTuple_SET_ITEM(*dtypes, i, dtype);
        PyTuple_SET_ITEM(*types, i, type);
        if (!type)
            return false;
    }
    return *types && *dtypes;
}

static bool load(struct state *state)
{
    static const char *const names[] = {"ndarray", "empty", "False_", "True_"};
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *table = numpy ? PyTuple_New(DTYPES + 1) : NULL;
    PyObject **items = table ? PySequence_Fast_ITEMS(table) : NULL;
    bool loaded = items && list_types(numpy, &items[SCALAR_TYPES], &items[DTYPES]);
    for (int i = 0; loaded && i < SCALAR_TYPES; i++)
        loaded = (items[i] = PyObject_GetAttrString(numpy, names[i])) != NULL;
    PyObject *none = NULL;
    if (!loaded || !atomic_compare_exchange_strong(&state->numpy, &none, table))
        Py_XDECREF(table);
    Py_XDECREF(numpy);
    return loaded;
}

bool numpy_is_lacking(struct state *state, PyObject *object)
{
    return !state->numpy && !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) &&
           strncmp(Py_TYPE(object)->tp_name, "numpy.", strlen("numpy.")) == 0;
}

bool numpy_try_load(struct state *state)
{
    bool loaded = load(state);
    PyErr_Clear();
    return loaded;
}

bool numpy_is_array(struct state *state, PyObject *object)
{
    return state->numpy && (PyObject *)Py_TYPE(object) == item_of(state, ARRAY_TYPE);
}

bool numpy_is_large_array(struct state *state, PyObject *object, size_t size)
{
    Py_buffer view;
    if (!numpy_is_array(state, object) || PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return false;
    }
    bool is_large = (size_t)view.len >= size && !strchr(view.format, 'O');
    PyBuffer_Release(&view);
    return is_large;
}

/* The index of this very object in one of the two tuples, or -1. */
static int code_of(struct state *state, int table, const void *object)
{
    PyObject *tuple = item_of(state, table);
    for (int code = 0; code < (int)sizeof type_characters - 1; code++) {
        if (PyTuple_GET_ITEM(tuple, code) == object)
            return code;
    }
    return -1;
}

static bool write_header(struct message *message, unsigned tag, int code)
{
    return message_add_byte(message, tag) && message_add_byte(message, (unsigned)code);
}

/* Pickle delivers an array in C order, unless it has several axes and is in Fortran order. */
static bool write_contents(struct message *message, const Py_buffer *view)
{
    if (view->len >= LEAST_OUT_OF_BAND || (view->ndim > 1 && !PyBuffer_IsContiguous(view, 'C')) ||
        is_in_shared_view(view->buf))
        return false;
    size_t shape_size = (size_t)view->ndim * sizeof *view->shape;
    unsigned char *added = message_extend(message, 1 + shape_size + (size_t)view->len);
    if (!added)
        return false;
    added[0] = (unsigned char)view->ndim;
    if (view->ndim > 0)
        memcpy(added + 1, view->shape, shape_size);
    return PyBuffer_ToContiguous(added + 1 + shape_size, view, view->len, 'C') == 0;
}

bool numpy_write(struct message *message, PyObject *object, unsigned flag)
{
    struct state *state = message->sender->state;
    if (!state->numpy)
        return false;
    bool is_array = numpy_is_array(state, object);
    PyObject *dtype = is_array ? PyObject_GetAttr(object, NAME(state, dtype)) : NULL;
    int code =
        is_array ? code_of(state, DTYPES, dtype) : code_of(state, SCALAR_TYPES, Py_TYPE(object));
    Py_XDECREF(dtype);
    bool is_dtype = code < 0 && (code = code_of(state, DTYPES, object)) >= 0;
    if (code < 0 || has_reducer(state, Py_TYPE(object)))
        return false;
    if (is_dtype)
        return write_header(message, TAG_DTYPE | flag, code);

    Py_buffer view;
    bool written = PyObject_GetBuffer(object, &view, is_array ? PyBUF_STRIDES : PyBUF_SIMPLE) == 0;
    if (written) {
        written = write_header(message, (is_array ? TAG_ARRAY : TAG_SCALAR) | flag, code) &&
                  (is_array ? write_contents(message, &view)
                            : message_add(message, view.buf, (size_t)view.len));
        PyBuffer_Release(&view);
    }
    if (!written)
        PyErr_Clear();
    return written;
}

/* Takes over a new object, which may be NULL, and fills its buffer from the message. */
static PyObject *fill(struct reader *reader, PyObject *object)
{
    Py_buffer view;
    if (!object || PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) < 0) {
        Py_XDECREF(object);
        return NULL;
    }
    const unsigned char *bytes = reader_take(reader, (size_t)view.len);
    if (bytes)
        memcpy(view.buf, bytes, (size_t)view.len);
    PyBuffer_Release(&view);
    if (!bytes)
        Py_CLEAR(object);
    return object;
}

/* A new scalar is made as by NumPy's PyArrayScalar_New(), and its buffer is its value. */
static PyObject *read_scalar(struct reader *reader, PyTypeObject *type)
{
    if (type != Py_TYPE(item_of(reader->state, TRUE_SCALAR)))
        return fill(reader, type->tp_alloc(type, 0));
    const unsigned char *byte = reader_take(reader, 1);
    return byte ? Py_NewRef(item_of(reader->state, *byte ? TRUE_SCALAR : FALSE_SCALAR)) : NULL;
}

static PyObject *read_array(struct reader *reader, PyObject *dtype)
{
    const unsigned char *axes = reader_take(reader, 1);
    PyObject *shape = !axes ? NULL : *axes <= MOST_AXES ? PyTuple_New(*axes) : reader_fail();
    for (int axis = 0; shape && axis < *axes; axis++) {
        Py_ssize_t length;
        const unsigned char *bytes = reader_take(reader, sizeof length);
        if (bytes)
            memcpy(&length, bytes, sizeof length);
        if (!bytes || !(PySequence_Fast_ITEMS(shape)[axis] = PyLong_FromSsize_t(length)))
            Py_CLEAR(shape);
    }
    PyObject *arguments[] = {shape, dtype};
    PyObject *array =
        shape ? PyObject_Vectorcall(item_of(reader->state, EMPTY), arguments, 2, NULL) : NULL;
    Py_XDECREF(shape);
    return fill(reader, array);
}

PyObject *numpy_read(struct reader *reader, unsigned tag)
{
    struct state *state = reader->state;
    const unsigned char *code = reader_take(reader, 1);
    if (!code)
        return NULL;
    if (*code >= sizeof type_characters - 1 || (!state->numpy && reader->may_not_import))
        return reader_fail();
    if (!state->numpy && !load(state))
        return NULL;
    if (tag == TAG_SCALAR)
        return read_scalar(reader,
                           (PyTypeObject *)PyTuple_GET_ITEM(item_of(state, SCALAR_TYPES), *code));
    PyObject *dtype = PyTuple_GET_ITEM(item_of(state, DTYPES), *code);
    return tag == TAG_DTYPE ? Py_NewRef(dtype) : read_array(reader, dtype);
}
