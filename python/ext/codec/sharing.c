/* Which objects the items of a pickle share: see sharing.h. pickletools documents the opcodes. */
#include "ext/codec/sharing.h"

#include "ext/codec/message.h"

enum kind {
    UNKNOWN,
    IMMUTABLE,
    SUSPECT
};

enum opcode {
    BINGET = 'h',
    LONG_BINGET = 'j',
    MEMOIZE = 0x94,
    REDUCE = 'R',
    FRAME = 0x95
};

/* What follows an opcode. One that protocol 5 does not write has a form of 0. */
enum {
    FIXED = 0x10,   /* an argument of as many bytes as the low bits say */
    COUNTED = 0x20, /* a length of so many bytes, and then that many */
    CONSTANT = 0x40 /* it makes a string, bytes, or a function or class by name */
};

/* clang-format off */
static const unsigned char forms[256] = {
    ['('] = FIXED, [')'] = FIXED, ['.'] = FIXED, ['0'] = FIXED, ['1'] = FIXED, ['N'] = FIXED,
    [']'] = FIXED, ['a'] = FIXED, ['b'] = FIXED, ['e'] = FIXED, ['s'] = FIXED, ['t'] = FIXED,
    ['u'] = FIXED, ['}'] = FIXED, [0x81] = FIXED, [0x85] = FIXED, [0x86] = FIXED, [0x87] = FIXED,
    [0x88] = FIXED, [0x89] = FIXED, [0x8f] = FIXED, [0x90] = FIXED, [0x91] = FIXED, [0x92] = FIXED,
    [0x97] = FIXED, [0x98] = FIXED, [REDUCE] = FIXED, [MEMOIZE] = FIXED,
    ['K'] = FIXED | 1, ['M'] = FIXED | 2, ['J'] = FIXED | 4, ['G'] = FIXED | 8, [0x80] = FIXED | 1,
    [0x82] = FIXED | 1, [0x83] = FIXED | 2, [0x84] = FIXED | 4, [FRAME] = FIXED | 8,
    [BINGET] = FIXED | 1, [LONG_BINGET] = FIXED | 4, [0x93] = FIXED | CONSTANT,
    [0x8a] = COUNTED | 1, [0x8b] = COUNTED | 4, [0x96] = COUNTED | 8,
    [0x8c] = COUNTED | CONSTANT | 1, ['X'] = COUNTED | CONSTANT | 4, [0x8d] = COUNTED | CONSTANT | 8,
    ['C'] = COUNTED | CONSTANT | 1, ['B'] = COUNTED | CONSTANT | 4, [0x8e] = COUNTED | CONSTANT | 8,
};
/* clang-format on */

static size_t little_endian(const unsigned char *bytes, size_t size)
{
    size_t number = 0;
    while (size > 0)
        number = number << 8 | bytes[--size];
    return number;
}

static void note_memoized(struct sharing *sharing)
{
    if (sharing->count == sharing->room) {
        size_t room = 2 * sharing->room + 1024;
        unsigned char *kinds = PyMem_Realloc(sharing->kinds, room);
        if (!kinds) {
            sharing->has_given_up = true;
            return;
        }
        sharing->kinds = kinds;
        sharing->room = room;
    }
    sharing->kinds[sharing->count++] = sharing->is_immutable ? IMMUTABLE : UNKNOWN;
}

static void note_reference(struct sharing *sharing, size_t number)
{
    if (number == MEMO_DECODER) {
        sharing->leaf = LEAF_BEGUN;
    } else if (number == MEMO_MARKER) {
        sharing->earlier = sharing->count;
    } else if (number - MEMO_PRIMED < sharing->earlier &&
               sharing->kinds[number - MEMO_PRIMED] == UNKNOWN) {
        sharing->kinds[number - MEMO_PRIMED] = SUSPECT;
        sharing->has_suspects = true;
    }
}

void sharing_scan(struct sharing *sharing, const unsigned char *bytes, size_t size)
{
    size_t at = sharing->to_skip;
    while (at < size && !sharing->has_given_up) {
        unsigned opcode = bytes[at++];
        unsigned form = forms[opcode];
        size_t width = form & 0xf;
        if (form == 0 || width > size - at) {
            sharing->has_given_up = true;
            return;
        }
        const unsigned char *argument = bytes + at;
        at += width;
        if (opcode == MEMOIZE)
            note_memoized(sharing);
        else if (opcode == BINGET || opcode == LONG_BINGET)
            note_reference(sharing, little_endian(argument, width));
        if (opcode != FRAME)
            sharing->is_immutable =
                form & CONSTANT || (opcode == REDUCE && sharing->leaf == IMMUTABLE_LEAF);
        if (opcode == REDUCE)
            sharing->leaf = NO_LEAF;
        if (form & COUNTED) {
            if (sharing->leaf == LEAF_BEGUN && at < size)
                sharing->leaf = bytes[at] == TAG_ARRAY ? NO_LEAF : IMMUTABLE_LEAF;
            at += little_endian(argument, width);
        }
    }
    sharing->to_skip = at - size;
}

PyObject *sharing_suspects(const struct sharing *sharing)
{
    PyObject *suspects = PySet_New(NULL);
    for (size_t i = 0; suspects && i < sharing->count; i++) {
        if (sharing->kinds[i] != SUSPECT)
            continue;
        PyObject *number = PyLong_FromSize_t(i + MEMO_PRIMED);
        if (!number || PySet_Add(suspects, number) < 0)
            Py_CLEAR(suspects);
        Py_XDECREF(number);
    }
    return suspects;
}

void sharing_free(struct sharing *sharing)
{
    PyMem_Free(sharing->kinds);
}
