/* Which large buffers stay warm. One that was kept still has its bytes; a fresh one is zero. */
#include "support/test.h"

#include "os/stash.h"

#define SIZE ((size_t)1 << 20)

/* Returns whether the stash had kept a buffer of that size, and leaves one there. */
static bool use(struct covey__stash *stash, size_t size)
{
    unsigned char *buffer = covey__buffer_new(stash, size);
    assert_non_null(buffer);
    bool was_kept = buffer[0] != 0;
    buffer[0] = 1;
    covey__buffer_free(buffer);
    return was_kept;
}

TEST(a_trim_spares_the_buffers_that_are_in_steady_use)
{
    struct covey__stash *stash = covey__stash_new();
    assert_false(use(stash, SIZE));
    assert_false(use(stash, 4 * SIZE));
    for (int i = 0; i < 3; i++) {
        covey__stash_trim(stash, false);
        assert_true(use(stash, SIZE));
    }
    assert_false(use(stash, 4 * SIZE));
    covey__stash_free(stash);
}

TEST(a_stash_that_nobody_uses_keeps_nothing_after_two_trims)
{
    struct covey__stash *stash = covey__stash_new();
    use(stash, SIZE);
    covey__stash_trim(stash, false);
    assert_true(covey__stash_in_use(stash));
    covey__stash_trim(stash, false);
    assert_false(covey__stash_in_use(stash));
    assert_false(use(stash, SIZE));
    covey__stash_free(stash);
}
