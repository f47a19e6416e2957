/*
 * Writing and finding names: see names.h.
 *
 * python/covey/_serialize/_definitions.py decides what workers can find by name. It leaves its
 * verdicts in a sender's `main_names`, with the conditions under which they hold, and those are
 * checked here:
 *
 *     "__spec__"   the spec of the last module in sys.modules, which any import or reload changes;
 *                  absent until there are workers
 *     a module     a dict of verdicts by name, if workers may lack part of that module
 *
 * A verdict is a tuple: the definition, and a (globals, name, mark) for each variable that it
 * reaches. The mark must still be the variable's value, or the type of that.
 */
#include "ext/codec/names.h"

#include <stdatomic.h>

static bool is_short_ascii(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) && PyUnicode_IS_COMPACT_ASCII(text) &&
           PyUnicode_GET_LENGTH(text) <= UCHAR_MAX;
}

static bool holds(PyObject *dict, PyObject *key, PyObject *expected)
{
    PyObject *value = look_up(dict, key);
    Py_XDECREF(value);
    return value == expected;
}

static bool has_text(PyObject *string, const void *text, size_t length)
{
    return (size_t)PyUnicode_GET_LENGTH(string) == length &&
           memcmp(PyUnicode_DATA(string), text, length) == 0;
}

/* A reference, or NULL. The search starts where the last one ended, and so takes a step or two. */
static PyObject *last_module(PyObject *modules)
{
    static _Atomic Py_ssize_t hint; /* relaxed: any value gives the right answer */
    Py_ssize_t start = atomic_load_explicit(&hint, memory_order_relaxed);
    Py_ssize_t position = start;
    PyObject *last = NULL;
    Py_BEGIN_CRITICAL_SECTION(modules);
    if (!PyDict_Next(modules, &position, NULL, &last))
        start = position = 0;
    for (Py_ssize_t before = position; PyDict_Next(modules, &position, NULL, &last);
         before = position)
        start = before;
    Py_XINCREF(last);
    Py_END_CRITICAL_SECTION();
    atomic_store_explicit(&hint, start, memory_order_relaxed);
    return last;
}

static bool modules_are_unchanged(const struct sender *sender, PyObject *modules)
{
    PyObject *key = NAME(sender->state, __spec__);
    PyObject *last = last_module(modules);
    PyObject *spec = last && PyModule_Check(last) ? look_up(PyModule_GetDict(last), key) : NULL;
    PyObject *expected = look_up(sender->main_names, key);
    bool unchanged = !expected || expected == (spec ? spec : Py_None);
    Py_XDECREF(expected);
    Py_XDECREF(spec);
    Py_XDECREF(last);
    return unchanged;
}

static bool condition_holds(PyObject *condition)
{
    PyObject *mark = PyTuple_GET_ITEM(condition, 2);
    PyObject *value = look_up(PyTuple_GET_ITEM(condition, 0), PyTuple_GET_ITEM(condition, 1));
    bool is_met = value == mark || (PyObject *)Py_TYPE(value ? value : Py_None) == mark;
    Py_XDECREF(value);
    return is_met;
}

static bool has_verdict(PyObject *verdicts, PyObject *name, PyObject *object)
{
    PyObject *verdict = look_up(verdicts, name);
    bool is_valid = verdict && PyTuple_GET_ITEM(verdict, 0) == object;
    for (Py_ssize_t i = 1; is_valid && i < PyTuple_GET_SIZE(verdict); i++)
        is_valid = condition_holds(PyTuple_GET_ITEM(verdict, i));
    Py_XDECREF(verdict);
    return is_valid;
}

static bool is_known_as(const struct sender *sender, PyObject *object, PyObject *module_name,
                        PyObject *name)
{
    PyObject *modules = PyImport_GetModuleDict();
    PyObject *module = look_up(modules, module_name);
    bool known = module && PyModule_Check(module) && holds(PyModule_GetDict(module), name, object);
    Py_XDECREF(module);
    if (!known)
        return false;
    if (!sender->main_names)
        return PySet_Contains(sender->state->names_with_tokens, name) == 0;
    if (!modules_are_unchanged(sender, modules))
        return false;
    PyObject *verdicts = look_up(sender->main_names, module_name);
    known = !verdicts || (PyDict_Check(verdicts) && has_verdict(verdicts, name, object));
    Py_XDECREF(verdicts);
    return known;
}

static bool add_text(struct message *message, PyObject *text)
{
    size_t length = (size_t)PyUnicode_GET_LENGTH(text);
    return message_add_byte(message, (unsigned)length) &&
           message_add(message, PyUnicode_DATA(text), length);
}

/* Gives references, or NULL. Under the GIL a function's fields hold still, and are quicker. */
static void read_names(struct state *state, PyObject *object, PyObject **module, PyObject **name)
{
#ifndef Py_GIL_DISABLED
    if (PyFunction_Check(object)) {
        *module = Py_XNewRef(PyFunction_GET_MODULE(object));
        *name = Py_NewRef(((PyFunctionObject *)object)->func_qualname);
        return;
    }
#endif
    *module = PyObject_GetAttr(object, NAME(state, __module__));
    *name = *module ? PyObject_GetAttr(object, NAME(state, __qualname__)) : NULL;
    if (!*name)
        PyErr_Clear();
}

/* With a NULL `message` it only asks. */
static bool try_name(const struct sender *sender, PyObject *object, struct message *message,
                     unsigned byte)
{
    PyObject *module;
    PyObject *name;
    read_names(sender->state, object, &module, &name);
    bool named = is_short_ascii(module) && is_short_ascii(name) &&
                 is_known_as(sender, object, module, name) &&
                 (!message || (message_add_byte(message, byte) && add_text(message, module) &&
                               add_text(message, name)));
    Py_XDECREF(module);
    Py_XDECREF(name);
    return named;
}

bool name_is_known(const struct sender *sender, PyObject *object)
{
    return try_name(sender, object, NULL, 0);
}

bool name_write(struct message *message, unsigned byte, PyObject *object)
{
    return try_name(message->sender, object, message, byte);
}

bool member_write(struct message *message, PyObject *member)
{
    struct state *state = message->sender->state;
    PyObject *type = (PyObject *)Py_TYPE(member);
    PyObject *reducer = PyObject_GetAttr(type, NAME(state, __reduce_ex__));
    PyObject *members =
        reducer == state->enum_reducer ? PyObject_GetAttr(type, NAME(state, _member_map_)) : NULL;
    PyObject *name = members ? PyObject_GetAttr(member, NAME(state, _name_)) : NULL;
    PyErr_Clear();
    bool is_written = is_short_ascii(name) && PyDict_Check(members) &&
                      holds(members, name, member) && name_write(message, TAG_MEMBER, type) &&
                      add_text(message, name);
    Py_XDECREF(name);
    Py_XDECREF(members);
    Py_XDECREF(reducer);
    return is_written;
}

static const unsigned char *take_text(struct reader *reader)
{
    const unsigned char *text = reader_take(reader, 1);
    return text && reader_take(reader, text[0]) ? text : NULL;
}

bool name_take(struct reader *reader, struct name_texts *texts)
{
    texts->module = take_text(reader);
    texts->attribute = texts->module ? take_text(reader) : NULL;
    return texts->attribute != NULL;
}

PyObject *name_intern(struct state *state, const unsigned char *text, size_t length)
{
    size_t hash =
        length > 0 ? 31 * (31 * (31 * length + text[0]) + text[length / 2]) + text[length - 1] : 0;
    PyObject **cached = &state->recent_names[hash % RECENT_NAMES];
    PyObject *name;
    Py_BEGIN_CRITICAL_SECTION(state->names_with_tokens);
    name = *cached && has_text(*cached, text, length) ? Py_NewRef(*cached) : NULL;
    Py_END_CRITICAL_SECTION();
    if (name || !(name = PyUnicode_DecodeASCII((const char *)text, (Py_ssize_t)length, NULL)))
        return name;
    PyUnicode_InternInPlace(&name);
    Py_BEGIN_CRITICAL_SECTION(state->names_with_tokens);
    Py_XSETREF(*cached, Py_NewRef(name));
    Py_END_CRITICAL_SECTION();
    return name;
}

/* Pickle imports the module, or waits for the thread that is doing so, and words the errors. */
static PyObject *unpickle_name(struct state *state, struct name_texts texts)
{
    enum {
        PROTOCOL = 0x80,
        SHORT_TEXT = 0x8c,
        GLOBAL = 0x93,
        STOP = '.'
    };
    unsigned char stream[2 * (2 + UCHAR_MAX) + 4] = {PROTOCOL, 5};
    size_t size = 2;
    for (int i = 0; i < 2; i++) {
        const unsigned char *text = i == 0 ? texts.module : texts.attribute;
        stream[size++] = SHORT_TEXT;
        memcpy(stream + size, text, 1U + text[0]);
        size += 1U + text[0];
    }
    stream[size++] = GLOBAL;
    stream[size++] = STOP;
    return PyObject_CallFunction(state->loads, "y#", stream, (Py_ssize_t)size);
}

static bool is_being_imported(struct state *state, PyObject *module)
{
    PyObject *spec = look_up(PyModule_GetDict(module), NAME(state, __spec__));
    PyObject *flag =
        spec && spec != Py_None ? PyObject_GetAttr(spec, NAME(state, _initializing)) : NULL;
    PyErr_Clear();
    bool is_set = flag == Py_True;
    Py_XDECREF(flag);
    Py_XDECREF(spec);
    return is_set;
}

PyObject *name_find(struct state *state, struct name_texts texts, bool awaits_import)
{
    PyObject *module_name = name_intern(state, texts.module + 1, texts.module[0]);
    PyObject *name =
        module_name ? name_intern(state, texts.attribute + 1, texts.attribute[0]) : NULL;
    PyObject *module = name ? look_up(PyImport_GetModuleDict(), module_name) : NULL;
    bool is_ready = module && PyModule_CheckExact(module) &&
                    !(awaits_import && is_being_imported(state, module));
    PyObject *found = is_ready ? look_up(PyModule_GetDict(module), name) : NULL;
    if (name && !found)
        found = unpickle_name(state, texts);
    Py_XDECREF(module);
    Py_XDECREF(name);
    Py_XDECREF(module_name);
    return found;
}

PyObject *member_read(struct reader *reader)
{
    struct state *state = reader->state;
    struct name_texts type_name;
    const unsigned char *text = name_take(reader, &type_name) ? take_text(reader) : NULL;
    PyObject *type = text ? name_find(state, type_name, true) : NULL;
    PyObject *members = type ? PyObject_GetAttr(type, NAME(state, _member_map_)) : NULL;
    PyObject *name = members ? name_intern(state, text + 1, text[0]) : NULL;
    PyObject *member = name ? PyObject_GetItem(members, name) : NULL;
    Py_XDECREF(name);
    Py_XDECREF(members);
    Py_XDECREF(type);
    return member;
}
