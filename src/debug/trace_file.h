/*
 * A file of Trace Event JSON to which several pools, in several processes, add events.
 *
 * It is a whole JSON document after each write, so a program that is killed leaves one that opens.
 * A process uses it from its first pool until it exits, and whoever finds it unused starts it anew.
 */
#ifndef COVEY_DEBUG_TRACE_FILE_H
#define COVEY_DEBUG_TRACE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What ends the file. A writer leaves room for it behind its events. */
#define COVEY__TRACE_END "\n]}\n"

struct covey__trace_file {
    int fd;
    int64_t start_ns; /* the time 0 of all events, on this machine's monotonic clock */
};

int covey__trace_file_open(struct covey__trace_file *file, const char *path);

/* Adds events, each of which starts with a comma. If they do not fit, the file stays as it was. */
bool covey__trace_file_add(const struct covey__trace_file *file, char *events, size_t size);

#endif
