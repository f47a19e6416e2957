/* Functions and classes that another process finds by their module and name. */
#ifndef COVEY_EXT_CODEC_NAMES_H
#define COVEY_EXT_CODEC_NAMES_H

#include "ext/codec/message.h"

/* Two lengths of one byte, each followed by that much ASCII. They point into a message. */
struct name_texts {
    const unsigned char *module;
    const unsigned char *attribute;
};

/* Whether the receiver can find the object by its name. It never raises. */
bool name_is_known(const struct sender *sender, PyObject *object);

/* The same, but if so it adds a byte and then the name. It also fails if the head is full. */
bool name_write(struct message *message, unsigned byte, PyObject *object);

/* As name_write(), for a member of an enum that has no way of its own to be pickled. */
bool member_write(struct message *message, PyObject *member);

/* After the tag. */
PyObject *member_read(struct reader *reader);

bool name_take(struct reader *reader, struct name_texts *texts);

/* The interned string for some ASCII, which is likely to come again. */
PyObject *name_intern(struct state *state, const unsigned char *text, size_t length);

/*
 * What the name stands for now, which may take an import. `awaits_import` also waits for one that
 * is under way, as pickle does.
 */
PyObject *name_find(struct state *state, struct name_texts texts, bool awaits_import);

#endif
