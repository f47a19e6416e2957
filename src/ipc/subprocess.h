/* A function or a program in a process of its own, from its monitor's fork to its future's end. */
#ifndef COVEY_IPC_SUBPROCESS_H
#define COVEY_IPC_SUBPROCESS_H

#include "ipc/monitor.h"

/* `command` is NULL for a function. For a program it has been checked, and has its defaults. */
int covey__subprocess_start(const struct covey__process_spec *spec, const covey_command *command,
                            covey_future **future);

#endif
