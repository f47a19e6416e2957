/* The whole life of a worker that runs C functions. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_SERVE_H
#define COVEY_BACKEND_PROCESS_WORKER_SERVE_H

#include "backend/process/process.h"

_Noreturn void covey__worker_main(const struct covey__worker_params *params, pid_t server);

#endif
