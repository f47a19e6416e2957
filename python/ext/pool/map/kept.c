/* Keeping the items that a run has pickled: see map.h. */
#include "ext/pool/map/kept.h"

struct kept {
    _Atomic uint64_t users;
    PyObject *objects; /* a list, or NULL; only the maker adds to it */
};

struct kept *kept_new(void)
{
    struct kept *kept = PyMem_Calloc(1, sizeof *kept);
    if (!kept)
        return (void *)PyErr_NoMemory();
    kept->users = 1;
    return kept;
}

int kept_add(struct kept *kept, size_t items, PyObject *object)
{
    if (object && !kept->objects && !(kept->objects = PyList_New(0)))
        return -1;
    if (object && PyList_Append(kept->objects, object) < 0)
        return -1;
    count_add(&kept->users, items);
    return 0;
}

PyObject *kept_objects(const struct kept *kept)
{
    return kept->objects;
}

void kept_take(struct kept *kept, PyObject *list)
{
    Py_XSETREF(kept->objects, list);
}

void kept_release(struct kept *kept, size_t users)
{
    if (kept && users > 0 && count_add(&kept->users, -(uint64_t)users) == 0) {
        Py_XDECREF(kept->objects);
        PyMem_Free(kept);
    }
}
