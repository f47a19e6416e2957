/* The frames of the code that a signal has interrupted, as text. */
#ifndef COVEY_DEBUG_BACKTRACE_H
#define COVEY_DEBUG_BACKTRACE_H

#include "embed/processes.h"

#include <stdatomic.h>
#include <stdint.h>

/* It has no terminator. `size` rises line by line, so a writer that is killed leaves whole ones. */
struct covey__stack_text {
    _Atomic uint32_t size;
    char bytes[COVEY__STACK_TEXT_SIZE];
};

/* Loads the unwinder, which a signal handler could not do safely. A fork inherits that. */
void covey__backtrace_prepare(void);

/*
 * Writes a line for each frame, the innermost first, up to the one that returns to `outermost`.
 * `context` is a signal handler's third argument. It is async-signal-safe, and one thread may be in
 * it at a time. A corrupt stack can make it fault.
 */
void covey__backtrace_write(struct covey__stack_text *text, void *context, const void *outermost);

/* For the handler of such a fault: does not return if the frames so far can still be written. */
void covey__backtrace_recover(void);

#endif
