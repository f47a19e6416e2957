/* Huge payloads of which only a few marks are written. */
#include "support/marks.h"
#include "support/test.h"

#include <sys/mman.h>
#include <unistd.h>

#define MARK_STRIDE ((size_t)256 << 20)

static size_t mark_size(size_t left)
{
    return left < 4099 ? left : 4099;
}

static void put_marks(char *data, size_t size)
{
    for (size_t at = 0; at < size; at += MARK_STRIDE)
        fill_pattern(data + at, mark_size(size - at), at);
}

static bool has_marks(const char *data, size_t size)
{
    bool whole = true;
    for (size_t at = 0; whole && at < size; at += MARK_STRIDE)
        whole = has_pattern(data + at, mark_size(size - at), at);
    return whole;
}

static TASK(answer_marks_with_marks)
{
    require(has_marks(arg, size));
    char *result = covey_return_buffer(task, size);
    if (result)
        put_marks(result, size);
    return 0;
}

void skip_without_memory_for(unsigned copies, uint64_t size)
{
    if (sizeof(size_t) < 8 ||
        (uint64_t)sysconf(_SC_PHYS_PAGES) < copies * size / (uint64_t)getpagesize())
        skip();
}

void exchange_marks(covey_pool *pool, size_t size)
{
    char *arg = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(arg != MAP_FAILED);
    put_marks(arg, size);
    covey_future *future = submit(pool, answer_marks_with_marks, arg, size);
    munmap(arg, size);
    const void *data;
    size_t result_size;
    assert_ok(covey_future_result(future, COVEY_FOREVER, &data, &result_size));
    assert_int_equal(result_size, size);
    assert_true(has_marks(data, size));
    covey_future_free(future);
}
