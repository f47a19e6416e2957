/*
 * The fork server: a process with one thread, from which every worker of a pool is forked, so that
 * replacements start from the same state as the first. As their parent it kills and reaps them.
 */
#ifndef COVEY_BACKEND_PROCESS_LAUNCH_SERVER_H
#define COVEY_BACKEND_PROCESS_LAUNCH_SERVER_H

#include "backend/process/board.h"

/* In a fresh run of the program it holds the server's socket and the arena's descriptor. */
#define COVEY__SERVER_VARIABLE "COVEY_FORK_SERVER"

/* What the owner asks. */
struct covey__server_request {
    enum {
        COVEY__REQUEST_START,
        COVEY__REQUEST_STACK,
        COVEY__REQUEST_TERMINATE,
        COVEY__REQUEST_KILL,
        COVEY__REQUEST_QUIT
    } kind;
    int32_t index;
    uint64_t mark; /* of the worker meant */
};

/* What the server says. */
struct covey__server_report {
    enum {
        COVEY__REPORT_STARTED,
        COVEY__REPORT_REFUSED, /* a worker could not start or, with an index of -1, the server */
        COVEY__REPORT_EXITED
    } kind;
    int32_t index;
    int32_t pid;
    int32_t status;
    struct covey__exit exit;
    char message[200];
};

/* Serves in a child of the owner that has every signal blocked. */
_Noreturn void covey__server_main(int socket, int arena_fd, bool forked);

/* Whether the program has called covey_main(). */
bool covey__server_can_exec(void);

#endif
