/* A file of Trace Event JSON to which several pools, in several processes, add events. */
#include "debug/trace_file.h"

#include "base/clock.h"
#include "base/error.h"
#include "linux/descriptor.h"
#include "linux/memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The start is a time of day, on which the machines of a cluster agree. */
#define BEFORE_START "{\"otherData\":{\"start_ns\":\""
#define AFTER_START                                                                                \
    "\"},\"traceEvents\":[\n{\"name\":\"covey\",\"ph\":\"M\",\"pid\":0,\"tid\":0,\"args\":{}}"
#define END_SIZE (sizeof COVEY__TRACE_END - 1)

/* A writer that holds its lock for longer has been stopped, and must not stop the others. */
#define LOCK_TIMEOUT_NS COVEY_SECONDS(2)

/* The bytes whose locks stand for these rights. */
enum {
    USING,
    WRITING
};

/* Returns false if another has it. Where there are no locks, everybody gets each. */
static bool try_lock(int fd, off_t byte, short type)
{
    return covey__range_lock(fd, (uint64_t)byte, 1, type) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static void lock_for_writing(int fd)
{
    int64_t deadline = covey__deadline(LOCK_TIMEOUT_NS);
    while (!try_lock(fd, WRITING, F_WRLCK) && !covey__passed(deadline))
        covey__sleep(COVEY_MS(0.1));
}

/* Past the file size limit it fails without SIGXFSZ. */
static bool write_at(int fd, const char *text, size_t size, uint64_t offset)
{
    if (offset + size > covey__file_size_limit()) {
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < size;) {
        ssize_t length = pwrite(fd, text + done, size - done, (off_t)(offset + done));
        if (length <= 0 && errno != EINTR)
            return false;
        done += length > 0 ? (size_t)length : 0;
    }
    return true;
}

/* 0 if the file is no trace. */
static int64_t read_start(int fd)
{
    char text[sizeof BEFORE_START + 20] = "";
    if (pread(fd, text, sizeof text - 1, 0) < 0 ||
        strncmp(text, BEFORE_START, strlen(BEFORE_START)) != 0)
        return 0;
    return strtoll(text + strlen(BEFORE_START), NULL, 10);
}

static bool start_anew(int fd, int64_t start)
{
    char text[256];
    int size = snprintf(text, sizeof text, "%s%lld%s", BEFORE_START, (long long)start,
                        AFTER_START COVEY__TRACE_END);
    return (ftruncate(fd, 0) == 0 || errno == EINVAL) && write_at(fd, text, (size_t)size, 0);
}

/* The file that this process uses until it exits, or 0. */
static _Atomic uint64_t used_key;

static uint64_t key_of(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return 0;
    return (uint64_t)getpid() << 42 ^ status.st_dev << 32 ^ status.st_ino;
}

/* Where there are no locks, as under gVisor, only this process's own use is known. */
static bool is_in_use(int fd)
{
    uint64_t key = key_of(fd);
    return (key != 0 && key == atomic_load(&used_key)) || !try_lock(fd, USING, F_WRLCK);
}

/* A mapping keeps the file's lock after its descriptor is closed, and no child inherits it. */
static void use_until_exit(int fd)
{
    try_lock(fd, USING, F_RDLCK);
    uint64_t key = key_of(fd);
    if (key != 0 && atomic_exchange(&used_key, key) != key)
        covey__map(&(void *){NULL}, fd, 0, 1, COVEY__READ_ONLY);
}

static int refuse(const char *path)
{
    int error = errno;
    char what[1024];
    snprintf(what, sizeof what, "write the trace to %.900s, which COVEY_TRACE names", path);
    return covey__system_error(error, what);
}

int covey__trace_file_open(struct covey__trace_file *file, const char *path)
{
    file->fd = covey__own_fd(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));
    if (file->fd < 0)
        return refuse(path);
    lock_for_writing(file->fd);
    struct timespec time_of_day;
    clock_gettime(CLOCK_REALTIME, &time_of_day);
    int64_t now = covey__nanoseconds(time_of_day);
    int64_t monotonic = covey__now();
    int64_t start = is_in_use(file->fd) ? read_start(file->fd) : 0;
    int status = start != 0 || start_anew(file->fd, now) ? COVEY_OK : refuse(path);
    file->start_ns = start != 0 ? monotonic - (now - start) : monotonic;
    if (status == COVEY_OK)
        use_until_exit(file->fd);
    try_lock(file->fd, WRITING, F_UNLCK);
    if (status != COVEY_OK)
        covey__close(&file->fd);
    return status;
}

bool covey__trace_file_add(const struct covey__trace_file *file, char *events, size_t size)
{
    memcpy(events + size, COVEY__TRACE_END, END_SIZE);
    lock_for_writing(file->fd);
    off_t length = lseek(file->fd, 0, SEEK_END);
    bool added = false;
    if (length > (off_t)END_SIZE) {
        uint64_t end = (uint64_t)length - END_SIZE;
        added = write_at(file->fd, events, size + END_SIZE, end);
        if (!added && ftruncate(file->fd, length) == 0)
            write_at(file->fd, COVEY__TRACE_END, END_SIZE, end);
    }
    try_lock(file->fd, WRITING, F_UNLCK);
    return added;
}
