/* On threads nothing is encoded: a run's items, and then their outcomes, are its kept objects. */
#ifndef COVEY_EXT_POOL_MAP_KEPT_H
#define COVEY_EXT_POOL_MAP_KEPT_H

#include "ext/pool/map/map.h"

/* The list of them, borrowed. An item's argument is its index there, as a size_t. */
PyObject *kept_objects(const struct kept *kept);

/* For the maker: makes a list its objects, and takes the reference to that. */
void kept_take(struct kept *kept, PyObject *list);

#endif
