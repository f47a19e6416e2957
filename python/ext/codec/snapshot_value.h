/* Writing a value to a snapshot, for many processes to read in place. */
#ifndef COVEY_EXT_CODEC_SNAPSHOT_VALUE_H
#define COVEY_EXT_CODEC_SNAPSHOT_VALUE_H

#include "ext/module.h"

bool add_snapshot_values(PyObject *module);

#endif
