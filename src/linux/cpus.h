/* How many CPUs this process may use. */
#ifndef COVEY_LINUX_CPUS_H
#define COVEY_LINUX_CPUS_H

#include "embed/system.h"

/*
 * The tightest CPU quota, rounded up, of a process's cgroups and their ancestors, or INT_MAX.
 * The arguments are the paths of that process's "cgroup" and "mountinfo" files.
 */
int covey__cgroup_cpus(const char *cgroup_file, const char *mountinfo_file);

#endif
