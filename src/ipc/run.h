/* One run of a function or a program, from the fork of its monitor to the end of its future. */
#ifndef COVEY_IPC_RUN_H
#define COVEY_IPC_RUN_H

#include "ipc/monitor.h"

/* `command` is NULL for a function. For a program it has been checked, and has its defaults. */
int covey__run_start(const struct covey__process_spec *spec, const covey_command *command,
                     covey_future **future);

#endif
