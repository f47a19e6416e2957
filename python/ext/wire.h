/*
 * Python values as bytes between the processes of one pool.
 *
 * A small tree of exact built-in types is "plain", and is written directly: a tag for each node and
 * then its contents. Anything else is a pickle, which runs to the end of its message:
 *
 *     TAG_PICKLE, length, stream, one frame for each out-of-band buffer
 *
 * A frame is a length, padding and the buffer's bytes; or else FRAME_VIEW or FRAME_SNAPSHOT and the
 * locator of a snapshot, which whoever holds the message must keep alive. Only those two kinds
 * depend on the machine, and a result has neither.
 */
#ifndef COVEY_EXT_WIRE_H
#define COVEY_EXT_WIRE_H

#include "module.h"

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
    TAG_PICKLE
};

enum {
    PLAIN_SIZE = 4096, /* of a plain value, apart from its long strings */
    PLAIN_DEPTH = 16,
    PLAIN_IDENTITIES = 32,
    LONG_LENGTH = 255, /* a length byte that says that eight more follow */
    BUFFER_ALIGNMENT = 64,
    LOCATOR_ROOM = 96 /* a locator and its padding: no job stores such a message inline */
};

#define FRAME_VIEW UINT64_MAX           /* the buffer is a private view of the snapshot */
#define FRAME_SNAPSHOT (UINT64_MAX - 1) /* the buffer is a Snapshot object */

/* Bytes that stay in their object until the parcel is written. */
struct piece {
    Py_buffer view;
    size_t position; /* in the parcel's `head` */
    enum piece_kind {
        PIECE_INLINE,
        PIECE_BUFFER, /* this and the next two are frames */
        PIECE_VIEW,
        PIECE_SNAPSHOT /* `view` is the locator */
    } kind;
    struct covey__snapshot *snapshot; /* a reference to the one that it names, or NULL */
};

/* A message that has been encoded and measured, so that it is copied only once. */
struct parcel {
    size_t size;
    size_t head_size;
    bool pickled;
    struct piece *pieces;
    size_t piece_count;
    size_t piece_room;
    size_t identity_count;
    PyObject *identities[PLAIN_IDENTITIES]; /* objects that must not be written twice */
    unsigned char head[PLAIN_SIZE];
};

static inline void parcel_init(struct parcel *parcel)
{
    parcel->size = 0;
    parcel->head_size = 0;
    parcel->pickled = false;
    parcel->pieces = NULL;
    parcel->piece_count = 0;
    parcel->piece_room = 0;
    parcel->identity_count = 0;
}

/* Returns false, and adds nothing, if the head is full. */
static inline bool parcel_add(struct parcel *parcel, const void *data, size_t size)
{
    if (size > PLAIN_SIZE - parcel->head_size)
        return false;
    memcpy(parcel->head + parcel->head_size, data, size);
    parcel->head_size += size;
    parcel->size += size;
    return true;
}

static inline bool parcel_add_byte(struct parcel *parcel, unsigned value)
{
    unsigned char byte = (unsigned char)value;
    return parcel_add(parcel, &byte, 1);
}

/*
 * Ends the message with a value. `dumps` pickles one that is not plain, and gives two lists: the
 * parts of the stream, and the out-of-band buffers.
 */
int parcel_add_value(struct parcel *parcel, PyObject *value, PyObject *dumps);

/* The same for a plain value. For any other it returns false, and the parcel is spoilt. */
bool parcel_add_plain(struct parcel *parcel, PyObject *value);

PyObject *is_plain(PyObject *module, PyObject *value);

/* Fills `parcel->size` bytes. */
void parcel_write(const struct parcel *parcel, void *destination);

/* Sets the size again, after the kind of a piece has changed. */
void parcel_measure(struct parcel *parcel);

/* Gives references to the snapshots that it names, or NULL if it names none. Needs no GIL. */
int parcel_list_snapshots(const struct parcel *parcel, struct covey__snapshot_list **list);

/* Writes it to a new snapshot. Needs no GIL. */
int parcel_to_snapshot(const struct parcel *parcel, struct covey__snapshot **snapshot);

void parcel_free(struct parcel *parcel);

/* Whether reading a value from these bytes needs no pickle. */
static inline bool is_plain_message(const unsigned char *data, size_t size)
{
    return size > 0 && data[0] != TAG_PICKLE;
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
