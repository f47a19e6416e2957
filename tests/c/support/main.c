/* The main() of a test program that has none of its own. */
#include "support/test.h"

int main(int argc, char **argv)
{
    covey_main();
    return run_cases(argc, argv, local_backends, COUNT(local_backends));
}
