/* Any value in a message: directly if it can be, and otherwise as a pickle. */
#ifndef COVEY_EXT_CODEC_VALUE_H
#define COVEY_EXT_CODEC_VALUE_H

#include "ext/codec/direct.h"
#include "ext/codec/pickler.h"

/* Ends the message with a value. */
static inline int message_add_value(struct message *message, PyObject *value)
{
    return direct_write(message, value) ? 0 : pickle_write(message, value);
}

static inline bool is_pickle(const unsigned char *data, size_t size)
{
    return size > 0 && data[0] == TAG_PICKLE;
}

static inline PyObject *reader_value(struct reader *reader)
{
    if (!is_pickle(reader->data + reader->position, reader->size - reader->position))
        return direct_read(reader);
    reader->position++;
    return pickle_read(reader);
}

#endif
