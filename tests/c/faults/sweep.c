/* Repeats a piece of work with each of its allocations and system calls refused in turn. */
#include "faults/sweep.h"

#include "faults/common.h"
#include "faults/seam.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

/* Calls that wait are made a number of times that depends on the timing, and may have no end. */
#define MOST_PASSES_OF_A_WAIT 16

bool worked(int status)
{
    if (status >= COVEY_OK)
        return true;
    require(status == COVEY_ENOMEM || status == COVEY_ESYSTEM);
    require(strstr(covey_last_error(), "cannot"));
    return false;
}

/* Returns whether the call was used often enough to be refused. */
static bool try_with(void (*work)(void), const struct call *call, int passes, bool lasting)
{
    struct holdings before = take_holdings();
    start_refusing(call, passes, lasting);
    work();
    bool refused = stop_refusing();
    bool leaves_a_zombie = waitpid(-1, NULL, WNOHANG) > 0;
    require(!leaves_a_zombie || (lacks_pidfds() && strcmp(call->name, "waitid") == 0));
    await_holdings(before);
    require(count_leaks() == 0); /* only now, since a process's thread outlasts its future */
    return refused;
}

int refuse_each_in_turn(void (*work)(void), bool lasting, const char *spared)
{
    int refusals = 0;
    for (const struct call *call = refusable_calls; call; call = call->next) {
        if (spared && strcmp(call->name, spared) == 0)
            continue;
        int passes = 0;
        printf("%s:", call->name);
        fflush(stdout);
        while ((call->can_last || (!lasting && passes < MOST_PASSES_OF_A_WAIT)) &&
               try_with(work, call, passes, lasting))
            passes++;
        printf(" %d\n", passes);
        refusals += passes;
    }
    return refusals;
}
