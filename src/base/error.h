/* Failure messages, and the checks that public calls make on what they are given. */
#ifndef COVEY_BASE_ERROR_H
#define COVEY_BASE_ERROR_H

#include <covey.h>

#include <errno.h>
#include <stdarg.h>

/* Room for the longest message and its terminator. */
#define COVEY__MESSAGE_SIZE 4001

/* Sets this thread's covey_last_error(). The arguments may include that text itself. */
void covey__set_error(const char *format, ...) COVEY__PRINTF(1, 2);

/* The same, yielding `status`: a macro, so that static analysis sees which status it is. */
#define covey__error(status, ...) (covey__set_error(__VA_ARGS__), (status))

/* The system's words for an errno value, which may or may not be put in `buffer`. */
const char *covey__errno_text(int error, char *buffer, size_t size);

/* Sets the message "cannot WHAT: CAUSE" for an errno value. */
void covey__set_system_error(int error, const char *what);

/* The same, returning COVEY_ENOMEM or COVEY_ESYSTEM. */
static inline int covey__system_error(int error, const char *what)
{
    covey__set_system_error(error, what);
    return error == ENOMEM ? COVEY_ENOMEM : COVEY_ESYSTEM;
}

/* Formats a user's message into `text`, cutting between characters. Returns its length. */
size_t covey__format_message(char text[COVEY__MESSAGE_SIZE], const char *format, va_list arguments)
    COVEY__PRINTF(2, 0);

/* Copies a caller's options, which may be NULL, older or newer, into a full-sized struct. */
int covey__read_options(void *options, size_t size, const void *given, const char *type);

/* Copies as much of a full-sized report as the caller's struct holds, and zeroes any more. */
int covey__write_report(void *given, const void *report, size_t size, const char *type);

#endif
