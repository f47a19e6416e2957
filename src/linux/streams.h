/* The process's stdio streams. */
#ifndef COVEY_LINUX_STREAMS_H
#define COVEY_LINUX_STREAMS_H

/* Writes out what any stream has buffered. It takes nanoseconds when none has anything. */
void covey__flush_streams(void);

#endif
