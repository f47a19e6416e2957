/* The calling thread's state: see this_thread.h. */
#include "os/this_thread.h"

#include "os/inlining.h"

COVEY__OUT_OF_LINE struct covey__this_thread *covey__this_thread(void)
{
    static _Thread_local struct covey__this_thread state;
    return &state;
}
