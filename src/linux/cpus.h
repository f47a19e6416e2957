/* How many CPUs this process may use. */
#ifndef COVEY_LINUX_CPUS_H
#define COVEY_LINUX_CPUS_H

#include "embed/system.h"

#endif
