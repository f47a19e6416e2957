/* Taking instances apart and putting them together: see instances.h. No verdict is cached, since a
 * class can change and a reducer can be registered at any time. */
#include "instances.h"

#include "names.h"

/* What pickle asks an object for. It asks the instance itself for the first three. */
static const enum name hooks[] = {NAME___reduce_ex__, NAME___reduce__, NAME___getstate__,
                                  NAME___getnewargs_ex__, NAME___class__};
#define INSTANCE_HOOKS 3
#define CLASS_HOOKS (sizeof hooks / sizeof *hooks)

/* Takes the reference, which may be NULL. */
static PyObject *attribute_of(PyObject *object, const char *name)
{
    PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
    Py_XDECREF(object);
    return value;
}

/* The __getnewargs__() of all named tuples have the same code. */
static PyObject *find_named_tuple_code(void)
{
    PyObject *collections = PyImport_ImportModule("collections");
    PyObject *cls =
        collections ? PyObject_CallMethod(collections, "namedtuple", "s()", "Empty") : NULL;
    Py_XDECREF(collections);
    return attribute_of(attribute_of(cls, "__getnewargs__"), "__code__");
}

bool instances_init(PyObject *module)
{
    struct state *state = PyModule_GetState(module);
    return (state->named_tuple_code = find_named_tuple_code()) &&
           (state->reducer_tables = PyList_New(0)) &&
           (state->names_with_tokens = PySet_New(NULL)) &&
           PyModule_AddObjectRef(module, "reducer_tables", state->reducer_tables) == 0 &&
           PyModule_AddObjectRef(module, "names_with_tokens", state->names_with_tokens) == 0;
}

static bool has_hook(struct state *state, PyObject *dict, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (PyDict_Contains(dict, state->names[hooks[i]]) != 0)
            return true;
    }
    return false;
}

static bool has_reducer(struct state *state, PyTypeObject *type)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(state->reducer_tables); i++) {
        PyObject *table = PyList_GET_ITEM(state->reducer_tables, i);
        if (!PyDict_CheckExact(table) || PyDict_Contains(table, (PyObject *)type) != 0)
            return true;
    }
    return false;
}

/* The policy has rules for what can be called, for exceptions and for arrays. */
static bool needs_policy(const struct sender *sender, PyObject *value)
{
    if (has_reducer(sender->state, Py_TYPE(value))) {
        PyErr_Clear();
        return true;
    }
    if (PyType_Check(value) || PyFunction_Check(value))
        return !name_is_known(sender, value);
    return PyCallable_Check(value) || PyExceptionInstance_Check(value) ||
           PyObject_CheckBuffer(value);
}

PyObject *apply_policy(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || (args[1] != Py_None && !PyDict_Check(args[1])))
        return PyErr_Format(PyExc_TypeError, "apply_policy() takes a policy, names and a value");
    struct sender sender = {PyModule_GetState(module), NULL, args[1] == Py_None ? NULL : args[1]};
    return needs_policy(&sender, args[2]) ? PyObject_CallOneArg(args[0], args[2])
                                          : Py_NewRef(Py_NotImplemented);
}

/* Any other metaclass may have code of its own for a hash, a name or an attribute. */
static bool is_ordinary(struct state *state, PyTypeObject *type)
{
    PyTypeObject *metaclass = Py_TYPE(type);
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && type->tp_new &&
           type->tp_getattro == PyObject_GenericGetAttr && !type->tp_finalize && !type->tp_del &&
           (metaclass == &PyType_Type ||
            ((PyObject *)metaclass == state->abstract_type && !has_reducer(state, metaclass))) &&
           !has_reducer(state, type);
}

static PyObject *classes_of(PyTypeObject *type)
{
#ifdef Py_GIL_DISABLED
    return PyObject_GetAttrString((PyObject *)type, "__mro__");
#else
    return Py_XNewRef(type->tp_mro);
#endif
}

/* The dict of one of the classes, or NULL if that is built in. */
static PyObject *dict_of(PyObject *classes, Py_ssize_t index)
{
    PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(classes, index);
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ? type->tp_dict : NULL;
}

/* What a name stands for in the first class that has it, or NULL. No descriptor is called. */
static PyObject *inherited(PyObject *classes, PyObject *name)
{
    PyObject *value = NULL;
    for (Py_ssize_t i = 0; !value && i < PyTuple_GET_SIZE(classes) && dict_of(classes, i); i++)
        value = look_up(dict_of(classes, i), name);
    return value;
}

static bool inherits_no_hook(struct state *state, PyObject *classes)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(classes); i++) {
        PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(classes, i);
        PyObject *dict = dict_of(classes, i);
        if (dict ? has_hook(state, dict, CLASS_HOOKS)
                 : type != &PyBaseObject_Type && type != &PyTuple_Type)
            return false;
    }
    return true;
}

static bool has_weak_references(struct state *state, PyObject *instance)
{
    if (Py_TYPE(instance)->tp_weaklistoffset == 0)
        return false;
    PyObject *count = PyObject_CallOneArg(state->count_weak_references, instance);
    bool has_any = !count || PyObject_IsTrue(count) != 0;
    Py_XDECREF(count);
    return has_any;
}

/* Whether all of an instance is in its dict and so many slots, with no field of a class in C. */
static bool has_no_other_fields(const PyTypeObject *type, Py_ssize_t slots)
{
    Py_ssize_t pointers = slots + (type->tp_dictoffset > 0) + (type->tp_weaklistoffset > 0);
    return type->tp_itemsize == 0 &&
           type->tp_basicsize ==
               (Py_ssize_t)sizeof(PyObject) + pointers * (Py_ssize_t)sizeof(void *);
}

/* These three give a part, or NULL if the instance is not simple. */
static PyObject *arguments_part(struct state *state, PyObject *instance, PyObject *classes)
{
    PyObject *method = inherited(classes, NAME(state, __getnewargs__));
    bool is_named_tuple = method && PyTuple_Check(instance) && PyFunction_Check(method) &&
                          PyFunction_GET_CODE(method) == state->named_tuple_code &&
                          Py_TYPE(instance)->tp_iter == PyTuple_Type.tp_iter;
    Py_XDECREF(method);
    if (is_named_tuple)
        return PyTuple_GetSlice(instance, 0, PyTuple_GET_SIZE(instance));
    return method || PyTuple_Check(instance) ? NULL : Py_NewRef(Py_None);
}

static PyObject *dict_part(struct state *state, PyObject *instance)
{
    if (Py_TYPE(instance)->tp_dictoffset == 0)
        Py_RETURN_NONE;
    PyObject *dict = PyObject_GenericGetDict(instance, NULL);
    if (dict && PyDict_GET_SIZE(dict) == 0)
        Py_SETREF(dict, Py_NewRef(Py_None));
    else if (dict && has_hook(state, dict, INSTANCE_HOOKS))
        Py_CLEAR(dict);
    return dict;
}

static PyObject *slot_values(PyObject *instance, PyObject *classes, PyObject *list)
{
    PyObject *names = PyList_AsTuple(list);
    PyObject *slots = names ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; slots && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        PyObject *slot = PyUnicode_CheckExact(name) ? inherited(classes, name) : NULL;
        PyObject *value =
            slot && Py_IS_TYPE(slot, &PyMemberDescr_Type) ? PyObject_GetAttr(instance, name) : NULL;
        if (!value || PyDict_SetItem(slots, name, value) < 0)
            Py_CLEAR(slots);
        Py_XDECREF(value);
        Py_XDECREF(slot);
    }
    Py_XDECREF(names);
    return slots;
}

/* Pickle leaves the names of the slots in a class, so the first of its instances is pickled. */
static PyObject *slots_part(struct state *state, PyObject *instance, PyObject *classes)
{
    PyTypeObject *type = Py_TYPE(instance);
    PyObject *names = look_up(type->tp_dict, NAME(state, __slotnames__));
    PyObject *slots = NULL;
    if (names && PyList_CheckExact(names) &&
        (PyTuple_Check(instance) || has_no_other_fields(type, PyList_GET_SIZE(names))))
        slots =
            PyList_GET_SIZE(names) > 0 ? slot_values(instance, classes, names) : Py_NewRef(Py_None);
    Py_XDECREF(names);
    return slots;
}

bool instance_parts(struct state *state, PyObject *instance, PyObject *parts[PART_COUNT])
{
    if (!is_ordinary(state, Py_TYPE(instance)))
        return false;
    PyObject *classes = classes_of(Py_TYPE(instance));
    bool is_simple = classes && inherits_no_hook(state, classes) &&
                     (parts[PART_SLOTS] = slots_part(state, instance, classes)) &&
                     (parts[PART_ARGUMENTS] = arguments_part(state, instance, classes)) &&
                     (parts[PART_DICT] = dict_part(state, instance)) &&
                     !has_weak_references(state, instance);
    if (!is_simple)
        PyErr_Clear();
    Py_XDECREF(classes);
    return is_simple;
}

PyObject *instance_new(struct state *state, PyObject *cls, PyObject *arguments)
{
    PyTypeObject *type = (PyTypeObject *)cls;
    if (!PyType_Check(cls) || !type->tp_new)
        return PyErr_Format(state->unpickling_error, "cannot make an instance of %R", cls);
    PyObject *tuple = arguments == Py_None ? PyTuple_New(0) : Py_NewRef(arguments);
    PyObject *instance = tuple ? type->tp_new(type, tuple, NULL) : NULL;
    Py_XDECREF(tuple);
    return instance;
}

/* `from` is a dict that nobody else has. */
static int set_each(PyObject *target, PyObject *from, objobjargproc set)
{
    PyObject *name;
    PyObject *value;
    int result = 0;
    for (Py_ssize_t position = 0; result == 0 && PyDict_Next(from, &position, &name, &value);)
        result = set(target, name, value);
    return result;
}

static int set_attributes(struct state *state, PyObject *instance, PyObject *dict, PyObject *slots)
{
    if (dict != Py_None) {
        PyObject *own = PyObject_GetAttr(instance, NAME(state, __dict__));
        int result = own ? set_each(own, dict, PyObject_SetItem) : -1;
        Py_XDECREF(own);
        if (result < 0)
            return -1;
    }
    return slots == Py_None ? 0 : set_each(instance, slots, PyObject_SetAttr);
}

int instance_restore(struct state *state, PyObject *instance, PyObject *dict, PyObject *slots)
{
    if (dict == Py_None && slots == Py_None)
        return 0;
    PyObject *missing = state->reducer_tables; /* which no attribute can be */
    PyObject *question[] = {instance, NAME(state, __setstate__), missing};
    PyObject *method = PyObject_Vectorcall(state->getattr, question, 3, NULL);
    int result = -1;
    if (method == missing)
        result = set_attributes(state, instance, dict, slots);
    else if (method && slots == Py_None)
        result = discard(PyObject_CallOneArg(method, dict));
    else if (method)
        result = discard(PyObject_CallFunction(method, "((OO))", dict, slots));
    Py_XDECREF(method);
    return result;
}
