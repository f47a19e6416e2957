/* From unpickled values to Arrow structs that a library can take: see arrow.h. */
#include "ext/codec/arrow.h"

#define SCHEMA_CAPSULE "arrow_schema"
#define ARRAY_CAPSULE "arrow_array"

/* The context of a struct. Its lists of pointers, and then its children, follow in one block. */
struct holder {
    struct holder *next; /* in `abandoned` */
    PyObject *value;     /* has the memory that the struct points to */
    void *pointers[];
};

/*
 * A library releases a struct in any of its threads, while another may hold the GIL and wait for
 * that one. So the references are dropped later, by the interpreter's main thread.
 */
static _Atomic(struct holder *) abandoned;

static int free_abandoned(void *Py_UNUSED(context))
{
    for (struct holder *next, *holder = atomic_exchange(&abandoned, NULL); holder; holder = next) {
        next = holder->next;
        Py_DECREF(holder->value);
        free(holder);
    }
    return 0;
}

/* If the interpreter has no room for the call, the next import does its work. */
static void abandon(struct holder *holder)
{
    struct holder *first = atomic_load(&abandoned);
    do
        holder->next = first;
    while (!atomic_compare_exchange_weak(&abandoned, &first, holder));
    if (!first && Py_IsInitialized())
        Py_AddPendingCall(free_abandoned, NULL);
}

/* The pointers to the children come first, and lead to zeroed structs. */
static struct holder *holder_new(PyObject *value, size_t children, size_t child_size,
                                 size_t buffers)
{
    struct holder *holder =
        calloc(1, sizeof *holder + (children + buffers) * sizeof(void *) + children * child_size);
    if (!holder)
        return (void *)PyErr_NoMemory();
    holder->value = Py_NewRef(value);
    for (size_t i = 0; i < children; i++)
        holder->pointers[i] = (char *)&holder->pointers[children + buffers] + i * child_size;
    return holder;
}

static void release_schema(struct arrow_schema *schema)
{
    for (int64_t i = 0; i < schema->child_count; i++) {
        if (schema->children[i]->release)
            schema->children[i]->release(schema->children[i]);
    }
    schema->release = NULL;
    abandon(schema->context);
}

static void release_array(struct arrow_array *array)
{
    for (int64_t i = 0; i < array->child_count; i++) {
        if (array->children[i]->release)
            array->children[i]->release(array->children[i]);
    }
    array->release = NULL;
    abandon(array->context);
}

/* Like the next, it leaves a struct that can be released even if it fails. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the column's type
static bool import_schema(struct arrow_schema *schema, PyObject *value)
{
    long long flags;
    PyObject *children;
    if (!PyArg_ParseTuple(value, "yyLO!", &schema->format, &schema->name, &flags, &PyTuple_Type,
                          &children))
        return false;
    Py_ssize_t count = PyTuple_GET_SIZE(children);
    struct holder *holder = holder_new(value, (size_t)count, sizeof *schema, 0);
    if (!holder)
        return false;
    schema->flags = flags;
    schema->child_count = count;
    schema->children = (struct arrow_schema **)holder->pointers;
    schema->release = release_schema;
    schema->context = holder;
    bool is_whole = true;
    for (Py_ssize_t i = 0; is_whole && i < count; i++)
        is_whole = import_schema(schema->children[i], PyTuple_GET_ITEM(children, i));
    return is_whole;
}

/* The address stays good, since nothing but the array has the object. */
static bool find_memory(PyObject *object, const void **address)
{
    Py_buffer view = {0};
    if (object != Py_None && PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) < 0)
        return false;
    *address = view.buf;
    PyBuffer_Release(&view);
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the column's type
static bool import_array(struct arrow_array *array, PyObject *value)
{
    long long length;
    long long offset;
    long long null_count;
    PyObject *buffers;
    PyObject *children;
    if (!PyArg_ParseTuple(value, "LLLO!O!", &length, &offset, &null_count, &PyTuple_Type, &buffers,
                          &PyTuple_Type, &children))
        return false;
    Py_ssize_t count = PyTuple_GET_SIZE(children);
    struct holder *holder =
        holder_new(value, (size_t)count, sizeof *array, (size_t)PyTuple_GET_SIZE(buffers));
    if (!holder)
        return false;
    *array = (struct arrow_array){.length = length,
                                  .null_count = null_count,
                                  .offset = offset,
                                  .buffer_count = PyTuple_GET_SIZE(buffers),
                                  .child_count = count,
                                  .buffers = (const void **)&holder->pointers[count],
                                  .children = (struct arrow_array **)holder->pointers,
                                  .release = release_array,
                                  .context = holder};
    bool is_whole = true;
    for (Py_ssize_t i = 0; is_whole && i < array->buffer_count; i++)
        is_whole = find_memory(PyTuple_GET_ITEM(buffers, i), &array->buffers[i]);
    for (Py_ssize_t i = 0; is_whole && i < count; i++)
        is_whole = import_array(array->children[i], PyTuple_GET_ITEM(children, i));
    return is_whole;
}

static void free_schema(PyObject *capsule)
{
    struct arrow_schema *schema = PyCapsule_GetPointer(capsule, SCHEMA_CAPSULE);
    if (schema->release)
        schema->release(schema);
    free(schema);
}

static void free_array(PyObject *capsule)
{
    struct arrow_array *array = PyCapsule_GetPointer(capsule, ARRAY_CAPSULE);
    if (array->release)
        array->release(array);
    free(array);
}

static PyObject *capsule_of(void *memory, const char *name, PyCapsule_Destructor destroy)
{
    PyObject *capsule = memory ? PyCapsule_New(memory, name, destroy) : PyErr_NoMemory();
    if (!capsule)
        free(memory);
    return capsule;
}

PyObject *arrow_schema_capsule(struct arrow_schema **schema)
{
    *schema = calloc(1, sizeof **schema);
    return capsule_of(*schema, SCHEMA_CAPSULE, free_schema);
}

PyObject *arrow_array_capsule(struct arrow_array **array)
{
    *array = calloc(1, sizeof **array);
    return capsule_of(*array, ARRAY_CAPSULE, free_array);
}

PyObject *arrow_import(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *schema_value;
    PyObject *array_value;
    if (!PyArg_ParseTuple(args, "OO", &schema_value, &array_value))
        return NULL;
    free_abandoned(NULL);
    struct arrow_schema *schema;
    struct arrow_array *array;
    PyObject *schema_capsule = arrow_schema_capsule(&schema);
    PyObject *array_capsule = schema_capsule ? arrow_array_capsule(&array) : NULL;
    PyObject *pair =
        array_capsule && import_schema(schema, schema_value) && import_array(array, array_value)
            ? PyTuple_Pack(2, schema_capsule, array_capsule)
            : NULL;
    Py_XDECREF(array_capsule);
    Py_XDECREF(schema_capsule);
    return pair;
}
