/*
 * Flushing what a task has printed: see output.h.
 *
 * Calling flush() on two empty streams takes longer than all the rest of a tiny task, and io has no
 * way to ask whether one is empty. But its objects count their pending bytes in their own fields.
 * So a stream whose fields are as they were after a flush has nothing to write, whatever their
 * layout. Streams of any other class are simply flushed.
 */
#include "output.h"

#include <stdio_ext.h>

static size_t size_of_fields(PyObject *object)
{
    return (size_t)Py_TYPE(object)->tp_basicsize - sizeof(PyObject);
}

static bool is_a(PyObject *object, const char *type_name)
{
    return strcmp(Py_TYPE(object)->tp_name, type_name) == 0 &&
           size_of_fields(object) <= sizeof(struct object_copy){0}.fields;
}

static void take_copy(struct object_copy *copy, PyObject *object)
{
    memcpy(copy->fields, object + 1, size_of_fields(object));
    copy->object = Py_NewRef(object);
}

static bool is_unchanged(const struct object_copy *copy)
{
    return memcmp(copy->fields, copy->object + 1, size_of_fields(copy->object)) == 0;
}

static void forget(struct stream *stream)
{
    Py_CLEAR(stream->text.object);
    Py_CLEAR(stream->buffer.object);
}

/*
 * Another thread may print while a flush writes, and leave bytes that look flushed. So the copies
 * are taken before a flush, and hold only if that found nothing to change.
 */
static int flush(struct stream *stream, PyObject *text)
{
    forget(stream);
    if (discard(PyObject_CallMethod(text, "flush", NULL)) < 0)
        return -1;
    if (!is_a(text, "_io.TextIOWrapper"))
        return 0;
    PyObject *buffer = PyObject_GetAttrString(text, "buffer");
    if (!buffer)
        return -1;
    int result = 0;
    if (is_a(buffer, "_io.BufferedWriter") || is_a(buffer, "_io.FileIO")) {
        take_copy(&stream->text, text);
        take_copy(&stream->buffer, buffer);
        result = discard(PyObject_CallMethod(text, "flush", NULL));
        if (result < 0 || !is_unchanged(&stream->text) || !is_unchanged(&stream->buffer))
            forget(stream);
    }
    Py_DECREF(buffer);
    return result;
}

/* A stream that is closed, or whose reader has gone, is no fault of the task's. */
static void flush_if_used(struct stream *stream, PyObject *sys)
{
    PyObject *text;
    if (PyDict_GetItemRef(sys, stream->name, &text) <= 0) {
        PyErr_Clear();
        return;
    }
    bool is_empty =
        text == Py_None || (text == stream->text.object && is_unchanged(&stream->text) &&
                            is_unchanged(&stream->buffer));
    if (!is_empty && flush(stream, text) < 0)
        PyErr_Clear();
    Py_DECREF(text);
}

void output_flush(struct output *output)
{
    flush_if_used(&output->streams[0], output->sys);
    flush_if_used(&output->streams[1], output->sys);
    if (__fpending(stdout) > 0)
        fflush(stdout);
}

bool output_open(struct output *output)
{
    PyObject *sys = PyImport_ImportModule("sys");
    if (!sys)
        return false;
    *output = (struct output){.sys = Py_NewRef(PyModule_GetDict(sys)),
                              .streams = {{.name = PyUnicode_InternFromString("stdout")},
                                          {.name = PyUnicode_InternFromString("stderr")}}};
    Py_DECREF(sys);
    if (output->streams[0].name && output->streams[1].name)
        return true;
    output_close(output);
    return false;
}

void output_close(struct output *output)
{
    Py_CLEAR(output->sys);
    for (int i = 0; i < 2; i++) {
        Py_CLEAR(output->streams[i].name);
        forget(&output->streams[i]);
    }
}
