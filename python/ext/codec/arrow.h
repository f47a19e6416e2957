/*
 * Columns in Arrow's memory format, to and from values that pickle. No buffer is copied: each is a
 * PickleBuffer, and so goes out of band if it is large. The library that has the column gives and
 * takes it through Arrow's C data interface.
 *
 *     a schema is (format, name, flags, children)
 *     an array is (length, offset, null count, buffers, children); a missing buffer is None
 */
#ifndef COVEY_EXT_CODEC_ARROW_H
#define COVEY_EXT_CODEC_ARROW_H

#include "ext/module.h"

/* The layouts are those of the interface's ArrowSchema, ArrowArray and ArrowArrayStream. */
struct arrow_schema {
    const char *format;
    const char *name;
    const char *metadata;
    int64_t flags;
    int64_t child_count;
    struct arrow_schema **children;
    struct arrow_schema *dictionary;
    void (*release)(struct arrow_schema *schema); /* NULL once it is released or moved */
    void *context;
};

struct arrow_array {
    int64_t length;
    int64_t null_count;
    int64_t offset;
    int64_t buffer_count;
    int64_t child_count;
    const void **buffers;
    struct arrow_array **children;
    struct arrow_array *dictionary;
    void (*release)(struct arrow_array *array);
    void *context;
};

struct arrow_stream {
    int (*get_schema)(struct arrow_stream *stream, struct arrow_schema *schema);
    int (*get_next)(struct arrow_stream *stream, struct arrow_array *array);
    const char *(*get_last_error)(struct arrow_stream *stream);
    void (*release)(struct arrow_stream *stream);
    void *context;
};

/* These make a capsule with a zeroed struct, and release that with it. */
PyObject *arrow_schema_capsule(struct arrow_schema **schema);
PyObject *arrow_array_capsule(struct arrow_array **array);

/* arrow_import(schema, array) gives the two capsules of __arrow_c_array__(). */
PyObject *arrow_import(PyObject *module, PyObject *args);

/*
 * Adds that, and arrow_export(stream), which gives (schema, arrays, the bytes of all buffers) for a
 * capsule with a stream, and raises NotImplementedError for a format that it does not know.
 */
bool add_arrow(PyObject *module);

#endif
