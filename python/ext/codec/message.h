/*
 * Python values as bytes between processes.
 *
 * A tree of exact built-in and NumPy types is written directly (direct.h). Anything else is a
 * pickle (pickler.h), which runs to the end of its message:
 *
 *     TAG_PICKLE, the key of its lease (leases.h), length, stream, one frame for each out-of-band
 * buffer
 *
 * A frame is a length, padding and the buffer's bytes; or else one of the FRAME_ words and a struct
 * snapshot_part, whose snapshot whoever holds the message must keep alive. Only that kind depends
 * on the machine, and a result never has it.
 *
 * This file has the bytes: where they are gathered, and how they are read. value.h has the values.
 */
#ifndef COVEY_EXT_CODEC_MESSAGE_H
#define COVEY_EXT_CODEC_MESSAGE_H

#include "ext/module.h"

/* The first byte of each value in a message. direct_read.c depends on their order. */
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
    TAG_REPEAT, /* the index of an object that has been kept */
    TAG_SCALAR, /* these three are NumPy's */
    TAG_DTYPE,
    TAG_ARRAY,
    TAG_NAME,       /* a function or class; this and the next are only inside a pickle */
    TAG_MEMBER,     /* of an enum: the name of its class, and its own */
    TAG_PER_WORKER, /* only in a call: see per_worker.h */
    TAG_PICKLE,
    TAG_KEEP = 0x80 /* a bit: the object may come again */
};

enum {
    FIRST_HEAD = 1024,
    LONG_COPY = 4096, /* bytes that are copied straight from their object, and not to the head */
    BUFFER_ALIGNMENT = 64,
    LOCATOR_ROOM = 96 /* a snapshot_part and its padding: no job stores such a message inline */
};

#define FRAME_VIEW UINT64_MAX           /* the buffer is a private view of the snapshot */
#define FRAME_SNAPSHOT (UINT64_MAX - 1) /* the buffer is a Snapshot object */
#define FRAME_BYTES (UINT64_MAX - 2)    /* the buffer is a bytes object with the snapshot's data */
#define LENGTH_OF_BYTES (UINT64_C(1) << 62) /* a bit of a length: the buffer is a bytes object */

struct snapshot_part {
    struct covey__snapshot_locator locator;
    uint64_t offset; /* these two are for FRAME_VIEW */
    uint64_t size;
};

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
    size_t offset;                    /* these two say which part of that a PIECE_VIEW is */
    size_t size;
    bool is_bytes;       /* a frame that is to arrive as a bytes object */
    bool needs_own_copy; /* so it gets no snapshot: see large_bytes.h */
};

/* How one side of a pool encodes. */
struct sender {
    struct state *state;
    PyObject *dumps;       /* a Pickler, or any function that gives a value's pickle as bytes */
    PyObject *main_names;  /* the owner's verdicts on names (see names.c); NULL in a worker */
    bool forgoes_leases;   /* its messages leave the machine, or belong to no pool */
    bool has_memory_limit; /* its calls have one */

    /* These are for calls, and may be NULL. */
    PyObject *recipes;  /* the dict of a pool on this machine: see per_worker.h */
    PyObject *retry_on; /* a tuple of exception classes or, for processes, bytes that name them */
};

/* A message that has been encoded and measured, so that it is copied only once. It cannot move. */
struct message {
    const struct sender *sender;
    size_t size;
    unsigned char *head; /* all but the pieces */
    size_t head_size;
    size_t head_room;
    struct piece *pieces;
    size_t piece_count;
    size_t piece_room;
    int64_t pickled_at; /* when its pickling began, or 0 if it has no pickle */
    PyObject *lease;    /* of the descriptors in that pickle, or NULL */

    /* These are for per_worker.h. Both references are borrowed. */
    bool is_call;
    bool names_several;
    PyObject *handle;   /* one that it names, or NULL */
    PyObject *keywords; /* the call's own dict of them, or NULL */
    unsigned char first_head[FIRST_HEAD];
};

static inline void message_init(struct message *message, const struct sender *sender)
{
    message->sender = sender;
    message->size = 0;
    message->head = message->first_head;
    message->head_size = 0;
    message->head_room = FIRST_HEAD;
    message->pieces = NULL;
    message->piece_count = 0;
    message->piece_room = 0;
    message->pickled_at = 0;
    message->lease = NULL;
    message->is_call = message->names_several = false;
    message->handle = message->keywords = NULL;
}

/* Whether it may refer to what lives only as long as the value: a proxy, a file or a handle. */
static inline bool message_needs_original(const struct message *message)
{
    return message->pickled_at != 0 || message->handle;
}

/* The handle that alone needs to be kept, which costs less than to keep the value; or NULL. */
static inline PyObject *message_only_handle(const struct message *message)
{
    return message->pickled_at == 0 && !message->names_several ? message->handle : NULL;
}

bool message_grow(struct message *message, size_t size);

/* Adds `size` bytes for the caller to fill in. Like the next three, it fails without raising. */
static inline unsigned char *message_extend(struct message *message, size_t size)
{
    if (size > message->head_room - message->head_size && !message_grow(message, size))
        return NULL;
    message->head_size += size;
    message->size += size;
    return message->head + message->head_size - size;
}

static inline bool message_add(struct message *message, const void *data, size_t size)
{
    unsigned char *added = message_extend(message, size);
    if (added)
        covey__copy(added, data, size);
    return added != NULL;
}

static inline bool message_add_byte(struct message *message, unsigned value)
{
    unsigned char *added = message_extend(message, 1);
    if (added)
        *added = (unsigned char)value;
    return added != NULL;
}

/* Takes over the view, also when it fails. */
bool message_add_piece(struct message *message, Py_buffer *view, enum piece_kind kind);

/* If it ends in those `size` bytes, all from one write, puts `replacement` in their place. */
bool message_replace_end(struct message *message, const void *end, size_t size,
                         unsigned replacement);

/* Goes back to when it had this size, and no piece. */
void message_rewind(struct message *message, size_t size);

void message_write_pieces(const struct message *message, void *destination);

/* Fills `message->size` bytes. */
static inline void message_write(const struct message *message, void *destination)
{
    if (message->piece_count == 0)
        covey__copy(destination, message->head, message->size);
    else
        message_write_pieces(message, destination);
}

PyObject *message_to_bytes(const struct message *message);

/* Sets the size again, after the kind of a piece has changed. */
void message_measure(struct message *message);

/* Gives references to the snapshots that it names, or NULL if it names none. Needs no GIL. */
int message_list_snapshots(const struct message *message, struct covey__snapshot_list **list);

/* Writes it to a new snapshot. Needs no GIL. */
int message_to_snapshot(const struct message *message, struct covey__snapshot **snapshot);

void message_free_memory(struct message *message);

static inline void message_free(struct message *message)
{
    if (message->pieces || message->head != message->first_head)
        message_free_memory(message);
    Py_XDECREF(message->lease);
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
    bool may_not_import; /* it is to fail instead */
};

/* Raises the exception for a message that no sender could have written. */
PyObject *reader_fail(void);

/* The next `size` bytes, or NULL with an exception set. */
static inline const unsigned char *reader_take(struct reader *reader, size_t size)
{
    if (size > reader->size - reader->position)
        return (const void *)reader_fail();
    reader->position += size;
    return reader->data + reader->position - size;
}

static inline bool reader_word(struct reader *reader, void *word)
{
    const unsigned char *bytes = reader_take(reader, sizeof(uint64_t));
    if (bytes)
        memcpy(word, bytes, sizeof(uint64_t));
    return bytes != NULL;
}

static inline const void *reader_take_aligned(struct reader *reader, size_t alignment, size_t size)
{
    return reader_take(reader, -reader->position & (alignment - 1)) ? reader_take(reader, size)
                                                                    : NULL;
}

/* Writable, private memory with the `size` bytes at `data` of the reader's message. */
PyObject *block_new(const struct reader *reader, const void *data, size_t size);

extern PyType_Spec block_spec;

#endif
