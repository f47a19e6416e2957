/*
 * Attachments: a user's objects that a future owns.
 *
 * Futures end and are freed under the engine's locks, where a user's destructor could deadlock. So
 * the calls here leave each destruction as deferred work (deferred.h).
 */
#ifndef COVEY_FUTURE_ATTACHMENT_H
#define COVEY_FUTURE_ATTACHMENT_H

#include "future/future.h"

/* A future's `attached`. Like its payload, it is the producer's until the future ends. */
enum covey__attached {
    COVEY__NOTHING_ATTACHED,
    COVEY__OWN_ATTACHMENT,
    COVEY__INPUTS_ATTACHMENT /* `failed_input` has its own, so a long chain holds only its start */
};

/* The future must have neither an attachment nor a payload. */
static inline void covey__future_attach(covey_future *future, covey_attachment *attachment)
{
    future->attachment = attachment;
    future->attached = COVEY__OWN_ATTACHMENT;
}

/* Gives up the future's attachment, if it has one. */
void covey__future_detach(covey_future *future);

/* If `input`, which has ended, has an attachment, a future with no payload shows that instead. */
void covey__future_inherit_attachment(covey_future *future, covey_future *input);

/* covey_future_free() for a caller that may hold a lock. Returns whether a flush may be due. */
bool covey__future_release(covey_future *future);

#endif
