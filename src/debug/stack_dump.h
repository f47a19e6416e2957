/*
 * A worker's signal handlers, which write its stack where its owner can read it: when it crashes,
 * and when it is asked to. They cost nothing until then.
 */
#ifndef COVEY_DEBUG_STACK_DUMP_H
#define COVEY_DEBUG_STACK_DUMP_H

#include "debug/backtrace.h"
#include "linux/sync.h"

#include <signal.h>

/* In shared memory. The worker's handlers write it. */
struct covey__stack_dump {
    covey__futex answers;      /* counts the requests that it has finished with */
    _Atomic uint32_t is_crash; /* otherwise the text answers a request */
    struct covey__stack_text text;
};

struct covey__stack_dump_options {
    struct covey__stack_dump *dump;
    int flag_fd;           /* raised after each answer */
    const void *outermost; /* see covey__backtrace_write() */

    /*
     * -1 for the native frames. Otherwise a file to which an interpreter's own handlers, installed
     * on top of these, have written its stack before they pass the signal on.
     */
    int source_fd;
    bool echoes; /* a crash's text from there goes to stderr too */
};

/*
 * Installs them. After a crash's dump the signal takes the course that it would have taken, to a
 * sanitizer's report or a core dump. With a `source_fd`, faults are left alone if anything handles
 * them already, as a virtual machine may in its normal work. Returns whether it handles faults.
 */
bool covey__stack_dump_install(struct covey__stack_dump_options options);

/* Answers all later requests with no text. */
void covey__stack_dump_decline(void);

#endif
