/* The back end on processes. embed/processes.h has how a host starts the workers itself. */
#ifndef COVEY_BACKEND_PROCESS_PROCESS_H
#define COVEY_BACKEND_PROCESS_PROCESS_H

#include "backend/task.h"
#include "debug/stack_dump.h"
#include "embed/worker_process.h"

/* Starts its workers from a fork server. */
covey__backend_new_fn covey__processes_new;

/* Has covey_task_worker() count from `first`, for a pool that is part of a larger one. */
void covey__processes_number_from(struct covey__backend *backend, int first);

#endif
