/* The whole life of a worker that runs C functions. */
#ifndef COVEY_PROCESS_SERVE_H
#define COVEY_PROCESS_SERVE_H

#include "process/process.h"

_Noreturn void covey__worker_main(const struct covey__worker_params *params, pid_t server);

#endif
