/* The demo on this machine's CPUs. */
#include "demo.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    covey_main();

    covey_pool *pool;
    if (covey_pool_new(&pool, NULL) != COVEY_OK) {
        fprintf(stderr, "demo: %s\n", covey_last_error());
        return 1;
    }
    int status = demo_main(argc, argv, pool);
    covey_pool_free(pool);
    return status;
}
