/* Large bytes in a call: see large_bytes.h. pickletools documents the opcodes. */
#include "ext/codec/large_bytes.h"

#include <endian.h>

enum opcode {
    BINBYTES = 'B',
    FRAME = 0x95,
    NEXT_BUFFER = 0x97
};

enum {
    LONGEST_HEADER = 1 + sizeof(uint64_t) /* an opcode and a length */
};

/* Pickle's other long writes are one frame each, which the header of a long string may follow. */
static bool is_frame(const unsigned char *data, size_t size)
{
    uint64_t length;
    memcpy(&length, data + 1, sizeof length);
    return data[0] == FRAME && size - LONGEST_HEADER - le64toh(length) <= LONGEST_HEADER;
}

bool large_bytes_leave_stream(struct message *message, PyObject *part)
{
    if (!is_large_bytes_of_call(message->sender, part))
        return false;
    size_t size = (size_t)PyBytes_GET_SIZE(part);
    if (size > UINT32_MAX || is_frame((const void *)PyBytes_AS_STRING(part), size))
        return false;
    unsigned char header[1 + sizeof(uint32_t)] = {BINBYTES};
    memcpy(header + 1, &(uint32_t){htole32((uint32_t)size)}, sizeof(uint32_t));
    return message_replace_end(message, header, sizeof header, NEXT_BUFFER);
}

PyObject *large_bytes_of(PyObject *snapshot)
{
    PyObject *module = PyImport_ImportModule("covey._serialize._large_bytes");
    PyObject *bytes = module ? PyObject_CallMethod(module, "receive", "O", snapshot) : NULL;
    Py_XDECREF(module);
    return bytes;
}
