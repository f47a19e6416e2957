/* The first failure of a loop. */
#include "backend/short_loop.h"

#include <stdio.h>

bool covey__loop_fail(struct covey__loop_failure *failure, int status, const char *why)
{
    int none = COVEY_OK;
    if (!atomic_compare_exchange_strong(&failure->status, &none, status))
        return false;
    snprintf(failure->why, sizeof failure->why, "%s", *why ? why : covey_strerror(status));
    return true;
}
