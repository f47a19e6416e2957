/* The arena, without a pool. */
#include "backend/process/owner/arena.h"

#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int64_t bytes_allocated(const struct covey__arena *arena)
{
    struct stat file;
    require(fstat(arena->fd, &file) == 0);
    return file.st_blocks * 512;
}

/* A write that has to allocate is one that strict overcommit could answer with SIGBUS. */
TEST(an_arena_block_has_its_pages_before_it_is_written)
{
    static struct covey__arena arena;
    static struct covey__blob blobs[256];
    const char *given = getenv("COVEY_TEST_SEED");
    unsigned seed = given ? (unsigned)strtoul(given, NULL, 10) : (unsigned)now_ns();
    printf("COVEY_TEST_SEED=%u\n", seed);
    assert_ok(covey__arena_open(&arena));
    for (int step = 0; step < 5000; step++) {
        struct covey__blob *blob = &blobs[(size_t)rand_r(&seed) % COUNT(blobs)];
        if (blob->data)
            covey__arena_discard(&arena, blob);
        if (step % 500 < 2)
            covey__arena_trim(&arena);
        size_t most = (size_t)128 << rand_r(&seed) % 12;
        *blob = (struct covey__blob){.size = 1 + (size_t)rand_r(&seed) % most};
        assert_ok(covey__arena_store(&arena, blob));
        int64_t before = bytes_allocated(&arena);
        memset(blob->data, 1, blob->size);
        memset(&arena.header->descriptors[step % COVEY__BOARD_SIZE], 1, 1);
        assert_int_equal(bytes_allocated(&arena), before);
    }
    covey__arena_close(&arena);
}
