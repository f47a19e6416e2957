/* The demo, on whichever pool it is given. */
#ifndef DEMO_H
#define DEMO_H

#include <covey.h>

/* Takes main()'s arguments, which may name a folder, and returns its exit status. */
int demo_main(int argc, char **argv, covey_pool *pool);

#endif
