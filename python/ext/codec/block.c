/* The memory behind an array that has arrived out of band. */
#include "ext/codec/message.h"

struct block {
    PyObject ob_base;
    void *data;
    size_t size;
    covey_future *owner; /* if both are NULL, `data` is a buffer of the block's own */
    PyObject *view;
};

PyObject *block_new(const struct reader *reader, const void *data, size_t size)
{
    struct block *block = PyObject_New(struct block, reader->state->block_type);
    if (!block)
        return NULL;
    block->size = size;
    block->view = Py_XNewRef(reader->view);

    /* A small array is copied, or keeping it would keep a large message alive. */
    block->owner = size >= reader->size / 4 ? covey_future_ref(reader->owner) : NULL;
    bool is_alias = block->owner || block->view;
    block->data = is_alias ? (void *)data : covey__buffer_new(NULL, size);
    if (!block->data) {
        Py_DECREF(block);
        return PyErr_NoMemory();
    }
    if (!is_alias)
        memcpy(block->data, data, size);
    return (PyObject *)block;
}

static void dealloc(struct block *block)
{
    PyTypeObject *type = Py_TYPE(block);
    if (block->owner)
        covey_future_free(block->owner);
    else if (block->view)
        Py_DECREF(block->view);
    else
        covey__buffer_free(block->data);
    type->tp_free(block);
    Py_DECREF(type);
}

static int get_buffer(struct block *block, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)block, block->data, (Py_ssize_t)block->size, 0,
                             flags);
}

static PyType_Slot slots[] = {
    SLOT(Py_tp_dealloc, dealloc),
    SLOT(Py_bf_getbuffer, get_buffer),
    {0},
};

PyType_Spec block_spec = {
    .name = "covey._covey.Block",
    .basicsize = sizeof(struct block),
    .flags = HEAP_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
