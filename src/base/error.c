/* Failure messages, and the checks that public calls make on what they are given. */
#include "base/error.h"

#include "base/inlining.h"

#include <stdio.h>
#include <string.h>

/* A size field beyond this is an uninitialised struct, not a later version. */
#define LARGEST_STRUCT 4096

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

static _Thread_local char last_error[512];

const char *covey_version(void)
{
    return VERSION(COVEY_VERSION_MAJOR, COVEY_VERSION_MINOR, COVEY_VERSION_PATCH);
}

const char *covey_strerror(int status)
{
    switch ((enum covey_status)status) {
    case COVEY_OK:
        return "success";
    case COVEY_EINVAL:
        return "invalid argument";
    case COVEY_ENOMEM:
        return "out of memory";
    case COVEY_ESYSTEM:
        return "the system refused";
    case COVEY_ETOOBIG:
        return "past a limit";
    case COVEY_ENOTSUP:
        return "not supported";
    case COVEY_ETIMEDOUT:
        return "the wait ran out";
    case COVEY_ECLOSED:
        return "closed";
    case COVEY_EEND:
        return "no more items";
    case COVEY_ETOOLATE:
        return "the task has already started or ended";
    case COVEY_EFORKED:
        return "the handle belongs to another process";
    case COVEY_EDEADLOCK:
        return "the caller would wait for itself";
    case COVEY_ENOTFOUND:
        return "not found";
    case COVEY_ECHANGED:
        return "the value is not the expected one";
    case COVEY_EFAILED:
        return "the task failed";
    case COVEY_ECANCELLED:
        return "the task was cancelled";
    case COVEY_ESTOPPED:
        return "the task was stopped";
    case COVEY_ECRASHED:
        return "the task's process died";
    case COVEY_EOVERTIME:
        return "the task ran past its time limit";
    case COVEY_EBROKEN:
        return "the pool or promise is broken";
    }
    return "unknown status";
}

const char *covey_last_error(void)
{
    return last_error;
}

/* Formats into `text`, and drops a UTF-8 sequence that the end of the buffer would cut. */
COVEY__PRINTF(3, 0)
static size_t format_whole(char *text, size_t room, const char *format, va_list arguments)
{
    int wanted = format ? vsnprintf(text, room, format, arguments) : 0;
    size_t length = wanted < 0 ? 0 : (size_t)wanted;
    if (length >= room) {
        length = room - 1;
        size_t lead = length - 1;
        while (length - lead < 4 && ((unsigned char)text[lead] & 0xC0) == 0x80)
            lead--;
        unsigned char first = (unsigned char)text[lead];
        size_t needed = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : first >= 0xC0 ? 2 : 1;
        if (lead + needed > length)
            length = lead;
    }
    text[length] = '\0';
    return length;
}

size_t covey__format_message(char text[COVEY__MESSAGE_SIZE], const char *format, va_list arguments)
{
    return format_whole(text, COVEY__MESSAGE_SIZE, format, arguments);
}

void covey__set_error(const char *format, ...)
{
    char text[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    size_t length = format_whole(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, length + 1);
}

const char *covey__errno_text(int error, char *buffer, size_t size)
{
#ifdef __GLIBC__
    return strerror_r(error, buffer, size);
#else
    return strerror_r(error, buffer, size) == 0 ? buffer : "unknown error";
#endif
}

COVEY__OUT_OF_LINE void covey__set_system_error(int error, const char *what)
{
    char buffer[128];
    const char *hint = error == EMFILE   ? " (out of descriptors: see ulimit -n)"
                       : error == EAGAIN ? " (out of processes or threads: see ulimit -u)"
                       : error == EFBIG  ? " (past the file size limit: see ulimit -f)"
                                         : "";
    covey__set_error("cannot %s: %s%s", what, covey__errno_text(error, buffer, sizeof buffer),
                     hint);
}

static int read_size(const void *given, const char *type, size_t *size)
{
    uint64_t field;
    memcpy(&field, given, sizeof field);
    if (field < sizeof field || field > LARGEST_STRUCT || field % sizeof field != 0)
        return covey__error(COVEY_EINVAL, "the size in a %s is wrong: start from its _INIT macro",
                            type);
    *size = (size_t)field;
    return COVEY_OK;
}

int covey__read_options(void *options, size_t size, const void *given, const char *type)
{
    memset(options, 0, size);
    if (given) {
        size_t given_size;
        int status = read_size(given, type, &given_size);
        if (status != COVEY_OK)
            return status;
        for (size_t i = size; i < given_size; i++) {
            if (((const unsigned char *)given)[i] != 0)
                return covey__error(COVEY_ENOTSUP, "a %s sets a field that covey %s does not have",
                                    type, covey_version());
        }
        memcpy(options, given, given_size < size ? given_size : size);
    }
    uint64_t field = size;
    memcpy(options, &field, sizeof field);
    return COVEY_OK;
}

int covey__write_report(void *given, const void *report, size_t size, const char *type)
{
    if (!given)
        return COVEY_OK;
    size_t given_size;
    int status = read_size(given, type, &given_size);
    if (status != COVEY_OK)
        return status;
    uint64_t filled = given_size < size ? given_size : size;
    memset(given, 0, given_size);
    memcpy(given, report, (size_t)filled);
    memcpy(given, &filled, sizeof filled);
    return COVEY_OK;
}
