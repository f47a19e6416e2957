/* The results of other tasks, as arguments of a call. */
#ifndef COVEY_EXT_CODEC_CALL_INPUTS_H
#define COVEY_EXT_CODEC_CALL_INPUTS_H

#include "ext/codec/call.h"

/* In a worker process: puts the results of an unpacked task's inputs into its call. */
int fill_inputs(struct state *state, const covey_task *task, struct call *call);

#endif
