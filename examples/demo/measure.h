/* The demo's work, which knows nothing of pools: how far a file would compress. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stdint.h>

struct measure {
    uint64_t bytes;
    uint64_t packed_bits; /* with repeats replaced by references, as in LZ77 */
};

/* Returns 0 or an errno value. With a NULL `measure` it only reads the file. */
int measure_file(const char *path, struct measure *measure);

#endif
