/* Running an external program as a child that starts without its parent's memory. */
#ifndef COVEY_LINUX_PROCESS_EXEC_H
#define COVEY_LINUX_PROCESS_EXEC_H

#include <stddef.h>

/* One block from malloc(), which holds all that it points at. Each list ends with NULL. */
struct covey__program {
    size_t size;  /* of the block */
    char **paths; /* where to look for it, in order */
    char **argv;
    char **env;
    char *folder; /* or NULL */
};

/*
 * Runs the program as a child that dies with the caller, and returns its pid or a status. The
 * caller is a single-threaded process of the library's own: this changes its folder, and leaves it
 * unable to fork again.
 */
int covey__program_spawn(const struct covey__program *program);

#endif
