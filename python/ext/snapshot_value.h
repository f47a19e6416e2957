/* Writing a value to a snapshot, for many processes to read in place. */
#ifndef COVEY_EXT_SNAPSHOT_VALUE_H
#define COVEY_EXT_SNAPSHOT_VALUE_H

#include "module.h"

bool add_snapshot_values(PyObject *module);

#endif
