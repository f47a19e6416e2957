/*
 * The direct codec: trees of None, bools, ints of 64 bits, floats, strings, bytes, tuples, lists
 * and dicts, and of NumPy's numbers and its small arrays of numbers. Only exact types count.
 *
 * A value is a tag and then its contents. An object that is in the tree twice arrives as one, as
 * from pickle. The writer never raises: it gives up, and pickle decides.
 */
#ifndef COVEY_EXT_CODEC_DIRECT_H
#define COVEY_EXT_CODEC_DIRECT_H

#include "ext/codec/message.h"

enum {
    DIRECT_DEPTH = 64,
    LONG_LENGTH = 255 /* a length byte that says that eight more follow */
};

/* If these give up, they leave the message as it was. */
bool direct_write(struct message *message, PyObject *value);

/* Items of a list or tuple, to be written as a list. */
struct direct_items {
    PyObject *sequence;
    size_t first;
    size_t count;
    size_t enough; /* bytes after which `count` is cut short, if the items are independent so far */

    /* These are set. */
    bool shares_mutable;  /* two of them have a list, dict or array in common */
    bool are_independent; /* nothing outside them refers to a mutable part of theirs */
};

bool direct_write_items(struct message *message, struct direct_items *items);

PyObject *direct_read(struct reader *reader);

static inline bool direct_write_length(struct message *message, unsigned tag, size_t length)
{
    unsigned char *added = message_extend(message, length < LONG_LENGTH ? 2 : 10);
    if (!added)
        return false;
    added[0] = (unsigned char)tag;
    added[1] = length < LONG_LENGTH ? (unsigned char)length : LONG_LENGTH;
    if (length >= LONG_LENGTH)
        memcpy(added + 2, &(uint64_t){length}, sizeof(uint64_t));
    return true;
}

#endif
