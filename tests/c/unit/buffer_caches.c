/* Which large buffers stay warm. One that was kept still has its bytes; a fresh one is zero. */
#include "support/test.h"

#include "cache/buffer_cache.h"

#define SIZE ((size_t)1 << 20)

/* Returns whether the stash had kept a buffer of that size, and leaves one there. */
static bool use(struct covey__buffer_cache *buffer_cache, size_t size)
{
    unsigned char *buffer = covey__buffer_new(buffer_cache, size);
    assert_non_null(buffer);
    bool was_kept = buffer[0] != 0;
    buffer[0] = 1;
    covey__buffer_free(buffer);
    return was_kept;
}

TEST(a_trim_spares_the_buffers_that_are_in_steady_use)
{
    struct covey__buffer_cache *buffer_cache = covey__buffer_cache_new();
    assert_false(use(buffer_cache, SIZE));
    assert_false(use(buffer_cache, 4 * SIZE));
    for (int i = 0; i < 3; i++) {
        covey__buffer_cache_trim(buffer_cache, false);
        assert_true(use(buffer_cache, SIZE));
    }
    assert_false(use(buffer_cache, 4 * SIZE));
    covey__buffer_cache_free(buffer_cache);
}

TEST(a_stash_that_nobody_uses_keeps_nothing_after_two_trims)
{
    struct covey__buffer_cache *buffer_cache = covey__buffer_cache_new();
    use(buffer_cache, SIZE);
    covey__buffer_cache_trim(buffer_cache, false);
    assert_true(covey__buffer_cache_in_use(buffer_cache));
    covey__buffer_cache_trim(buffer_cache, false);
    assert_false(covey__buffer_cache_in_use(buffer_cache));
    assert_false(use(buffer_cache, SIZE));
    covey__buffer_cache_free(buffer_cache);
}

TEST(a_whole_window_of_buffers_stays_warm)
{
    for (size_t size = SIZE / 64; size <= SIZE; size *= 8) {
        struct covey__buffer_cache *buffer_cache = covey__buffer_cache_new();
        unsigned char *buffers[64];
        for (size_t i = 0; i < COUNT(buffers); i++) {
            assert_non_null(buffers[i] = covey__buffer_new(buffer_cache, size));
            buffers[i][0] = (unsigned char)(i + 1);
        }
        for (size_t i = 0; i < COUNT(buffers); i++)
            covey__buffer_free(buffers[i]);
        assert_true(covey__buffer_cache_in_use(buffer_cache));
        for (size_t i = COUNT(buffers); i-- > 0;) {
            assert_ptr_equal(covey__buffer_new(buffer_cache, size), buffers[i]);
            assert_int_equal(buffers[i][0], i + 1);
        }
        covey__buffer_cache_free(buffer_cache);
        for (size_t i = 0; i < COUNT(buffers); i++)
            covey__buffer_free(buffers[i]);
    }
}
