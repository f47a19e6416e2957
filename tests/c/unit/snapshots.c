/* Snapshots, their views, and the cache that finds repeated buffers. */
#include "support/test.h"

#include "snapshot/bulk.h"
#include "snapshot/cache.h"
#include "snapshot/view.h"
#include "support/snapshots.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE ((size_t)1 << 20)

static unsigned char bytes[20 * SIZE];

static struct covey__snapshot *patterned(size_t size, uint64_t seed)
{
    struct covey__snapshot *snapshot;
    fill_pattern(bytes, size, seed);
    assert_ok(covey__snapshot_of(&snapshot, bytes, size));
    return snapshot;
}

static struct covey__snapshot_view *view_of(const struct covey__snapshot *snapshot,
                                            enum covey__access access)
{
    struct covey__snapshot_view *view;
    assert_ok(covey__view_open(&view, &snapshot->locator, access));
    return view;
}

static void count_call(void *count)
{
    ++*(int *)count;
}

TEST(extents_never_overlap_and_all_join_again)
{
    struct covey__extents extents = {.end = 1};
    struct covey__extent taken[64] = {{0}};
    static uint16_t choices[20000][3];
    fill_pattern(choices, sizeof choices, 1);
    for (size_t step = 0; step < COUNT(choices); step++) {
        struct covey__extent *extent = &taken[choices[step][0] % COUNT(taken)];
        if (extent->end != 0)
            covey__extents_give_back(&extents, *extent);
        uint64_t size = 1 + choices[step][1] % 40;
        uint64_t alignment = choices[step][2] % 2 ? 1 : 16;
        assert_true(covey__extents_take(&extents, size, alignment, extent));
        assert_true(extent->end - size >= extent->start && (extent->end - size) % alignment == 0);
        for (size_t i = 0; i < COUNT(taken); i++)
            assert_true(&taken[i] == extent || taken[i].end <= extent->start ||
                        taken[i].start >= extent->end);
        assert_true(extents.end < COUNT(taken) * 2 * 56);
    }
    for (size_t i = 0; i < COUNT(taken); i++)
        covey__extents_give_back(&extents, taken[i]);
    assert_int_equal(extents.end, 1);
    assert_int_equal(extents.hole_count, 0);
    covey__extents_free(&extents);
}

TEST(writes_reach_other_views_only_through_a_shared_one)
{
    static const size_t sizes[] = {1, COVEY__PAGE, 5 * SIZE + 3};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct covey__snapshot *snapshot = patterned(sizes[i], 1);
        snapshot->is_written = true;
        struct covey__snapshot_view *reader = view_of(snapshot, COVEY__VIEW_READ);
        struct covey__snapshot_view *private = view_of(snapshot, COVEY__VIEW_PRIVATE);
        struct covey__snapshot_view *shared = view_of(snapshot, COVEY__VIEW_SHARED);
        assert_true(has_pattern(private->data, sizes[i], 1));
        fill_pattern(private->data, sizes[i], 2);
        assert_true(covey__view_is_dirty(private));
        assert_true(has_pattern(reader->data, sizes[i], 1));
        fill_pattern(shared->data, sizes[i], 3);
        covey__view_close(reader);
        reader = view_of(snapshot, COVEY__VIEW_READ);
        assert_true(has_pattern(reader->data, sizes[i], 3));
        covey__view_close(reader);
        covey__view_close(private);
        covey__view_close(shared);
        covey__snapshot_release(snapshot);
    }
}

TEST(a_view_outlives_its_snapshot_and_then_the_memory_goes)
{
    struct covey__snapshot *other = patterned(1, 0);
    struct covey__snapshot *snapshot = patterned(4 * SIZE, 1);
    struct covey__snapshot_locator locator = snapshot->locator;
    struct covey__snapshot_view *view = view_of(snapshot, COVEY__VIEW_PRIVATE);
    covey__snapshot_release(snapshot);
    covey__snapshot_release(patterned(4 * SIZE, 2));
    assert_true(has_pattern(view->data, 4 * SIZE, 1));

    struct covey__snapshot_view *late;
    assert_false(covey__snapshot_is_live(&locator));
    assert_refused(covey__view_open(&late, &locator, COVEY__VIEW_READ), COVEY_ENOTFOUND, "freed");
    covey__view_close(view);
    assert_true(snapshot_bytes() < SIZE);
    covey__snapshot_release(other);
}

/* Only its first bytes are written, so that it takes no more memory than they do. */
static struct covey__snapshot *sparse_result(size_t size)
{
    struct covey__snapshot *snapshot;
    assert_ok(covey__snapshot_new_for_result(&snapshot, size));
    assert_ok(covey__snapshot_write(snapshot, 0, NULL, 4 * SIZE));
    snapshot->is_result = true;
    return snapshot;
}

TEST(spares_keep_their_pages_within_the_idle_budget)
{
    struct covey__snapshot *other = patterned(1, 0);
    size_t size = covey__snapshots_idle_budget() / 4 * 3;
    struct covey__snapshot *first = sparse_result(size);
    struct covey__snapshot *second = sparse_result(size);
    size_t both = snapshot_bytes();
    covey__snapshot_release(first);
    assert_int_equal(snapshot_bytes(), both);
    covey__snapshot_release(second);
    assert_in_range(snapshot_bytes(), 4 * SIZE, both - 4 * SIZE);
    covey__snapshots_trim(true);
    assert_true(snapshot_bytes() < 4 * SIZE);
    covey__snapshot_release(other);
}

TEST(a_forked_child_keeps_a_view_until_it_is_killed)
{
    struct covey__snapshot *other = patterned(1, 0);
    struct covey__snapshot *snapshot = patterned(4 * SIZE, 1);
    struct covey__snapshot_view *view = view_of(snapshot, COVEY__VIEW_PRIVATE);
    pid_t child = fork();
    require(child >= 0);
    while (child == 0) {
        raise(SIGSTOP);
        require(has_pattern(view->data, 4 * SIZE, 1));
    }
    int status;
    require(waitpid(child, &status, WUNTRACED) == child);
    covey__view_close(view);
    covey__snapshot_release(snapshot);
    covey__snapshot_release(patterned(4 * SIZE, 2));
    require(kill(child, SIGCONT) == 0 && waitpid(child, &status, WUNTRACED) == child);
    assert_true(WIFSTOPPED(status));

    require(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    covey__snapshots_collect();
    assert_true(snapshot_bytes() < SIZE);
    covey__snapshot_release(other);
}

static void recycle_in_worker(void *locator)
{
    const struct covey__snapshot_locator *given = locator;
    int unmapped = 0;
    covey__views_attach(given->fd, count_call, &unmapped);
    struct covey__snapshot_view *first = NULL;
    for (size_t place = 0; place < given->size; place += 333331) {
        struct covey__snapshot_view *view;
        require(covey__view_open(&view, given, COVEY__VIEW_PRIVATE) == COVEY_OK);
        first = first ? first : view;
        require(view == first && has_pattern(view->data, given->size, 1));
        /* Half of the writes are the kernel's. */
        int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
        if (place % 2)
            ((unsigned char *)view->data)[place] ^= 1;
        else
            require(read(fd, (char *)view->data + place, 4) == 4);
        close(fd);
        covey__view_recycle(view);
        covey__views_sweep();
    }
    require(unmapped == 0);
}

TEST(a_recycled_view_shows_nothing_that_was_written_to_it)
{
    struct covey__snapshot *snapshot = patterned(5 * SIZE, 1);
    run_in_child(recycle_in_worker, &snapshot->locator);
    covey__snapshot_release(snapshot);
}

static void open_without_descriptors(void *locator)
{
    struct covey__snapshot_view *view;
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0}) == 0);
    require(covey__view_open(&view, locator, COVEY__VIEW_SHARED) == COVEY_ESYSTEM);
    require(covey__view_open(&view, locator, COVEY__VIEW_PRIVATE) == COVEY_OK);
    require(has_pattern(view->data, SIZE, 1));
    covey__view_close(view);
    _exit(EXIT_SUCCESS); /* a sanitizer would need descriptors */
}

TEST(a_process_with_no_descriptor_left_gets_a_copy)
{
    struct covey__snapshot *snapshot = patterned(SIZE, 1);
    run_in_child(open_without_descriptors, &snapshot->locator);
    covey__snapshot_release(snapshot);
}

TEST(two_threads_write_and_compare_every_part)
{
    const size_t size = sizeof bytes - 3;
    struct covey__snapshot *snapshot = patterned(size, 1);
    assert_true(has_pattern(snapshot->data, size, 1));
    assert_true(covey__bulk_equal(snapshot->data, bytes, size));
    for (size_t end = size; end > 0; end -= end < SIZE ? end : SIZE) {
        bytes[end - 1] ^= 1;
        assert_false(covey__bulk_equal(snapshot->data, bytes, size));
        bytes[end - 1] ^= 1;
    }
    memset(bytes + 1, 0, size - 2);
    assert_ok(covey__snapshot_write(snapshot, 1, NULL, size - 2));
    assert_true(memcmp(snapshot->data, bytes, size) == 0);
    covey__snapshot_release(snapshot);
}

static void pass_the_file_size_limit(UNUSED void *context)
{
    struct covey__snapshot *small = patterned(1, 0);
    struct covey__snapshot *snapshot;
    covey__snapshot_release(patterned(8 * SIZE, 0));
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * SIZE, 2 * SIZE}) == 0);
    require(covey__snapshot_of(&snapshot, bytes, 4 * SIZE) == COVEY_ESYSTEM && !snapshot);
    require(strstr(covey_last_error(), "ulimit -f"));
    covey__snapshot_release(patterned(SIZE, 0));
    covey__snapshot_release(small);
}

TEST(no_room_for_a_snapshot_is_a_status)
{
    struct covey__snapshot *snapshot;
    assert_refused(covey__snapshot_new(&snapshot, SIZE_MAX), COVEY_ETOOBIG, "memory");
    run_in_child(pass_the_file_size_limit, NULL);
}

TEST(a_thousand_snapshots_take_one_descriptor)
{
    static struct covey__snapshot *snapshots[1000];
    int before = count_descriptors();
    for (size_t i = 0; i < COUNT(snapshots); i++)
        snapshots[i] = patterned(100 + i, i);
    assert_int_equal(count_descriptors(), before + 1);
    for (size_t i = 0; i < COUNT(snapshots); i++) {
        assert_true(has_pattern(snapshots[i]->data, 100 + i, i));
        covey__snapshot_release(snapshots[i]);
    }
}

/* The serial of the snapshot that stands for the first `size` bytes, or 0 for none. */
static uint64_t ask(struct covey__snapshot_cache *cache, size_t size)
{
    struct covey__snapshot_request request = {.data = bytes, .size = size};
    assert_true(covey__snapshot_cache_find(cache, &request, 1, false, false));
    if (!request.snapshot)
        return 0;
    assert_true(memcmp(request.snapshot->data, bytes, size) == 0);
    uint64_t serial = request.snapshot->locator.serial;
    covey__snapshot_release(request.snapshot);
    return serial;
}

TEST(a_buffer_gets_a_snapshot_when_it_repeats_and_loses_it_when_it_changes)
{
    struct covey__snapshot_cache cache = {0};
    assert_int_equal(ask(&cache, SIZE), 0);
    uint64_t serial = ask(&cache, SIZE);
    assert_int_not_equal(serial, 0);
    assert_int_equal(ask(&cache, SIZE), serial);
    bytes[SIZE - 1]++;
    assert_int_not_equal(ask(&cache, SIZE), serial);
    assert_true(snapshot_bytes() < 2 * SIZE);
    covey__snapshot_cache_close(&cache);
    assert_int_equal(ask(&cache, SIZE) + ask(&cache, SIZE), 0);
}

TEST(a_buffer_that_never_repeats_gets_few_snapshots)
{
    static const size_t sizes[] = {SIZE / 8, sizeof bytes};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct covey__snapshot_cache cache = {0};
        int snapshots = 0;
        for (int call = 0; call < 100; call++) {
            bytes[8]++;
            snapshots += ask(&cache, sizes[i]) != 0;
        }
        assert_in_range(snapshots, 1, 8);
        covey__snapshot_cache_close(&cache);
    }
}

TEST(a_snapshot_goes_after_a_whole_period_without_use)
{
    struct covey__snapshot_cache cache = {0};
    uint64_t serial = ask(&cache, sizeof bytes);
    for (int i = 0; i < 3; i++) {
        covey__snapshot_cache_trim(&cache);
        assert_int_equal(ask(&cache, sizeof bytes), serial);
    }
    covey__snapshot_cache_trim(&cache);
    assert_true(snapshot_bytes() >= sizeof bytes);
    covey__snapshot_cache_trim(&cache);
    assert_int_equal(snapshot_bytes(), 0);
    covey__snapshot_cache_close(&cache);
}
