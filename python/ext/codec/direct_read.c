/* The direct codec's reader: see direct.h. */
#include "ext/codec/direct.h"

#include "ext/codec/names.h"
#include "ext/codec/numpy.h"
#include "ext/codec/per_worker.h"

#define FIRST_KEPT 16

/* A reader, and references to the objects that it has been told to keep. */
struct decoder {
    struct reader *reader;
    PyObject **kept;
    size_t kept_count;
    size_t kept_room;
    PyObject *first_kept[FIRST_KEPT];
};

/* Gives the object back, or lets go of it and gives NULL. */
static PyObject *keep(struct decoder *decoder, PyObject *object)
{
    if (object && decoder->kept_count == decoder->kept_room) {
        PyObject **kept = PyMem_Calloc(4 * decoder->kept_room, sizeof(PyObject *));
        if (!kept) {
            Py_DECREF(object);
            return PyErr_NoMemory();
        }
        memcpy(kept, decoder->kept, decoder->kept_count * sizeof(PyObject *));
        if (decoder->kept != decoder->first_kept)
            PyMem_Free(decoder->kept);
        decoder->kept = kept;
        decoder->kept_room *= 4;
    }
    if (object)
        decoder->kept[decoder->kept_count++] = Py_NewRef(object);
    return object;
}

/* Whatever a length counts takes a byte at least, which bounds it. Gives -1 on failure. */
static Py_ssize_t read_length(struct reader *reader)
{
    const unsigned char *byte = reader_take(reader, 1);
    if (!byte || *byte < LONG_LENGTH)
        return byte ? *byte : -1;
    uint64_t length;
    if (!reader_word(reader, &length))
        return -1;
    return length <= reader->size ? (Py_ssize_t)length : discard(reader_fail());
}

static PyObject *read_object(struct decoder *decoder, unsigned tag, int depth);

static inline PyObject *read_value(struct decoder *decoder, int depth)
{
    struct reader *reader = decoder->reader;
    const unsigned char *tag = reader_take(reader, 1);
    int64_t integer;
    double real;
    if (!tag)
        return NULL;
    if (*tag == TAG_INT)
        return reader_word(reader, &integer) ? PyLong_FromLongLong(integer) : NULL;
    if (*tag == TAG_FLOAT)
        return reader_word(reader, &real) ? PyFloat_FromDouble(real) : NULL;
    return read_object(decoder, *tag, depth);
}

/* These two take over a new container, which may be NULL. */
static PyObject *fill_sequence(struct decoder *decoder, PyObject *sequence, int depth)
{
    for (Py_ssize_t i = 0; sequence && i < PySequence_Fast_GET_SIZE(sequence); i++) {
        if (!(PySequence_Fast_ITEMS(sequence)[i] = read_value(decoder, depth)))
            Py_CLEAR(sequence);
    }
    return sequence;
}

static PyObject *fill_dict(struct decoder *decoder, PyObject *dict, Py_ssize_t length, int depth)
{
    for (Py_ssize_t i = 0; dict && i < length; i++) {
        PyObject *key = read_value(decoder, depth);
        PyObject *value = key ? read_value(decoder, depth) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *read_container(struct decoder *decoder, unsigned tag, bool keeps, int depth)
{
    Py_ssize_t length = read_length(decoder->reader);
    if (length < 0)
        return NULL;
    PyObject *empty = tag == TAG_LIST ? PyList_New(length) : PyDict_New();
    if (keeps)
        empty = keep(decoder, empty);
    return tag == TAG_LIST ? fill_sequence(decoder, empty, depth)
                           : fill_dict(decoder, empty, length, depth);
}

static PyObject *read_counted(struct decoder *decoder, unsigned tag, int depth)
{
    Py_ssize_t length = read_length(decoder->reader);
    if (length < 0)
        return NULL;
    if (tag == TAG_REPEAT)
        return (size_t)length < decoder->kept_count ? Py_NewRef(decoder->kept[length])
                                                    : reader_fail();
    if (tag == TAG_TUPLE)
        return fill_sequence(decoder, PyTuple_New(length), depth + 1);
    size_t width = tag == TAG_BYTES ? 1 : (size_t)1 << (tag - TAG_TEXT1);
    const void *data = reader_take_aligned(decoder->reader, width, (size_t)length * width);
    if (!data)
        return NULL;
    return tag == TAG_BYTES ? PyBytes_FromStringAndSize(data, length)
                            : PyUnicode_FromKindAndData((int)width, data, length);
}

static PyObject *read_object(struct decoder *decoder, unsigned tag, int depth)
{
    bool keeps = tag & TAG_KEEP;
    tag &= ~(unsigned)TAG_KEEP;
    PyObject *object;
    struct name_texts name;
    if (tag <= TAG_TRUE)
        return Py_NewRef(tag == TAG_NONE ? Py_None : tag == TAG_TRUE ? Py_True : Py_False);
    if (tag < TAG_BYTES || tag > TAG_PER_WORKER || depth > DIRECT_DEPTH)
        return reader_fail();
    if (tag == TAG_LIST || tag == TAG_DICT)
        return read_container(decoder, tag, keeps, depth + 1);
    if (tag == TAG_NAME)
        object = name_take(decoder->reader, &name) ? name_find(decoder->reader->state, name, true)
                                                   : NULL;
    else if (tag == TAG_MEMBER)
        object = member_read(decoder->reader);
    else if (tag == TAG_PER_WORKER)
        object = per_worker_read(decoder->reader);
    else if (tag >= TAG_SCALAR)
        object = numpy_read(decoder->reader, tag);
    else
        object = read_counted(decoder, tag, depth);
    return keeps ? keep(decoder, object) : object;
}

PyObject *direct_read(struct reader *reader)
{
    struct decoder decoder; /* its first objects are left unset */
    decoder.reader = reader;
    decoder.kept = decoder.first_kept;
    decoder.kept_count = 0;
    decoder.kept_room = FIRST_KEPT;
    PyObject *value = read_value(&decoder, 0);
    for (size_t i = 0; i < decoder.kept_count; i++)
        Py_DECREF(decoder.kept[i]);
    if (decoder.kept != decoder.first_kept)
        PyMem_Free(decoder.kept);
    return value;
}
