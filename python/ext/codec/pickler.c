/* Pickles in messages: see pickler.h. python/covey/_serialize/_pickling.py has the rules for
 * reducing. */
#include "ext/codec/pickler.h"

#include "ext/codec/direct.h"
#include "ext/codec/large_bytes.h"
#include "ext/codec/leases.h"
#include "ext/codec/names.h"
#include "ext/codec/numpy.h"
#include "ext/codec/sharing.h"
#include "ext/codec/snapshot.h"

/* NEXT_BUFFER, MEMOIZE and POP, for each primed object. */
static const unsigned char priming[] = {0x97, 0x94, '0', 0x97, 0x94, '0'};

/* The type Pickler: one way to reduce objects. Constant. */
struct pickler {
    PyObject ob_base;
    PyObject *reduce;
    PyObject *main_names;     /* or NULL */
    PyObject *programs_dumps; /* or NULL */
    int sees_all; /* `reduce` gets every instance, and not only those that may need it */
};

/* What one pickle is being written to. */
struct output {
    struct message *message;
    const struct pickler *rules;
    PyObject *buffers;       /* a list of those that go out of band, or NULL */
    struct sharing *sharing; /* or NULL */
    PyObject *kinds;         /* with `sharing`: a set of the types of the instances in it */
    bool must_load_once;     /* an object would notice a second copy of itself */
};

/* The type Sink: the file, and the two hooks, of one pickle.Pickler that is kept. */
struct sink {
    PyObject ob_base;
    struct state *state;
    struct output *output; /* while one thread uses it */
};

static bool send_out_of_band(struct output *output, PyObject *buffer)
{
    return (output->buffers || (output->buffers = PyList_New(0))) &&
           PyList_Append(output->buffers, buffer) == 0;
}

static bool add_part(struct output *output, PyObject *part)
{
    Py_buffer view;
    if (PyObject_GetBuffer(part, &view, PyBUF_ANY_CONTIGUOUS) < 0)
        return false;
    if (output->sharing)
        sharing_scan(output->sharing, view.buf, (size_t)view.len);
    bool added;
    if (view.len >= LONG_COPY) {
        if (output->rules && large_bytes_leave_stream(output->message, part)) {
            PyBuffer_Release(&view);
            return send_out_of_band(output, part);
        }
        added = message_add_piece(output->message, &view, PIECE_INLINE);
    } else {
        added = message_add(output->message, view.buf, (size_t)view.len);
        PyBuffer_Release(&view);
    }
    return added || PyErr_NoMemory();
}

static PyObject *refuse_idle_use(void)
{
    return PyErr_Format(PyExc_RuntimeError, "no pickle is being written");
}

static PyObject *write_part(struct sink *sink, PyObject *part)
{
    if (!sink->output)
        return refuse_idle_use();
    return add_part(sink->output, part) ? Py_NewRef(Py_None) : NULL;
}

/* Large buffers go out of band, and so do the snapshots that a job must hold. */
static PyObject *stays_in_band(struct sink *sink, PyObject *buffer)
{
    struct output *output = sink->output;
    if (!output)
        return refuse_idle_use();
    const Py_buffer *view = PyPickleBuffer_GetBuffer(buffer);
    if (!view)
        return NULL;
    if (view->len < LEAST_OUT_OF_BAND && !is_snapshot(view->obj))
        Py_RETURN_TRUE;
    return send_out_of_band(output, buffer) ? Py_NewRef(Py_False) : NULL;
}

static bool write_leaf(struct message *leaf, PyObject *object)
{
    struct state *state = leaf->sender->state;
    if (PyFunction_Check(object) || PyCFunction_Check(object) || PyType_Check(object))
        return name_write(leaf, TAG_NAME, object);
    if (PyObject_TypeCheck((PyObject *)Py_TYPE(object), (PyTypeObject *)state->enum_type))
        return member_write(leaf, object);
    return (!numpy_is_lacking(state, object) || numpy_try_load(state)) &&
           numpy_write(leaf, object, 0);
}

/* Gives false if the object is no leaf. Otherwise `*reduced` is set, to NULL after a failure. */
static bool reduce_leaf(struct sink *sink, PyObject *object, PyObject **reduced)
{
    struct sender sender = {.state = sink->state, .main_names = sink->output->rules->main_names};
    struct message leaf;
    message_init(&leaf, &sender);
    bool is_leaf = write_leaf(&leaf, object);
    PyObject *bytes = is_leaf ? message_to_bytes(&leaf) : NULL;
    PyObject *arguments = bytes ? PyTuple_Pack(1, bytes) : NULL;
    PyObject *decoder = PyTuple_GET_ITEM(sink->state->primed, MEMO_DECODER);
    *reduced = arguments ? PyTuple_Pack(2, decoder, arguments) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(bytes);
    message_free(&leaf);
    return is_leaf;
}

/*
 * Apart from those for methods and the like, multiprocessing's reducers may give away a resource.
 */
static bool hands_over(struct state *state, PyObject *object)
{
    return !PyCallable_Check(object) &&
           PyDict_Contains(state->forking_reducers, (PyObject *)Py_TYPE(object)) != 0;
}

/* By its name, since polars may be imported at any time. The rules look more closely. */
static bool may_be_of_polars(const PyTypeObject *type)
{
    return strcmp(type->tp_name, "DataFrame") == 0 || strcmp(type->tp_name, "Series") == 0;
}

/* Pickle calls it for every object but those of its own few types, so most must stay in C. */
static PyObject *reducer_override(struct sink *sink, PyObject *object)
{
    struct output *output = sink->output;
    if (!output)
        return refuse_idle_use();
    PyTypeObject *type = Py_TYPE(object);
    bool is_registered = has_reducer(sink->state, type);
    PyObject *reduced;
    if (!is_registered && reduce_leaf(sink, object, &reduced))
        return reduced;
    if (output->kinds && PySet_Add(output->kinds, (PyObject *)type) < 0)
        return NULL;
    output->must_load_once |=
        type->tp_finalize || (is_registered && hands_over(sink->state, object));
    bool needs_rules = is_registered || output->rules->sees_all || PyCallable_Check(object) ||
                       PyExceptionInstance_Check(object) || PyObject_CheckBuffer(object) ||
                       PyModule_Check(object) || may_be_of_polars(type);
    return needs_rules ? PyObject_CallOneArg(output->rules->reduce, object)
                       : Py_NewRef(Py_NotImplemented);
}

static PyMethodDef sink_methods[] = {
    {"write", METHOD(write_part), METH_O, NULL},
    {"stays_in_band", METHOD(stays_in_band), METH_O, NULL},
    {"reducer_override", METHOD(reducer_override), METH_O, NULL},
    {0},
};

static PyType_Slot sink_slots[] = {{Py_tp_methods, sink_methods}, {0}};

static PyType_Spec sink_spec = {
    .name = "covey._covey.Sink",
    .basicsize = sizeof(struct sink),
    .flags = HEAP_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = sink_slots,
};

/* The items of the tuple that holds a kept pickler. */
enum {
    KEPT_SINK,
    KEPT_PICKLER,
    KEPT_DUMP,
    KEPT_MEMO /* the primed one */
};

/* The idle one, unless another thread, or a pickle that this one is a part of, has that. */
static PyObject *take_pickler(struct state *state)
{
    PyObject *kept = atomic_exchange(&state->idle_pickler, NULL);
    if (kept)
        return kept;
    struct sink *sink = (struct sink *)PyType_GenericAlloc(state->sink_type, 0);
    PyObject *module = sink ? PyImport_ImportModule("covey._serialize._pickling") : NULL;
    if (module) {
        sink->state = state;
        kept = PyObject_CallMethod(module, "primed_pickler", "OO", sink, state->primed);
    }
    Py_XDECREF(module);
    Py_XDECREF(sink);
    return kept;
}

static int ask_judge(const struct output *output, PyObject *pickler, PyObject *judge)
{
    if (!output->sharing->has_suspects && PySet_GET_SIZE(output->kinds) == 0)
        return 1;
    PyObject *suspects = sharing_suspects(output->sharing);
    PyObject *answer =
        suspects ? PyObject_CallFunctionObjArgs(judge, output->kinds, pickler, suspects, NULL)
                 : NULL;
    int result = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    Py_XDECREF(suspects);
    return result;
}

/* Gives -1, or whether the items may be cut apart. After a failure a pickler is not kept. */
static int dump(struct output *output, PyObject *value, PyObject *judge)
{
    struct state *state = output->message->sender->state;
    PyObject *kept = take_pickler(state);
    if (!kept)
        return -1;
    struct sink *sink = (struct sink *)PyTuple_GET_ITEM(kept, KEPT_SINK);
    PyObject *pickler = PyTuple_GET_ITEM(kept, KEPT_PICKLER);
    sink->output = output;
    int result = discard(PyObject_CallOneArg(PyTuple_GET_ITEM(kept, KEPT_DUMP), value));
    sink->output = NULL;
    const struct sharing *sharing = output->sharing;
    if (result == 0 && sharing && !sharing->has_given_up && !output->must_load_once)
        result = ask_judge(output, pickler, judge);
    if (result >= 0 &&
        PyObject_SetAttr(pickler, NAME(state, memo), PyTuple_GET_ITEM(kept, KEPT_MEMO)) < 0)
        result = -1;
    Py_XDECREF(result >= 0 ? atomic_exchange(&state->idle_pickler, kept) : kept);
    return result;
}

static int add_frames(struct message *message, PyObject *buffers)
{
    for (Py_ssize_t i = 0; buffers && i < PyList_GET_SIZE(buffers); i++) {
        Py_buffer view;
        PyObject *buffer = PyList_GET_ITEM(buffers, i);
        bool was_made_for_pickle = Py_REFCNT(buffer) == 1;
        if (PyObject_GetBuffer(buffer, &view, PyBUF_ANY_CONTIGUOUS) < 0)
            return -1;
        if (!message_add_piece(message, &view, PIECE_BUFFER))
            return discard(PyErr_NoMemory());
        struct piece *frame = &message->pieces[message->piece_count - 1];
        frame->is_bytes = PyBytes_CheckExact(buffer);
        frame->needs_own_copy = frame->is_bytes && was_made_for_pickle;
    }
    return 0;
}

/* Only covey's own pickler can refer to a shared array or object; another would copy it. */
PyObject *programs_dumps(const struct sender *sender)
{
    if (!Py_IS_TYPE(sender->dumps, sender->state->pickler_type))
        return sender->dumps;
    PyObject *dumps = ((struct pickler *)sender->dumps)->programs_dumps;
    if (dumps && sender->main_names &&
        (has_shared_views() || PySet_GET_SIZE(sender->state->share_handles) > 0))
        return NULL;
    return dumps;
}

/* The program's own function gives a stream that knows nothing of the primed objects. */
static int add_stream(struct output *output, PyObject *value, PyObject *judge)
{
    const struct sender *sender = output->message->sender;
    PyObject *dumps = output->sharing ? NULL : programs_dumps(sender);
    if (!dumps) {
        output->rules = (struct pickler *)sender->dumps;
        return message_add(output->message, priming, sizeof priming) ? dump(output, value, judge)
                                                                     : discard(PyErr_NoMemory());
    }
    PyObject *stream = PyObject_CallOneArg(dumps, value);
    bool added = stream && add_part(output, stream);
    Py_XDECREF(stream);
    return added ? 0 : -1;
}

/* Gives what dump() does. */
static int write_pickle(struct message *message, PyObject *value, struct sharing *sharing,
                        PyObject *judge)
{
    message->pickled_at = covey__now();
    uint64_t header[2] = {0}; /* the lease's key, and the length */
    if (!message_add_byte(message, TAG_PICKLE) || !message_extend(message, sizeof header))
        return discard(PyErr_NoMemory());
    size_t header_at = message->head_size - sizeof header;
    size_t start = message->size;
    struct output output = {.message = message, .sharing = sharing};
    struct message *outer = lease_collect_for(message);
    if (sharing && !(output.kinds = PySet_New(NULL)))
        return -1;
    int result = add_stream(&output, value, judge);
    lease_collect_for(outer);
    header[1] = message->size - start;
    if (result >= 0 && (lease_key(message, header) < 0 || add_frames(message, output.buffers) < 0))
        result = -1;
    memcpy(message->head + header_at, header, sizeof header);
    Py_XDECREF(output.buffers);
    Py_XDECREF(output.kinds);
    return result;
}

int pickle_write(struct message *message, PyObject *value)
{
    return write_pickle(message, value, NULL, NULL) < 0 ? -1 : 0;
}

int pickle_write_items(struct message *message, PyObject *items, PyObject *last, PyObject *judge,
                       bool *may_cut)
{
    PyObject *marker = PyTuple_GET_ITEM(message->sender->state->primed, MEMO_MARKER);
    Py_ssize_t count = PyList_GET_SIZE(items);
    PyObject *marked = PyList_New(2 * (last ? count + 1 : count));
    if (!marked)
        return -1;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyList_SET_ITEM(marked, 2 * i, Py_NewRef(marker));
        PyList_SET_ITEM(marked, 2 * i + 1, Py_NewRef(PyList_GET_ITEM(items, i)));
    }
    if (last) {
        PyList_SET_ITEM(marked, 2 * count, Py_NewRef(marker));
        PyList_SET_ITEM(marked, 2 * count + 1, Py_NewRef(last));
    }
    struct sharing sharing = {0};
    int result = write_pickle(message, marked, &sharing, judge);
    sharing_free(&sharing);
    Py_DECREF(marked);
    *may_cut = result > 0;
    return result < 0 ? -1 : 0;
}

static PyObject *part_of_view(struct state *state, PyObject *view, struct snapshot_part part)
{
    const char *data = covey__view_data(((struct view *)view)->view);
    return block_new(&(struct reader){.state = state, .view = view}, data + part.offset,
                     (size_t)part.size);
}

static PyObject *read_locator(struct reader *reader, uint64_t kind)
{
    struct snapshot_part part;
    const unsigned char *bytes = reader_take(reader, LOCATOR_ROOM);
    if (!bytes)
        return NULL;
    memcpy(&part, bytes, sizeof part);
    if (kind == FRAME_VIEW &&
        (part.size > part.locator.size || part.offset > part.locator.size - part.size))
        return reader_fail();
    PyObject *object = kind == FRAME_VIEW ? private_view_of(reader->state, &part.locator)
                                          : snapshot_from(reader->state, &part.locator);
    if (object && reader->received && PyList_Append(reader->received, object) < 0)
        Py_CLEAR(object);
    if (object && kind == FRAME_BYTES)
        Py_SETREF(object, large_bytes_of(object));
    if (object && kind == FRAME_VIEW && part.size < part.locator.size)
        Py_SETREF(object, part_of_view(reader->state, object, part));
    return object;
}

static PyObject *read_frame(struct reader *reader)
{
    uint64_t word;
    if (!reader_word(reader, &word))
        return NULL;
    if (word >= FRAME_BYTES && !reader->owner)
        return read_locator(reader, word);
    uint64_t length = word & ~LENGTH_OF_BYTES;
    if (length > reader->size)
        return reader_fail();
    const void *data = reader_take_aligned(reader, BUFFER_ALIGNMENT, (size_t)length);
    if (!data)
        return NULL;
    return word & LENGTH_OF_BYTES ? PyBytes_FromStringAndSize(data, (Py_ssize_t)length)
                                  : block_new(reader, data, (size_t)length);
}

/* The primed objects, and then the frames. */
static PyObject *read_buffers(struct reader *reader)
{
    if (reader->position == reader->size)
        return Py_NewRef(reader->state->primed);
    PyObject *buffers = PySequence_List(reader->state->primed);
    while (buffers && reader->position < reader->size) {
        PyObject *block = read_frame(reader);
        if (!block || PyList_Append(buffers, block) < 0)
            Py_CLEAR(buffers);
        Py_XDECREF(block);
    }
    return buffers;
}

PyObject *pickle_read(struct reader *reader)
{
    uint64_t size;
    const unsigned char *data = reader_take(reader, sizeof(uint64_t)) && reader_word(reader, &size)
                                    ? reader_take(reader, (size_t)size)
                                    : NULL;
    if (!data)
        return NULL;
    PyObject *stream = PyMemoryView_FromMemory((char *)data, (Py_ssize_t)size, PyBUF_READ);
    PyObject *buffers = stream ? read_buffers(reader) : NULL;
    struct state *state = reader->state;
    PyObject *arguments[] = {stream, buffers};
    PyObject *value =
        buffers ? PyObject_Vectorcall(state->loads, arguments, 1, state->buffers_keyword) : NULL;
    Py_XDECREF(buffers);
    Py_XDECREF(stream);
    return value;
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"reduce", "main_names", "sees_all", "programs_dumps", NULL};
    PyObject *reduce;
    PyObject *main_names = NULL;
    int sees_all = false;
    PyObject *dumps = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O!pO", names, &reduce, &PyDict_Type,
                                     &main_names, &sees_all, &dumps))
        return NULL;
    struct pickler *self = (struct pickler *)type->tp_alloc(type, 0);
    if (self) {
        self->reduce = Py_NewRef(reduce);
        self->main_names = Py_XNewRef(main_names);
        self->sees_all = sees_all;
        self->programs_dumps = dumps != Py_None ? Py_NewRef(dumps) : NULL;
    }
    return (PyObject *)self;
}

static int traverse(struct pickler *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->reduce);
    Py_VISIT(self->main_names);
    Py_VISIT(self->programs_dumps);
    return 0;
}

static void dealloc(struct pickler *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->reduce);
    Py_XDECREF(self->main_names);
    Py_XDECREF(self->programs_dumps);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, construct),
    SLOT(Py_tp_dealloc, dealloc),
    SLOT(Py_tp_traverse, traverse),
    {0},
};

static PyType_Spec pickler_spec = {
    .name = "covey._covey.Pickler",
    .basicsize = sizeof(struct pickler),
    .flags = HEAP_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};

static PyObject *decode_leaf(PyObject *module, PyObject *bytes)
{
    if (!PyBytes_Check(bytes))
        return reader_fail();
    return direct_read(&(struct reader){.state = PyModule_GetState(module),
                                        .data = (void *)PyBytes_AS_STRING(bytes),
                                        .size = (size_t)PyBytes_GET_SIZE(bytes)});
}

bool add_pickler(PyObject *module)
{
    static PyMethodDef decoder = {"decode_leaf", decode_leaf, METH_O, NULL};
    struct state *state = PyModule_GetState(module);
    state->primed = Py_BuildValue("NN", PyCFunction_New(&decoder, module),
                                  PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type));
    return state->primed && add_type(module, &pickler_spec, &state->pickler_type) &&
           add_type(module, &sink_spec, &state->sink_type);
}
