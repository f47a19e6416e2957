/* Commands that have travelled as bytes. */
#ifndef COVEY_IPC_COMMAND_H
#define COVEY_IPC_COMMAND_H

#include <covey.h>

/* covey_command_start() for what covey_command_pack() has made. */
int covey__command_start_packed(const char *arg, size_t size, covey_future **future);

#endif
