/* The arena under a file size limit. */
#include "process/arena.h"

#include "support/test.h"

#include <sys/resource.h>

#define MIB ((size_t)1 << 20)
#define LIMIT (16 * MIB)
#define HELD 512

static struct covey__arena arena;
static struct covey__blob blobs[HELD];
static size_t stored;
static size_t discarded;

static void discard_oldest(void)
{
    require(discarded < stored);
    struct covey__blob *blob = &blobs[discarded % HELD];
    require(has_pattern(blob->data, blob->size, discarded++));
    covey__arena_discard(&arena, blob);
}

/* Returns how often it found no room. */
static int store(size_t size)
{
    if (stored - discarded == HELD)
        discard_oldest();
    struct covey__blob *blob = &blobs[stored % HELD];
    *blob = (struct covey__blob){.size = size};
    int refusals = 0;
    int status;
    for (; (status = covey__arena_store(&arena, blob)) == COVEY__EFULL; refusals++)
        discard_oldest();
    require(status == COVEY_OK);
    fill_pattern(blob->data, size, stored++);
    return refusals;
}

static void store_mixed_sizes(UNUSED void *nothing)
{
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LIMIT, LIMIT}) == 0);
    require(covey__arena_open(&arena) == COVEY_OK);
    int refusals = 0;
    for (size_t round = 0; round < 4; round++) {
        uint64_t place;
        require(covey__arena_keep(&arena, "for good", 8, &place) == COVEY_OK);
        for (size_t i = 0; i < 500; i++)
            refusals += store(100 + (i * 7919 + round) % (i % 5 == 0 ? 300000 : 9000));
        refusals += store(7 * MIB);
        covey__arena_trim(&arena);
    }
    require(refusals > 0);
    require(covey__arena_store(&arena, &(struct covey__blob){.size = LIMIT}) == COVEY_ESYSTEM);
    while (discarded < stored)
        discard_oldest();
    covey__arena_close(&arena);
}

TEST(blocks_of_mixed_sizes_below_the_file_size_limit_fit_in_the_end)
{
    run_in_child(store_mixed_sizes, NULL);
}
