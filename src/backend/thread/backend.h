/* The back end on threads. embed/worker_thread.h has how a host brings its own. */
#ifndef COVEY_BACKEND_THREAD_BACKEND_H
#define COVEY_BACKEND_THREAD_BACKEND_H

#include "backend/task.h"
#include "embed/worker_thread.h"

/* Starts its own threads. */
covey__backend_new_fn covey__threads_new;

#endif
