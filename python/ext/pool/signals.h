/*
 * Telling a signal handler's exception from the failure of what it has interrupted.
 * python/covey/_serialize/_signals.py has the rule. Each of these leaves an exception set, as it
 * finds one.
 */
#ifndef COVEY_EXT_POOL_SIGNALS_H
#define COVEY_EXT_POOL_SIGNALS_H

#include "ext/codec/message.h"

/* After the message has failed to take the value. */
bool encoding_was_interrupted(const struct message *message, PyObject *value);

/* After the reader has failed to give a value. `began_ns` is 0 if that is no pickle. */
bool decoding_was_interrupted(const struct reader *reader, int64_t began_ns);

#endif
