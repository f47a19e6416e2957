/* How often a rank looks for messages. */
#include "embed/mpi.h"

#include "base/clock.h"

#define QUIET_PER_SLEEP 8
#define SHORTEST_SLEEP_NS INT64_C(30000)
#define LONGEST_SLEEP_NS COVEY_MS(4)

void covey__polling_pause(struct covey__polling *polling, bool active,
                          const struct covey__wait *wakeup)
{
    if (active) {
        *polling = (struct covey__polling){0};
        return;
    }
    if (covey__spin(&polling->spin))
        return;
    int64_t now = covey__now();
    if (polling->quiet_since == 0)
        polling->quiet_since = now;
    int64_t duration = covey__sooner(
        SHORTEST_SLEEP_NS + (now - polling->quiet_since) / QUIET_PER_SLEEP, LONGEST_SLEEP_NS);
    if (wakeup)
        covey__wait_asleep(
            &(struct covey__wait){wakeup->word, wakeup->mask, wakeup->seen, now + duration});
    else
        covey__sleep(duration);
}

int covey__polling_await(MPI_Request *request)
{
    struct covey__polling polling = {0};
    for (;;) {
        int done = 0;
        int error = MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (done || error != MPI_SUCCESS)
            return error;
        covey__polling_pause(&polling, false, NULL);
    }
}
