/*
 * Pickles in messages.
 *
 * Pickling one small object costs several times its share of a batch, for two reasons: a new
 * pickle.Pickler, and a trip through the import system on both sides for each class. So picklers
 * are kept, with nothing of an earlier pickle in them. And what the direct codec can write as a
 * "leaf" (a function or class by its name, a dtype, a NumPy number, a small array) is pickled as a
 * call of that codec's decoder.
 *
 * The decoder itself must not be looked up by name either. Each pickler's memo is primed with it,
 * and with the marker of sharing.h. The stream starts with opcodes that put the same two in the
 * unpickler's memo, from the front of its out-of-band buffers.
 */
#ifndef COVEY_EXT_CODEC_PICKLER_H
#define COVEY_EXT_CODEC_PICKLER_H

#include "ext/codec/message.h"

/* The function of the program's by which this sender pickles now, or NULL for covey's own way. */
PyObject *programs_dumps(const struct sender *sender);

/* Ends the message with the value's pickle. */
int pickle_write(struct message *message, PyObject *value);

/*
 * The same, by covey's own pickler, for a list and, unless it is NULL, one `last` item. Each item
 * has a marker before it. Says in `*may_cut` whether nobody could tell if they ran in several
 * workers, each with a copy of the whole list. `judge` is may_be_cut() of _immutability.py.
 */
int pickle_write_items(struct message *message, PyObject *items, PyObject *last, PyObject *judge,
                       bool *may_cut);

/* After the tag. */
PyObject *pickle_read(struct reader *reader);

bool add_pickler(PyObject *module);

#endif
