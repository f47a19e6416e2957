/*
 * The handles of covey.per_worker() in the direct codec: TAG_PER_WORKER, the handle's token, and
 * the locator of its recipe. python/covey/_serialize/_per_worker.py has the rest.
 *
 * The job does not hold that snapshot, which would cost a small task half its speed. The handle is
 * kept instead, or the call that has it. So the handle must not be in a list or dict that the
 * program could change meanwhile. Any other goes in a pickle.
 */
#ifndef COVEY_EXT_CODEC_PER_WORKER_H
#define COVEY_EXT_CODEC_PER_WORKER_H

#include "ext/codec/message.h"

/* Gives false unless the object is a handle whose recipe the sender's pool has pickled. */
bool per_worker_write(struct message *message, PyObject *object);

/* Gives this worker's object, after the tag has been read. */
PyObject *per_worker_read(struct reader *reader);

#endif
