/* Bytes in an anonymous file, for handing to another process as a descriptor. */
#include "ipc/byte_file.h"

#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memory.h"

#include <unistd.h>

static int transfer(int fd, char *data, size_t size, bool writing)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = writing ? pwrite(fd, data + done, size - done, (off_t)done)
                                : pread(fd, data + done, size - done, (off_t)done);
        if (moved > 0)
            done += (size_t)moved;
        else if (moved == 0 || errno != EINTR)
            return covey__system_error(moved == 0 ? EIO : errno, "copy through shared memory");
    }
    return COVEY_OK;
}

int covey__byte_file_new(const void *data, size_t size)
{
    int fd = covey__memfd_new("covey-bytes", size);
    int status = fd < 0 ? fd : transfer(fd, (char *)data, size, true);
    if (status == COVEY_OK)
        return fd;
    covey__close(&fd);
    return status;
}

int covey__byte_file_read(int fd, void *data, size_t size)
{
    return transfer(fd, data, size, false);
}
