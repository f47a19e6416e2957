/* On threads nothing is encoded: a run's items, and then their outcomes, are its kept objects. */
#ifndef COVEY_EXT_POOL_MAP_KEPT_H
#define COVEY_EXT_POOL_MAP_KEPT_H

#include "ext/pool/map.h"

/* The list of them, borrowed. An item's entry in the run is its index there, as a Py_ssize_t. */
PyObject *kept_objects(const struct kept *kept);

#endif
