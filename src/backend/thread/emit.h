/* How a task on a thread emits: straight into the stream of its future. */
#ifndef COVEY_BACKEND_THREAD_EMIT_H
#define COVEY_BACKEND_THREAD_EMIT_H

#include "backend/task.h"

/* For the task of a struct covey__frame. */
extern const struct covey__emitter covey__thread_emitter;

#endif
