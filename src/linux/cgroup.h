/*
 * The limits that control groups put on a process: the tightest of its groups and their ancestors.
 * The arguments are the paths of that process's "cgroup" and "mountinfo" files.
 */
#ifndef COVEY_LINUX_CGROUP_H
#define COVEY_LINUX_CGROUP_H

#include <stdint.h>

#define COVEY__OWN_CGROUP_FILES "/proc/self/cgroup", "/proc/self/mountinfo"

/* The CPU quota, rounded up, or INT_MAX. */
int covey__cgroup_cpus(const char *cgroup_file, const char *mountinfo_file);

/* The limit on resident bytes. Where there is none, it is more than any machine has. */
uint64_t covey__cgroup_memory(const char *cgroup_file, const char *mountinfo_file);

#endif
