/* Encoding values: see message.h. The plain encoder never raises; it gives up, and pickle decides.
 */
#include "message.h"

#include "instances.h"
#include "names.h"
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
static bool add_piece(struct message *message, Py_buffer *view, enum piece_kind kind)
{
    if (message->piece_count == message->piece_room) {
        size_t room = 2 * message->piece_room + 4;
        struct piece *pieces = PyMem_Realloc(message->pieces, room * sizeof *pieces);
        if (!pieces) {
            PyBuffer_Release(view);
            return false;
        }
        message->pieces = pieces;
        message->piece_room = room;
    }
    struct piece *piece = &message->pieces[message->piece_count++];
    *piece = (struct piece){*view, message->head_size, kind, NULL};
    if (kind == PIECE_BUFFER && is_snapshot(view->obj)) {
        struct covey__snapshot *own = ((struct snapshot *)view->obj)->own;
        piece->kind = PIECE_SNAPSHOT;
        piece->snapshot = own ? covey__snapshot_ref(own) : NULL;
    }
    message->size += piece_size(piece, message->size);
    return true;
}

static void drop_pieces(struct message *message)
{
    while (message->piece_count > 0) {
        struct piece *piece = &message->pieces[--message->piece_count];
        covey__snapshot_release(piece->snapshot);
        PyBuffer_Release(&piece->view);
    }
}

void message_free(struct message *message)
{
    if (message->pieces) {
        drop_pieces(message);
        PyMem_Free(message->pieces);
    }
}

void message_measure(struct message *message)
{
    message->size = message->head_size;
    for (size_t i = 0; i < message->piece_count; i++)
        message->size += piece_size(&message->pieces[i], message->size);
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

static inline int put_all(const struct message *message, put_fn *put, void *destination)
{
    size_t offset = 0;
    size_t written = 0; /* of the head */
    for (size_t i = 0; i < message->piece_count; i++) {
        const struct piece *piece = &message->pieces[i];
        int status = put(destination, offset, message->head + written, piece->position - written);
        offset += piece->position - written;
        written = piece->position;
        if (status == COVEY_OK)
            status = put_piece(piece, offset, put, destination);
        if (status != COVEY_OK)
            return status;
        offset += piece_size(piece, offset);
    }
    return put(destination, offset, message->head + written, message->head_size - written);
}

static int put_in_memory(void *destination, size_t offset, const void *data, size_t size)
{
    memcpy((unsigned char *)destination + offset, data, size);
    return COVEY_OK;
}

void message_write_pieces(const struct message *message, void *destination)
{
    put_all(message, put_in_memory, destination);
}

int message_list_snapshots(const struct message *message, struct covey__snapshot_list **list)
{
    *list = NULL;
    size_t pieces_size = 0;
    for (size_t i = 0; i < message->piece_count; i++) {
        const struct piece *piece = &message->pieces[i];
        size_t offset = piece->position + pieces_size;
        pieces_size += piece_size(piece, offset);
        if (!piece->snapshot)
            continue;
        if (!*list)
            *list = calloc(1, sizeof **list + (message->piece_count - i) * sizeof *(*list)->items);
        if (!*list)
            return covey__system_error(ENOMEM, "make a task");
        (*list)->items[(*list)->count++] = (struct covey__snapshot_use){
            covey__snapshot_ref(piece->snapshot), offset + sizeof(uint64_t)};
    }
    return COVEY_OK;
}

static int put_in_snapshot(void *snapshot, size_t offset, const void *data, size_t size)
{
    return covey__snapshot_write(snapshot, offset, data, size);
}

int message_to_snapshot(const struct message *message, struct covey__snapshot **snapshot)
{
    int status = covey__snapshot_new(snapshot, message->size);
    if (status == COVEY_OK)
        status = message_list_snapshots(message, &(*snapshot)->uses);
    if (status == COVEY_OK)
        status = put_all(message, put_in_snapshot, *snapshot);
    if (status != COVEY_OK) {
        covey__snapshot_release(*snapshot);
        *snapshot = NULL;
    }
    return status;
}

static bool add_header(struct message *message, enum tag tag, Py_ssize_t length)
{
    uint64_t wide = (uint64_t)length;
    if (!message_add_byte(message, tag))
        return false;
    if (length < LONG_LENGTH)
        return message_add_byte(message, (unsigned)length);
    return message_add_byte(message, LONG_LENGTH) && message_add(message, &wide, sizeof wide);
}

/* Only pickle keeps two references to one object as one object. */
static bool note_identity(struct message *message, PyObject *value)
{
    for (size_t i = 0; i < message->identity_count; i++) {
        if (message->identities[i] == value)
            return false;
    }
    if (message->identity_count == PLAIN_IDENTITIES)
        return false;
    message->identities[message->identity_count++] = value;
    return true;
}

/* Beside an instance, an immutable value too is one object if it was. */
static bool note_immutable(struct message *message, PyObject *value)
{
    return !message->has_instances || Py_REFCNT(value) == 1 || note_identity(message, value);
}

static bool add_string(struct message *message, PyObject *value, void *data, Py_ssize_t size)
{
    if (size <= SHORT_STRING) /* Python has one copy of each that is shorter than two bytes */
        return (size < 2 || note_immutable(message, value)) &&
               message_add(message, data, (size_t)size);
    if (!note_identity(message, value))
        return false;
    Py_buffer view = {.obj = Py_NewRef(value), .buf = data, .len = size};
    return add_piece(message, &view, PIECE_INLINE);
}

static bool add_text(struct message *message, PyObject *value)
{
    if (!PyUnicode_IS_COMPACT(value))
        return false;
    unsigned width = (unsigned)PyUnicode_KIND(value);
    Py_ssize_t length = PyUnicode_GET_LENGTH(value);
    return add_header(message, TAG_TEXT1 + width / 2, length) &&
           message_add(message, "\0\0\0", -message->size & (width - 1)) &&
           add_string(message, value, PyUnicode_DATA(value), length * (Py_ssize_t)width);
}

static bool add_other(struct message *message, PyObject *value, int depth);

static inline bool add_word(struct message *message, enum tag tag, const void *word)
{
    size_t start = message->head_size;
    if (PLAIN_SIZE - start < 1 + sizeof(uint64_t))
        return false;
    message->head_size += 1 + sizeof(uint64_t);
    message->size += 1 + sizeof(uint64_t);
    message->head[start] = (unsigned char)tag;
    memcpy(&message->head[start + 1], word, sizeof(uint64_t));
    return true;
}

/* A number takes less time than a call of add_other() does. */
static inline bool add_plain(struct message *message, PyObject *value, int depth)
{
    if (PyLong_CheckExact(value)) {
        int overflow;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && add_word(message, TAG_INT, &number);
    }
    if (PyFloat_CheckExact(value))
        return add_word(message, TAG_FLOAT, &(double){PyFloat_AS_DOUBLE(value)});
    return add_other(message, value, depth);
}

static bool add_sequence(struct message *message, enum tag tag, PyObject *value, int depth)
{
    Py_ssize_t length = PySequence_Fast_GET_SIZE(value);
    bool plain = length < PLAIN_SIZE / 8 && add_header(message, tag, length);
    for (Py_ssize_t i = 0; plain && i < length; i++)
        plain = add_plain(message, PySequence_Fast_GET_ITEM(value, i), depth);
    return plain;
}

/* The name of an attribute is interned when it arrives. */
static bool add_attribute(struct message *message, PyObject *name, int depth)
{
    if (!PyUnicode_CheckExact(name) || !PyUnicode_IS_COMPACT_ASCII(name))
        return add_plain(message, name, depth);
    Py_ssize_t length = PyUnicode_GET_LENGTH(name);
    return add_header(message, TAG_TEXT1, length) &&
           message_add(message, PyUnicode_DATA(name), (size_t)length);
}

typedef bool add_fn(struct message *message, PyObject *value, int depth);

static bool add_dict(struct message *message, PyObject *dict, int depth, add_fn *add_key)
{
    Py_ssize_t position = 0;
    PyObject *key;
    PyObject *value;
    bool plain = add_header(message, TAG_DICT, PyDict_GET_SIZE(dict));
    while (plain && PyDict_Next(dict, &position, &key, &value))
        plain = add_key(message, key, depth) && add_plain(message, value, depth);
    return plain;
}

/* Of a list or a dict. */
static bool add_contents(struct message *message, PyObject *value, int depth, add_fn *add_key)
{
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
    bool plain = is_list ? add_sequence(message, TAG_LIST, value, depth)
                         : add_dict(message, value, depth, add_key);
    Py_DECREF(value);
    return plain;
}

/* Before Python 3.12 an allocation may run finalizers, which could change what is being written. */
static bool take_apart(struct state *state, PyObject *instance, PyObject *parts[PART_COUNT])
{
    bool collects = PY_VERSION_HEX < 0x030C0000 && PyGC_Disable();
    bool is_simple = instance_parts(state, instance, parts);
    if (collects)
        PyGC_Enable();
    return is_simple;
}

static bool add_instance(struct message *message, PyObject *instance, int depth)
{
    PyObject *parts[PART_COUNT] = {0};
    bool plain = take_apart(message->sender->state, instance, parts) &&
                 note_identity(message, instance) &&
                 name_write(message, TAG_INSTANCE, (PyObject *)Py_TYPE(instance));
    for (int i = 0; i < PART_COUNT; i++) {
        /* The instance and `parts` refer to its dict. Whoever else does may be in the message. */
        if (plain && PyDict_CheckExact(parts[i]))
            plain = (Py_REFCNT(parts[i]) <= 2 || note_identity(message, parts[i])) &&
                    add_contents(message, parts[i], depth, add_attribute);
        else if (plain && PyTuple_CheckExact(parts[i]))
            plain = add_sequence(message, TAG_TUPLE, parts[i], depth);
        else
            plain = plain && parts[i] == Py_None && message_add_byte(message, TAG_NONE);
        Py_XDECREF(parts[i]);
    }
    return plain;
}

static bool add_other(struct message *message, PyObject *value, int depth)
{
    if (value == Py_None)
        return message_add_byte(message, TAG_NONE);
    if (PyBool_Check(value))
        return message_add_byte(message, value == Py_True ? TAG_TRUE : TAG_FALSE);
    if (PyUnicode_CheckExact(value))
        return add_text(message, value);
    if (PyBytes_CheckExact(value)) {
        return add_header(message, TAG_BYTES, PyBytes_GET_SIZE(value)) &&
               add_string(message, value, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
    }
    if (depth == PLAIN_DEPTH)
        return false;
    if (PyTuple_CheckExact(value))
        return (PyTuple_GET_SIZE(value) == 0 || note_immutable(message, value)) &&
               add_sequence(message, TAG_TUPLE, value, depth + 1);
    if (PyList_CheckExact(value) || PyDict_CheckExact(value))
        return note_identity(message, value) && add_contents(message, value, depth + 1, add_plain);
    if (message->has_instances)
        return add_instance(message, value, depth + 1);
    message->has_instances =
        message->sender && PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE);
    return false;
}

static void go_back(struct message *message, size_t start)
{
    drop_pieces(message);
    message->size = message->head_size = start;
    message->identity_count = 0;
}

/* The first try stops at the first instance, since the rules for all the rest then differ. */
bool message_add_plain(struct message *message, PyObject *value)
{
    size_t start = message->head_size;
    if (add_plain(message, value, 0))
        return true;
    go_back(message, start);
    if (!message->has_instances || !add_plain(message, value, 0))
        return false;
    message->head[start] |= TAG_HAS_INSTANCES;
    return true;
}

PyObject *is_plain(PyObject *module, PyObject *args)
{
    struct sender sender = {.state = PyModule_GetState(module)};
    PyObject *value;
    if (!PyArg_ParseTuple(args, "OO!", &value, &PyDict_Type, &sender.main_names))
        return NULL;
    struct message message;
    message_init(&message);
    message.sender = &sender;
    bool plain = message_add_plain(&message, value);
    message_free(&message);
    return PyBool_FromLong(plain);
}

static int add_buffers(struct message *message, PyObject *list, enum piece_kind kind)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        Py_buffer view;
        if (PyObject_GetBuffer(PyList_GET_ITEM(list, i), &view, PyBUF_ANY_CONTIGUOUS) < 0)
            return -1;
        if (!add_piece(message, &view, kind))
            return discard(PyErr_NoMemory());
    }
    return 0;
}

static int add_pickle(struct message *message, PyObject *stream, PyObject *buffers)
{
    uint64_t length = 0;
    message_add_byte(message, TAG_PICKLE);
    unsigned char *length_field = message->head + message->head_size;
    message_add(message, &length, sizeof length);
    size_t start = message->size;
    if (add_buffers(message, stream, PIECE_INLINE) < 0)
        return -1;
    length = message->size - start;
    memcpy(length_field, &length, sizeof length);
    message->pickled = true;
    return add_buffers(message, buffers, PIECE_BUFFER);
}

int message_add_value(struct message *message, PyObject *value, PyObject *dumps)
{
    size_t start = message->head_size;
    if (message_add_plain(message, value))
        return 0;
    go_back(message, start);

    PyObject *pair = PyObject_CallOneArg(dumps, value);
    PyObject *stream;
    PyObject *buffers;
    int result = -1;
    if (pair && PyArg_ParseTuple(pair, "O!O!", &PyList_Type, &stream, &PyList_Type, &buffers))
        result = add_pickle(message, stream, buffers);
    Py_XDECREF(pair);
    return result;
}
