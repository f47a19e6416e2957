/* Decoding values: see message.h. */
#include "message.h"

#include "instances.h"
#include "names.h"
#include "snapshot.h"

static PyObject *damaged(void)
{
    PyErr_SetString(PyExc_ValueError, "the message from another process is damaged");
    return NULL;
}

const unsigned char *reader_take(struct reader *reader, size_t size)
{
    if (size > reader->size - reader->position) {
        damaged();
        return NULL;
    }
    reader->position += size;
    return reader->data + reader->position - size;
}

static bool read_word(struct reader *reader, void *word)
{
    const unsigned char *bytes = reader_take(reader, sizeof(uint64_t));
    if (bytes)
        memcpy(word, bytes, sizeof(uint64_t));
    return bytes != NULL;
}

/* Whatever a length counts takes a byte at least, which bounds it. Gives -1 on failure. */
static Py_ssize_t read_long_length(struct reader *reader)
{
    uint64_t length;
    if (!read_word(reader, &length))
        return -1;
    return length <= reader->size ? (Py_ssize_t)length : discard(damaged());
}

static Py_ssize_t read_length(struct reader *reader)
{
    const unsigned char *byte = reader_take(reader, 1);
    if (!byte)
        return -1;
    return *byte < LONG_LENGTH ? *byte : read_long_length(reader);
}

static const void *take_aligned(struct reader *reader, size_t alignment, size_t size)
{
    return reader_take(reader, -reader->position & (alignment - 1)) ? reader_take(reader, size)
                                                                    : NULL;
}

static PyObject *read_value(struct reader *reader, int depth);

static PyObject *read_sequence(struct reader *reader, PyObject *sequence, int depth)
{
    for (Py_ssize_t i = 0; sequence && i < PySequence_Fast_GET_SIZE(sequence); i++) {
        PyObject *item = read_value(reader, depth);
        if (!item)
            Py_CLEAR(sequence);
        else if (PyTuple_CheckExact(sequence))
            PyTuple_SET_ITEM(sequence, i, item);
        else
            PyList_SET_ITEM(sequence, i, item);
    }
    return sequence;
}

static bool is_ascii(const unsigned char *text, size_t length)
{
    unsigned bits = 0;
    for (size_t i = 0; i < length; i++)
        bits |= text[i];
    return bits < 0x80;
}

/* A key of an instance's dict. As in pickle, one that is a string is interned. */
static PyObject *read_attribute(struct reader *reader, int depth)
{
    const unsigned char *next = reader->data + reader->position;
    size_t left = reader->size - reader->position;
    if (left >= 2 && next[0] == TAG_TEXT1 && next[1] < LONG_LENGTH && next[1] <= left - 2 &&
        is_ascii(next + 2, next[1])) {
        reader->position += 2U + next[1];
        return name_intern(reader->state, next + 2, next[1]);
    }
    PyObject *key = read_value(reader, depth);
    if (key && PyUnicode_CheckExact(key))
        PyUnicode_InternInPlace(&key);
    return key;
}

static PyObject *read_dict(struct reader *reader, Py_ssize_t length, int depth,
                           PyObject *(*read_key)(struct reader *reader, int depth))
{
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < length; i++) {
        PyObject *key = read_key(reader, depth);
        PyObject *value = key ? read_value(reader, depth) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

/* None, or a value with this tag. */
static PyObject *read_part(struct reader *reader, enum tag wanted, int depth)
{
    const unsigned char *tag = reader_take(reader, 1);
    if (!tag || *tag == TAG_NONE)
        return tag ? Py_NewRef(Py_None) : NULL;
    Py_ssize_t length = *tag == wanted ? read_length(reader) : discard(damaged());
    if (length < 0)
        return NULL;
    return wanted == TAG_DICT ? read_dict(reader, length, depth, read_attribute)
                              : read_sequence(reader, PyTuple_New(length), depth);
}

static PyObject *read_instance(struct reader *reader, int depth)
{
    struct name_texts name;
    PyObject *cls = name_take(reader, &name) ? name_find(reader->state, name, true) : NULL;
    PyObject *arguments = cls ? read_part(reader, TAG_TUPLE, depth) : NULL;
    PyObject *instance = arguments ? instance_new(reader->state, cls, arguments) : NULL;
    PyObject *dict = instance ? read_part(reader, TAG_DICT, depth) : NULL;
    PyObject *slots = dict ? read_part(reader, TAG_DICT, depth) : NULL;
    if (!slots || instance_restore(reader->state, instance, dict, slots) < 0)
        Py_CLEAR(instance);
    Py_XDECREF(slots);
    Py_XDECREF(dict);
    Py_XDECREF(arguments);
    Py_XDECREF(cls);
    return instance;
}

static PyObject *read_counted(struct reader *reader, unsigned tag, int depth)
{
    Py_ssize_t length = read_length(reader);
    if (length < 0)
        return NULL;
    if (tag == TAG_TUPLE)
        return read_sequence(reader, PyTuple_New(length), depth + 1);
    if (tag == TAG_LIST)
        return read_sequence(reader, PyList_New(length), depth + 1);
    if (tag == TAG_DICT)
        return read_dict(reader, length, depth + 1, read_value);
    size_t width = tag == TAG_BYTES ? 1 : (size_t)1 << (tag - TAG_TEXT1);
    const void *data = take_aligned(reader, width, (size_t)length * width);
    if (!data)
        return NULL;
    return tag == TAG_BYTES ? PyBytes_FromStringAndSize(data, length)
                            : PyUnicode_FromKindAndData((int)width, data, length);
}

static PyObject *read_locator(struct reader *reader, uint64_t kind)
{
    struct covey__snapshot_locator locator;
    const unsigned char *bytes = reader_take(reader, LOCATOR_ROOM);
    if (!bytes)
        return NULL;
    memcpy(&locator, bytes, sizeof locator);
    PyObject *object = kind == FRAME_VIEW ? private_view_of(reader->state, &locator)
                                          : snapshot_from(reader->state, &locator);
    if (object && reader->received && PyList_Append(reader->received, object) < 0)
        Py_CLEAR(object);
    return object;
}

static PyObject *read_frame(struct reader *reader)
{
    uint64_t word;
    if (!read_word(reader, &word))
        return NULL;
    if ((word == FRAME_VIEW || word == FRAME_SNAPSHOT) && !reader->owner)
        return read_locator(reader, word);
    if (word > reader->size)
        return damaged();
    const void *data = take_aligned(reader, BUFFER_ALIGNMENT, (size_t)word);
    return data ? block_new(reader, data, (size_t)word) : NULL;
}

static PyObject *read_buffers(struct reader *reader)
{
    PyObject *buffers = PyList_New(0);
    while (buffers && reader->position < reader->size) {
        PyObject *block = read_frame(reader);
        if (!block || PyList_Append(buffers, block) < 0)
            Py_CLEAR(buffers);
        Py_XDECREF(block);
    }
    return buffers;
}

static PyObject *read_pickle(struct reader *reader)
{
    Py_ssize_t size = read_long_length(reader);
    const unsigned char *data = size < 0 ? NULL : reader_take(reader, (size_t)size);
    if (!data)
        return NULL;
    PyObject *stream = PyMemoryView_FromMemory((char *)data, size, PyBUF_READ);
    PyObject *buffers = stream ? read_buffers(reader) : NULL;
    PyObject *value = NULL;
    if (buffers) {
        PyObject *arguments[] = {stream, buffers};
        struct state *state = reader->state;
        PyObject *keywords = PyList_GET_SIZE(buffers) > 0 ? state->buffers_keyword : NULL;
        value = PyObject_Vectorcall(state->loads, arguments, 1, keywords);
    }
    Py_XDECREF(buffers);
    Py_XDECREF(stream);
    return value;
}

static PyObject *read_value(struct reader *reader, int depth)
{
    const unsigned char *byte = reader_take(reader, 1);
    if (!byte)
        return NULL;
    unsigned tag = *byte & ~(unsigned)TAG_HAS_INSTANCES;
    int64_t integer;
    double real;
    switch (tag) {
    case TAG_NONE:
        Py_RETURN_NONE;
    case TAG_FALSE:
        Py_RETURN_FALSE;
    case TAG_TRUE:
        Py_RETURN_TRUE;
    case TAG_INT:
        return read_word(reader, &integer) ? PyLong_FromLongLong(integer) : NULL;
    case TAG_FLOAT:
        return read_word(reader, &real) ? PyFloat_FromDouble(real) : NULL;
    case TAG_PICKLE:
        return depth == 0 ? read_pickle(reader) : damaged();
    default:
        if (tag > TAG_PICKLE || depth > PLAIN_DEPTH)
            return damaged();
        return tag == TAG_INSTANCE ? read_instance(reader, depth + 1)
                                   : read_counted(reader, tag, depth);
    }
}

PyObject *reader_value(struct reader *reader)
{
    return read_value(reader, 0);
}
