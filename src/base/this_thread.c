/* The calling thread's state: see this_thread.h. */
#include "base/this_thread.h"

#include "base/inlining.h"

COVEY__OUT_OF_LINE struct covey__this_thread *covey__this_thread(void)
{
    static _Thread_local struct covey__this_thread state;
    return &state;
}
