/*
 * Flushing what a task has printed: see output.h.
 *
 * io has no public way to ask whether a stream is empty, and calling flush() regardless fails
 * twice:
 *
 * - A map of tiny items takes over half as long again, since each item ends on its own.
 * - A forked worker hangs if another thread held the stream's lock at the fork, even though no task
 *   prints anything.
 *
 * But io's objects count their pending bytes in their own fields. So a stream whose fields are the
 * same bytes as after its last flush has nothing to write, whatever their layout. Streams of any
 * other class are simply flushed.
 */
#include "ext/worker/output.h"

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

static bool looks_unused(const struct stream *stream, PyObject *text)
{
    return text == stream->text.object && is_unchanged(&stream->text) &&
           is_unchanged(&stream->buffer);
}

static void remember(struct stream *stream, PyObject *text)
{
    forget(stream);
    if (!is_a(text, "_io.TextIOWrapper"))
        return;
    PyObject *buffer = PyObject_GetAttrString(text, "buffer");
    if (!buffer) {
        PyErr_Clear();
        return;
    }
    if (is_a(buffer, "_io.BufferedWriter") || is_a(buffer, "_io.FileIO")) {
        take_copy(&stream->text, text);
        take_copy(&stream->buffer, buffer);
    }
    Py_DECREF(buffer);
}

/*
 * Another thread may print while a flush writes, and leave bytes that look flushed. So the copies
 * hold only if a second flush finds nothing to change.
 */
static void flush(struct stream *stream, PyObject *text)
{
    int result = discard(PyObject_CallMethod(text, "flush", NULL));
    if (result == 0)
        remember(stream, text);
    if (result == 0 && stream->text.object)
        result = discard(PyObject_CallMethod(text, "flush", NULL));
    if (result < 0)
        PyErr_Clear(); /* a stream that is closed, or has no reader, is no fault of the task's */
    if (result < 0 || !looks_unused(stream, text))
        forget(stream);
}

/* A reference to the stream that sys has now, or NULL. */
static PyObject *current(const struct output *output, const struct stream *stream)
{
    PyObject *text = look_up(output->sys, stream->name);
    if (text == Py_None)
        Py_CLEAR(text);
    return text;
}

void output_flush(struct output *output)
{
    for (struct stream *stream = output->streams; stream < output->streams + 2; stream++) {
        PyObject *text = current(output, stream);
        if (text && !looks_unused(stream, text))
            flush(stream, text);
        Py_XDECREF(text);
    }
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
    if (!output->streams[0].name || !output->streams[1].name) {
        output_close(output);
        return false;
    }
    if (covey__fork_depth > 0)
        __fpurge(stdout); /* what it has buffered is the owner's to print */
    /* No flush here: the fork may have copied a stream's lock while another thread held it. */
    for (struct stream *stream = output->streams; stream < output->streams + 2; stream++) {
        PyObject *text = current(output, stream);
        if (text)
            remember(stream, text);
        Py_XDECREF(text);
    }
    return true;
}

void output_close(struct output *output)
{
    Py_CLEAR(output->sys);
    for (int i = 0; i < 2; i++) {
        Py_CLEAR(output->streams[i].name);
        forget(&output->streams[i]);
    }
}
