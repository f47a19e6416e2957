/* Bytes in an anonymous file, for handing to another process as a descriptor. */
#ifndef COVEY_IPC_BYTE_FILE_H
#define COVEY_IPC_BYTE_FILE_H

#include <stddef.h>

/* Returns a descriptor that reads from the start of a copy of `data`, or a status. */
int covey__byte_file_new(const void *data, size_t size);

int covey__byte_file_read(int fd, void *data, size_t size);

#endif
