/* The report of a process that has ended, kept in its future's payload. */
#ifndef COVEY_IPC_REPORT_H
#define COVEY_IPC_REPORT_H

#include "future/future.h"

#include <covey/ipc.h>

/*
 * Makes the payload of a future that has not ended. It starts with `message` and its terminator, so
 * it serves both as a result and as a failure. Returns false if memory is short.
 */
bool covey__report_store(covey_future *future, const covey_process_report *report,
                         const char *message);

/* Reads an ended future's payload, which may have come from a worker. False if it is no report. */
bool covey__report_load(const covey_future *future, covey_process_report *report);

#endif
