/* How many CPUs this process may use. */
#include "linux/cpus.h"

#include "linux/cgroup.h"

#include <sched.h>

/* Linux's largest NR_CPUS. */
#define MOST_CPUS 8192

int covey__usable_cpus(void)
{
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    int cpus = CPU_COUNT_S(sizeof allowed, allowed);
    int quota = covey__cgroup_cpus(COVEY__OWN_CGROUP_FILES);
    return cpus < quota ? cpus : quota;
}
