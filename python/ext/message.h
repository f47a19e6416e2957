/*
 * Python values as bytes between the processes of one pool.
 *
 * A small tree of exact built-in types and simple instances (instances.h) is "plain", and is
 * written directly: a tag for each node and then its contents. Anything else is a pickle, which
 * runs to the end of its message:
 *
 *     TAG_PICKLE, length, stream, one frame for each out-of-band buffer
 *
 * A frame is a length, padding and the buffer's bytes; or else FRAME_VIEW or FRAME_SNAPSHOT and the
 * locator of a snapshot, which whoever holds the message must keep alive. Only those two kinds
 * depend on the machine, and a result has neither.
 */
#ifndef COVEY_EXT_MESSAGE_H
#define COVEY_EXT_MESSAGE_H

#include "module.h"

#include "os/copy.h"
#include "os/snapshot.h"

enum tag {
    TAG_NONE,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INT,
    TAG_FLOAT,
    TAG_BYTES,
    TAG_TEXT1, /* by the bytes for each character */
    TAG_TEXT2,
    TAG_TEXT4,
    TAG_TUPLE,
    TAG_LIST,
    TAG_DICT,
    TAG_INSTANCE, /* the name of its class, and its parts */
    TAG_PICKLE,
    TAG_HAS_INSTANCES = 0x80 /* a bit in the first tag of a value */
};

enum {
    PLAIN_SIZE = 4096, /* of a plain value, apart from its long strings */
    PLAIN_DEPTH = 16,
    PLAIN_IDENTITIES = 64,
    LONG_LENGTH = 255, /* a length byte that says that eight more follow */
    BUFFER_ALIGNMENT = 64,
    LOCATOR_ROOM = 96 /* a locator and its padding: no job stores such a message inline */
};

#define FRAME_VIEW UINT64_MAX           /* the buffer is a private view of the snapshot */
#define FRAME_SNAPSHOT (UINT64_MAX - 1) /* the buffer is a Snapshot object */

/* Bytes that stay in their object until the message is written. */
struct piece {
    Py_buffer view;
    size_t position; /* in the message's `head` */
    enum piece_kind {
        PIECE_INLINE,
        PIECE_BUFFER, /* this and the next two are frames */
        PIECE_VIEW,
        PIECE_SNAPSHOT /* `view` is the locator */
    } kind;
    struct covey__snapshot *snapshot; /* a reference to the one that it names, or NULL */
};

/* How one side of a pool encodes. */
struct sender {
    struct state *state;
    PyObject *dumps;
    /*
     * The owner's dict of what workers are known to have in `__main__`; True marks a module that
     * they half have. NULL in a worker.
     */
    PyObject *main_names;
};

/* A message that has been encoded and measured, so that it is copied only once. */
struct message {
    const struct sender *sender; /* while this is NULL, no instance is plain */
    size_t size;
    size_t head_size;
    bool pickled;
    bool has_instances;
    struct piece *pieces;
    size_t piece_count;
    size_t piece_room;
    size_t identity_count;
    PyObject *identities[PLAIN_IDENTITIES]; /* objects that must not be written twice */
    unsigned char head[PLAIN_SIZE];
};

static inline void message_init(struct message *message)
{
    message->sender = NULL;
    message->size = 0;
    message->head_size = 0;
    message->pickled = false;
    message->has_instances = false;
    message->pieces = NULL;
    message->piece_count = 0;
    message->piece_room = 0;
    message->identity_count = 0;
}

/* Returns false, and adds nothing, if the head is full. */
static inline bool message_add(struct message *message, const void *data, size_t size)
{
    if (size > PLAIN_SIZE - message->head_size)
        return false;
    covey__copy(message->head + message->head_size, data, size);
    message->head_size += size;
    message->size += size;
    return true;
}

static inline bool message_add_byte(struct message *message, unsigned value)
{
    unsigned char byte = (unsigned char)value;
    return message_add(message, &byte, 1);
}

/*
 * Ends the message with a value. `dumps` pickles one that is not plain, and gives two lists: the
 * parts of the stream, and the out-of-band buffers.
 */
int message_add_value(struct message *message, PyObject *value, PyObject *dumps);

/* The same for a plain value. For any other it returns false, and the message can only be freed. */
bool message_add_plain(struct message *message, PyObject *value);

PyObject *is_plain(PyObject *module, PyObject *args);

void message_write_pieces(const struct message *message, void *destination);

/* Fills `message->size` bytes. */
static inline void message_write(const struct message *message, void *destination)
{
    if (message->piece_count == 0)
        covey__copy(destination, message->head, message->size);
    else
        message_write_pieces(message, destination);
}

/* Sets the size again, after the kind of a piece has changed. */
void message_measure(struct message *message);

/* Gives references to the snapshots that it names, or NULL if it names none. Needs no GIL. */
int message_list_snapshots(const struct message *message, struct covey__snapshot_list **list);

/* Writes it to a new snapshot. Needs no GIL. */
int message_to_snapshot(const struct message *message, struct covey__snapshot **snapshot);

void message_free(struct message *message);

/* Whether reading a value from these bytes runs no Python code. */
static inline bool is_built_in_message(const unsigned char *data, size_t size)
{
    return size > 0 && data[0] < TAG_INSTANCE;
}

/* A message being read. Its sender may have gone wrong, so every length is checked. */
struct reader {
    struct state *state;
    const unsigned char *data;
    size_t size;
    size_t position;
    covey_future *owner; /* if the message is its private payload, which arrays may alias */
    PyObject *view;      /* or if it is in this private view, which they may too */
    PyObject *received;  /* NULL, or a list that gets the views and snapshots that are read */
};

/* The next `size` bytes, or NULL with an exception set. */
const unsigned char *reader_take(struct reader *reader, size_t size);

PyObject *reader_value(struct reader *reader);

/* Writable, private memory with the `size` bytes at `data` of the reader's message. */
PyObject *block_new(const struct reader *reader, const void *data, size_t size);

extern PyType_Spec block_spec;

#endif
