/* Making a command ready for execve(). */
#ifndef COVEY_IPC_PROGRAM_H
#define COVEY_IPC_PROGRAM_H

#include "linux/process/exec.h"

#include <covey/ipc.h>

int covey__program_new(struct covey__program **program, const covey_command *command);

#endif
