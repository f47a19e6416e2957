/* How often a rank looks for messages. */
#include "mpi/pace.h"

#include "os/clock.h"

#define QUIET_PER_NAP 8
#define SHORTEST_NAP_NS INT64_C(30000)
#define LONGEST_NAP_NS COVEY_MS(4)

void covey__pace_rest(struct covey__pace *pace, bool active, const struct covey__wait *alarm)
{
    if (active) {
        *pace = (struct covey__pace){0};
        return;
    }
    if (covey__spin(&pace->spin))
        return;
    int64_t now = covey__now();
    if (pace->quiet_since == 0)
        pace->quiet_since = now;
    int64_t nap =
        covey__sooner(SHORTEST_NAP_NS + (now - pace->quiet_since) / QUIET_PER_NAP, LONGEST_NAP_NS);
    if (alarm)
        covey__wait_asleep(&(struct covey__wait){alarm->word, alarm->mask, alarm->seen, now + nap});
    else
        covey__sleep(nap);
}

int covey__pace_await(MPI_Request *request)
{
    struct covey__pace pace = {0};
    for (;;) {
        int done = 0;
        int error = MPI_Test(request, &done, MPI_STATUS_IGNORE);
        if (done || error != MPI_SUCCESS)
            return error;
        covey__pace_rest(&pace, false, NULL);
    }
}
