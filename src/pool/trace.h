/*
 * A pool's timeline: an event for each attempt, in the file that COVEY_TRACE names.
 *
 * Events gather in one buffer, which is written when it is full and, by a thread that starts with
 * the first event, soon after that. Any thread may make any call; it takes no other lock meanwhile.
 */
#ifndef COVEY_POOL_TRACE_H
#define COVEY_POOL_TRACE_H

#include "backend/backend.h"
#include "linux/symbol.h"

struct covey__trace;

/* Gives NULL if no trace is wanted. */
int covey__trace_open(struct covey__trace **opened, const char *pool_name);

/* Each accepts NULL and writes the buffer. `finish` also ends the thread, and `close` frees all. */
void covey__trace_flush(struct covey__trace *trace);
void covey__trace_finish(struct covey__trace *trace);
void covey__trace_close(struct covey__trace *trace);

/* The number for a job's `name`, from a text or a function. Past 16,383 names it is 0: "task". */
uint16_t covey__trace_name(struct covey__trace *trace, const char *text);
uint16_t covey__trace_function(struct covey__trace *trace, covey__code *code);

/* Carry a name other than 0 from a pool's trace to that of an inner pool, as text. */
const char *covey__trace_export_name(const struct covey__trace *trace, uint16_t name);
uint16_t covey__trace_import_name(struct covey__trace *trace, const char *exported);

/* Adds the job's latest attempt, unless it has none or that has been added. `tid` is its worker. */
void covey__trace_attempt(struct covey__trace *trace, struct covey__job *job, pid_t tid,
                          const char *outcome);

#endif
