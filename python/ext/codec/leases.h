/*
 * How long the descriptors in a message stay open. python/covey/_serialize/_descriptors.py makes
 * and serves leases, and a lease ends with its last reference. That is held:
 *
 *     for a call         by `state->leases` under its job's address, until job_clear()
 *     for a chunk        with the items that it keeps
 *     for a result       by `state->leases` under the key in its pickle, until it is decoded
 *     for an input       by the handle of its future (inputs.h), which each dependent holds
 */
#ifndef COVEY_EXT_CODEC_LEASES_H
#define COVEY_EXT_CODEC_LEASES_H

#include "ext/codec/message.h"

/* Names the message that gets the descriptors which this thread pickles. Gives the one before. */
struct message *lease_collect_for(struct message *message);

/* current_lease(make): that message's lease, which it makes if need be; or None. */
PyObject *current_lease(PyObject *module, PyObject *make);

/* What its pickle starts with: 0 if it has no lease. Gives -1 with an exception set. */
int lease_key(const struct message *message, uint64_t *key);

/* For the budget of struct covey__job_spec. */
uint8_t lease_count(const struct message *message);

/* Holds the lease of a message for a job. Gives -1 with an exception set. */
int lease_hold(const struct message *message, const void *job, bool loads_once);
void lease_drop(struct state *state, const void *job);

/* Takes over the reference to the lease of a worker's message, or gives NULL if it has none. */
PyObject *lease_claim(struct state *state, const unsigned char *data, size_t size);

#endif
