/* Put before every source of a coverage build: workers leave by _exit(), which saves no counts. */
#include <unistd.h>

void __gcov_dump(void);

#define _exit(code) (__gcov_dump(), _exit(code))
