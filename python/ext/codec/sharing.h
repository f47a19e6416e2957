/*
 * Finding out, from the opcodes of a chunk's pickle, which objects its items have in common.
 *
 * Pickle writes an object once, and for each further reference a GET of its number in the memo. A
 * chunk has a marker before each item. So a GET of a number from before the last marker is an
 * object that two items share. Reading opcodes costs a few percent of writing them, while a hook
 * for each object would cost a third.
 */
#ifndef COVEY_EXT_CODEC_SHARING_H
#define COVEY_EXT_CODEC_SHARING_H

#include "ext/module.h"

/* The numbers in every memo, before anything is pickled: see pickler.h. */
enum {
    MEMO_DECODER,
    MEMO_MARKER,
    MEMO_PRIMED
};

/* It starts zeroed. */
struct sharing {
    unsigned char *kinds; /* of the memo's objects, from MEMO_PRIMED on */
    size_t count;
    size_t room;
    size_t earlier;    /* how many of them belong to earlier items */
    size_t to_skip;    /* of an argument that goes on in the next part */
    bool is_immutable; /* the object that the last opcode made */
    enum {
        NO_LEAF,
        LEAF_BEGUN, /* by a GET of the decoder */
        IMMUTABLE_LEAF
    } leaf;
    bool has_suspects;
    bool has_given_up;
};

/* Takes the next part of the stream. A part ends between opcodes, or inside a long argument. */
void sharing_scan(struct sharing *sharing, const unsigned char *bytes, size_t size);

/* A set of the memo's numbers for the shared objects that are not known to be immutable. */
PyObject *sharing_suspects(const struct sharing *sharing);

void sharing_free(struct sharing *sharing);

#endif
