/* The process's stdio streams. */
#include "linux/streams.h"

#include <stdio.h>
#include <stdio_ext.h>

#ifdef __GLIBC__
/*
 * fflush(NULL) locks each stream, so it would wait for a thread that is blocked reading one. glibc
 * exports its list of streams, newest first, but no longer declares these in a header.
 */
FILE *first_stream(void) __asm__("_IO_iter_begin");
void lock_stream_list(void) __asm__("_IO_list_lock");
void unlock_stream_list(void) __asm__("_IO_list_unlock");

static void flush_if_pending(FILE *stream)
{
    if (__fpending(stream) > 0)
        fflush(stream);
}

/* ThreadSanitizer cannot see the lock on the list, which is inside glibc. */
__attribute__((no_sanitize("thread"))) void covey__flush_streams(void)
{
    if (first_stream() == stderr && stderr->_chain == stdout && stdout->_chain == stdin &&
        !stdin->_chain) {
        flush_if_pending(stderr);
        flush_if_pending(stdout);
        return;
    }
    lock_stream_list();
    for (FILE *stream = first_stream(); stream; stream = stream->_chain)
        flush_if_pending(stream);
    unlock_stream_list();
}
#else
void covey__flush_streams(void)
{
    fflush(NULL);
}
#endif
