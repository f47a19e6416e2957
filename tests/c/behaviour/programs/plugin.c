/* A library with one task, which returns the edition that it was built as. */
#include <covey.h>

int plugin_task(covey_task *task, const void *arg, size_t size)
{
    (void)arg;
    (void)size;
    return covey_return(task, &(int64_t){EDITION}, sizeof(int64_t));
}
