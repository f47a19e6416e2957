/* From a library's Arrow structs to values that pickle: see arrow.h. */
#include "ext/codec/arrow.h"

#include "ext/codec/message.h"

enum {
    VIEW_BITS = 128 /* of a string's entry, whose longer texts are in further buffers */
};

/* The bits that each item has in an array's second buffer, by the start of its format. */
static const struct layout {
    const char *format;
    size_t bits;
} layouts[] = {
    {"b", 1},          {"c", 8},    {"C", 8},   {"s", 16},  {"S", 16},   {"e", 16},
    {"i", 32},         {"I", 32},   {"f", 32},  {"l", 64},  {"L", 64},   {"g", 64},
    {"tdD", 32},       {"ttn", 64}, {"ts", 64}, {"tD", 64}, {"d:", 128}, {"vu", VIEW_BITS},
    {"vz", VIEW_BITS}, {"+L", 64},  {"+w:", 0}, {"+s", 0},
};

static const struct layout *layout_of(const struct arrow_schema *schema)
{
    const char *format = schema->format;
    /* A decimal with a third number in its format has another width. */
    bool is_plain =
        !schema->dictionary && (format[0] != 'd' || strchr(format, ',') == strrchr(format, ','));
    for (size_t i = 0; is_plain && i < Py_ARRAY_LENGTH(layouts); i++) {
        if (strncmp(format, layouts[i].format, strlen(layouts[i].format)) == 0)
            return &layouts[i];
    }
    PyErr_Format(PyExc_NotImplementedError, "Arrow's format '%s' is not known", format);
    return NULL;
}

/* Takes the reference to the item. If that is NULL, it clears the tuple. */
static void fill(PyObject **tuple, int64_t index, PyObject *item)
{
    if (item)
        PyTuple_SET_ITEM(*tuple, (Py_ssize_t)index, item);
    else
        Py_CLEAR(*tuple);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the column's type
static PyObject *export_schema(const struct arrow_schema *schema)
{
    PyObject *children = layout_of(schema) ? PyTuple_New((Py_ssize_t)schema->child_count) : NULL;
    for (int64_t i = 0; children && i < schema->child_count; i++)
        fill(&children, i, export_schema(schema->children[i]));
    return Py_BuildValue("yyLN", schema->format, schema->name ? schema->name : "",
                         (long long)schema->flags, children);
}

struct exporter {
    struct reader memory; /* its `view` is the capsule of the array, which each buffer keeps */
    size_t bytes;
};

/* The array's first `skipped` items, a multiple of 8, are left out. */
static PyObject *export_buffer(struct exporter *exporter, const struct layout *layout,
                               const struct arrow_array *array, int64_t index, size_t skipped)
{
    const char *data = array->buffers[index];
    if (!data)
        Py_RETURN_NONE;
    size_t size;
    if (index < 2) {
        size_t bits = index == 0 ? 1 : layout->bits;
        bool has_offsets = index == 1 && layout->format[0] == '+';
        size_t items = (size_t)(array->offset + array->length) - skipped + has_offsets;
        data += skipped / 8 * bits;
        size = (items * bits + 7) / 8;
    } else { /* the last buffer of strings has the sizes of those from the third on */
        int64_t last = array->buffer_count - 1;
        const int64_t *sizes = array->buffers[last];
        size = index == last ? (size_t)(last - 2) * sizeof *sizes : (size_t)sizes[index - 2];
    }
    exporter->bytes += size;
    PyObject *block = block_new(&exporter->memory, data, size);
    PyObject *buffer = block ? PyPickleBuffer_FromObject(block) : NULL;
    Py_XDECREF(block);
    return buffer;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the column's type
static PyObject *export_array(struct exporter *exporter, const struct arrow_schema *schema,
                              const struct arrow_array *array)
{
    const struct layout *layout = layout_of(schema);
    /* Where there is no second buffer, the offset counts in the children too. */
    size_t skipped = layout->bits > 0 ? (size_t)array->offset / 8 * 8 : 0;
    PyObject *buffers = PyTuple_New((Py_ssize_t)array->buffer_count);
    for (int64_t i = 0; buffers && i < array->buffer_count; i++)
        fill(&buffers, i, export_buffer(exporter, layout, array, i, skipped));
    PyObject *children = buffers ? PyTuple_New((Py_ssize_t)array->child_count) : NULL;
    for (int64_t i = 0; children && i < array->child_count; i++)
        fill(&children, i, export_array(exporter, schema->children[i], array->children[i]));
    return Py_BuildValue("LLLNN", (long long)array->length,
                         (long long)array->offset - (long long)skipped,
                         (long long)array->null_count, buffers, children);
}

static PyObject *raise_stream_error(struct arrow_stream *stream)
{
    const char *why = stream->get_last_error(stream);
    return PyErr_Format(PyExc_RuntimeError, "cannot read a column: %s", why ? why : "no reason");
}

/* Gives None at the stream's end. */
static PyObject *export_next(struct exporter *exporter, struct arrow_stream *stream,
                             const struct arrow_schema *schema)
{
    struct arrow_array *array;
    PyObject *capsule = exporter->memory.view = arrow_array_capsule(&array);
    if (!capsule)
        return NULL;
    PyObject *exported = stream->get_next(stream, array) != 0 ? raise_stream_error(stream)
                         : array->release ? export_array(exporter, schema, array)
                                          : Py_NewRef(Py_None);
    Py_DECREF(capsule);
    return exported;
}

static PyObject *export_arrays(struct exporter *exporter, struct arrow_stream *stream,
                               const struct arrow_schema *schema)
{
    PyObject *arrays = PyList_New(0);
    for (bool is_over = false; arrays && !is_over;) {
        PyObject *next = export_next(exporter, stream, schema);
        is_over = next == Py_None;
        if (!next || (!is_over && PyList_Append(arrays, next) < 0))
            Py_CLEAR(arrays);
        Py_XDECREF(next);
    }
    return arrays;
}

static PyObject *arrow_export(PyObject *module, PyObject *capsule)
{
    struct arrow_stream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    struct arrow_schema *schema;
    PyObject *schema_capsule = stream ? arrow_schema_capsule(&schema) : NULL;
    if (!schema_capsule)
        return NULL;
    struct exporter exporter = {.memory.state = PyModule_GetState(module)};
    PyObject *exported = stream->get_schema(stream, schema) == 0 ? export_schema(schema)
                                                                 : raise_stream_error(stream);
    PyObject *arrays = exported ? export_arrays(&exporter, stream, schema) : NULL;
    Py_DECREF(schema_capsule);
    return Py_BuildValue("NNn", exported, arrays, (Py_ssize_t)exporter.bytes);
}

bool add_arrow(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"arrow_export", arrow_export, METH_O, NULL},
        {"arrow_import", arrow_import, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
