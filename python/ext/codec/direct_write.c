/* The direct codec's writer: see direct.h. */
#include "ext/codec/direct.h"

#include "ext/codec/large_bytes.h"
#include "ext/codec/numpy.h"
#include "ext/codec/per_worker.h"
#include "ext/codec/pickler.h"

#define FIRST_SLOTS 16
/* An object with so many references is likely to be in many items of a map. */
#define MANY_REFERENCES 4

/* An object that has been written, and has other references by which it may come again. */
struct kept {
    PyObject *object; /* borrowed, since no Python code runs meanwhile; NULL in a free slot */
    uint32_t index;
    bool is_mutable; /* or holds something that is */
};

struct writer {
    struct message *message;
    struct kept *slots; /* a hash table, made at first need */
    size_t slot_count;
    uint32_t kept_count;
    size_t mutables;          /* counts the mutable objects met, repeats too */
    unsigned open_mutables;   /* the program's lists and dicts that hold the present value */
    uint32_t kept_by_earlier; /* of the items that direct_write_items() is given */
    bool writes_items;
    bool shares_mutable;
    bool has_kept_mutable;
    bool lacks_numpy; /* it has given up on a type of NumPy's, and knows none of those yet */
    PyObject *copies; /* without the GIL: a list of the containers' copies, or NULL */
    struct kept first_slots[FIRST_SLOTS];
};

static struct kept *slot_for(const struct writer *writer, const PyObject *object)
{
    /* Neighbours in memory stay near each other in the table, which suits the cache. */
    size_t hash = ((uintptr_t)object >> 4) + ((uintptr_t)object >> 20) * 40503;
    for (size_t step = 1;; hash += step++) {
        struct kept *slot = &writer->slots[hash & (writer->slot_count - 1)];
        if (!slot->object || slot->object == object)
            return slot;
    }
}

static bool grow_table(struct writer *writer)
{
    struct kept *old = writer->slots;
    size_t old_count = writer->slot_count;
    struct kept *slots = old ? PyMem_Calloc(4 * old_count, sizeof *slots)
                             : memset(writer->first_slots, 0, sizeof writer->first_slots);
    if (!slots)
        return false;
    writer->slots = slots;
    writer->slot_count = old ? 4 * old_count : FIRST_SLOTS;
    for (size_t i = 0; old && i < old_count; i++) {
        if (old[i].object)
            *slot_for(writer, old[i].object) = old[i];
    }
    if (old != writer->first_slots)
        PyMem_Free(old);
    return true;
}

static const struct kept *find(const struct writer *writer, const PyObject *object)
{
    const struct kept *slot = writer->slots ? slot_for(writer, object) : NULL;
    return slot && slot->object ? slot : NULL;
}

static bool keep(struct writer *writer, PyObject *object, bool is_mutable)
{
    if (writer->kept_count == UINT32_MAX ||
        (writer->kept_count >= writer->slot_count / 2 && !grow_table(writer)))
        return false;
    *slot_for(writer, object) = (struct kept){object, writer->kept_count++, is_mutable};
    writer->has_kept_mutable |= is_mutable;
    return true;
}

static bool write_repeat(struct writer *writer, const struct kept *kept)
{
    writer->mutables += kept->is_mutable;
    writer->shares_mutable |= kept->is_mutable && kept->index < writer->kept_by_earlier;
    return direct_write_length(writer->message, TAG_REPEAT, kept->index);
}

static bool write_string(struct message *message, PyObject *value, void *data, size_t size)
{
    if (size < LONG_COPY)
        return message_add(message, data, size);
    Py_buffer view = {.obj = Py_NewRef(value), .buf = data, .len = (Py_ssize_t)size};
    return message_add_piece(message, &view, PIECE_INLINE);
}

static bool write_text(struct message *message, PyObject *value, unsigned flag)
{
    if (!PyUnicode_IS_COMPACT(value))
        return false;
    size_t width = (size_t)PyUnicode_KIND(value);
    size_t length = (size_t)PyUnicode_GET_LENGTH(value);
    return direct_write_length(message, (TAG_TEXT1 + (unsigned)width / 2) | flag, length) &&
           message_extend(message, -message->size & (width - 1)) &&
           write_string(message, value, PyUnicode_DATA(value), length * width);
}

static bool write_object(struct writer *writer, PyObject *value, int depth);

static inline bool write_word(struct message *message, enum tag tag, const void *word)
{
    unsigned char *added = message_extend(message, 1 + sizeof(uint64_t));
    if (!added)
        return false;
    added[0] = (unsigned char)tag;
    memcpy(added + 1, word, sizeof(uint64_t));
    return true;
}

/* A number takes less time than a call of write_object() does. */
static inline bool write_value(struct writer *writer, PyObject *value, int depth)
{
    if (PyLong_CheckExact(value)) {
        int overflow;
        int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && write_word(writer->message, TAG_INT, &number);
    }
    if (PyFloat_CheckExact(value))
        return write_word(writer->message, TAG_FLOAT, &(double){PyFloat_AS_DOUBLE(value)});
    return write_object(writer, value, depth);
}

static bool write_sequence(struct writer *writer, unsigned tag, PyObject *sequence, int depth)
{
    Py_ssize_t length = PySequence_Fast_GET_SIZE(sequence);
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    bool written = direct_write_length(writer->message, tag, (size_t)length);
    for (Py_ssize_t i = 0; written && i < length; i++)
        written = write_value(writer, items[i], depth);
    return written;
}

static bool write_dict(struct writer *writer, unsigned tag, PyObject *dict, int depth)
{
    Py_ssize_t position = 0;
    PyObject *key;
    PyObject *value;
    bool written = direct_write_length(writer->message, tag, (size_t)PyDict_GET_SIZE(dict));
    while (written && PyDict_Next(dict, &position, &key, &value))
        written = write_value(writer, key, depth) && write_value(writer, value, depth);
    return written;
}

/* Without the GIL only a copy of a list or dict holds still. It lasts as long as the writer. */
static PyObject *held_still(struct writer *writer, PyObject *container)
{
#ifdef Py_GIL_DISABLED
    PyObject *copy =
        PyDict_CheckExact(container) ? PyDict_Copy(container) : PySequence_Tuple(container);
    if (!writer->copies)
        writer->copies = PyList_New(0);
    bool is_held = copy && writer->copies && PyList_Append(writer->copies, copy) == 0;
    Py_XDECREF(copy);
    PyErr_Clear();
    return is_held ? copy : NULL;
#else
    (void)writer;
    return container;
#endif
}

/* It is kept before its contents are written, which may lead back to it. */
static bool write_container(struct writer *writer, PyObject *value, unsigned flag, int depth)
{
    writer->mutables++;
    PyObject *contents = held_still(writer, value);
    if (!contents || (flag && !keep(writer, value, true)))
        return false;
    bool is_programs = value != writer->message->keywords;
    writer->open_mutables += is_programs;
    bool written = PyList_CheckExact(value)
                       ? write_sequence(writer, TAG_LIST | flag, contents, depth)
                       : write_dict(writer, TAG_DICT | flag, contents, depth);
    writer->open_mutables -= is_programs;
    return written;
}

static bool write_of_numpy(struct writer *writer, PyObject *value, unsigned flag)
{
    writer->lacks_numpy = numpy_is_lacking(writer->message->sender->state, value);
    writer->mutables += numpy_is_array(writer->message->sender->state, value);
    return numpy_write(writer->message, value, flag);
}

/* A pickle can send them as a snapshot. But items that have a pickle cannot be sent one by one. */
static bool are_left_to_pickle(const struct writer *writer, PyObject *bytes)
{
    const struct sender *sender = writer->message->sender;
    return is_large_bytes_of_call(sender, bytes) && !programs_dumps(sender) &&
           (!writer->writes_items || Py_REFCNT(bytes) >= MANY_REFERENCES);
}

static bool write_object(struct writer *writer, PyObject *value, int depth)
{
    struct message *message = writer->message;
    if (value == Py_None)
        return message_add_byte(message, TAG_NONE);
    if (PyBool_Check(value))
        return message_add_byte(message, value == Py_True ? TAG_TRUE : TAG_FALSE);
    unsigned flag = Py_REFCNT(value) > 1 ? TAG_KEEP : 0;
    const struct kept *kept = flag ? find(writer, value) : NULL;
    if (kept)
        return write_repeat(writer, kept);

    if (PyList_CheckExact(value) || PyDict_CheckExact(value))
        return depth < DIRECT_DEPTH && write_container(writer, value, flag, depth + 1);
    flag = depth > 0 ? flag : 0; /* nothing follows the whole value, so it needs no table */
    size_t mutables = writer->mutables;
    bool written;
    if (PyUnicode_CheckExact(value)) {
        written = write_text(message, value, flag);
    } else if (PyBytes_CheckExact(value)) {
        size_t size = (size_t)PyBytes_GET_SIZE(value);
        written = !are_left_to_pickle(writer, value) &&
                  direct_write_length(message, TAG_BYTES | flag, size) &&
                  write_string(message, value, PyBytes_AS_STRING(value), size);
    } else if (PyTuple_CheckExact(value)) {
        /* A tuple that holds itself has been kept on the way through its items. */
        written = depth < DIRECT_DEPTH &&
                  write_sequence(writer, TAG_TUPLE | flag, value, depth + 1) &&
                  (writer->mutables == mutables || !find(writer, value));
    } else if (message->is_call && writer->open_mutables == 0 && per_worker_write(message, value)) {
        return true; /* a worker has one object for the handle, however often that comes */
    } else {
        written = write_of_numpy(writer, value, flag);
    }
    return written && (!flag || keep(writer, value, writer->mutables != mutables));
}

static bool write_items(struct writer *writer, struct direct_items *items)
{
    struct message *message = writer->message;
    size_t length_at = message->head_size + 2;
    if ((size_t)PySequence_Fast_GET_SIZE(items->sequence) < items->first + items->count ||
        !direct_write_length(message, TAG_LIST, LONG_LENGTH))
        return false;
    PyObject **objects = PySequence_Fast_ITEMS(items->sequence) + items->first;
    size_t count = 0;
    while (count < items->count && (message->size < items->enough || writer->has_kept_mutable)) {
        writer->kept_by_earlier = writer->kept_count;
        if (!write_value(writer, objects[count++], 1))
            return false;
    }
    memcpy(message->head + length_at, &(uint64_t){count}, sizeof(uint64_t));
    items->count = count;
    items->shares_mutable = writer->shares_mutable;
    items->are_independent = !writer->has_kept_mutable;
    return true;
}

/* Writes the items if there are any, and otherwise the value. */
static bool write_whole(struct message *message, PyObject *value, struct direct_items *items)
{
    size_t start = message->size;
    struct writer writer; /* its first slots are left unset */
    memset(&writer, 0, offsetof(struct writer, first_slots));
    writer.message = message;
    writer.writes_items = items != NULL;
    bool written = items ? write_items(&writer, items) : write_value(&writer, value, 0);
    if (writer.slots != writer.first_slots && writer.slots)
        PyMem_Free(writer.slots);
    Py_XDECREF(writer.copies);
    if (written)
        return true;
    message_rewind(message, start);
    return writer.lacks_numpy && numpy_try_load(message->sender->state) &&
           write_whole(message, value, items);
}

bool direct_write(struct message *message, PyObject *value)
{
    return write_whole(message, value, NULL);
}

bool direct_write_items(struct message *message, struct direct_items *items)
{
    return write_whole(message, Py_None, items);
}
