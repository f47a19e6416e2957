/*
 * Processes with so many views that they keep them with marks, and what forks and deaths do then.
 */
#include "support/test.h"

#include "snapshot/view.h"
#include "support/snapshots.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define MANY 96
#define SIZE ((size_t)64 << 10)

static struct covey__snapshot *snapshots[MANY];
static struct covey__snapshot_view *views[MANY];

static struct covey__snapshot *patterned(size_t size, uint64_t seed)
{
    static unsigned char bytes[SIZE];
    struct covey__snapshot *snapshot;
    fill_pattern(bytes, size, seed);
    require(covey__snapshot_of(&snapshot, bytes, size) == COVEY_OK);
    return snapshot;
}

/* Returns one more, which keeps the store open. */
static struct covey__snapshot *make_snapshots(void)
{
    struct covey__snapshot *other = patterned(1, 0);
    for (size_t i = 0; i < MANY; i++)
        snapshots[i] = patterned(SIZE, i);
    return other;
}

static void open_views(enum covey__access access)
{
    for (size_t i = 0; i < MANY; i++)
        require(covey__view_open(&views[i], &snapshots[i]->locator, access) == COVEY_OK);
}

static void release_snapshots(void)
{
    for (size_t i = 0; i < MANY; i++)
        covey__snapshot_release(snapshots[i]);
}

/* Closes the views whose index has any of these bits. */
static void close_views(size_t bits)
{
    for (size_t i = 0; i < MANY; i++) {
        if (i & bits || bits == SIZE_MAX) {
            covey__view_close(views[i]);
            views[i] = NULL;
        }
    }
}

static void require_views_intact(void)
{
    for (size_t i = 0; i < MANY; i++)
        require(!views[i] || has_pattern(views[i]->data, SIZE, i));
}

/* How many of the snapshots still have their extent, by the serial in its header. */
static size_t count_kept(const struct covey__snapshot *other)
{
    size_t kept = 0;
    struct covey__snapshot_locator sized = {.size = SIZE};
    uint64_t offset = other->extent.end;
    covey__snapshots_collect();
    for (size_t i = 0; i < MANY; i++, offset += covey__snapshot_length(&sized)) {
        uint64_t serial = 0;
        require(pread(other->locator.fd, &serial, sizeof serial, (off_t)offset) == sizeof serial);
        kept += serial == other->locator.serial + 1 + i;
    }
    return kept;
}

TEST(many_views_take_few_locks_and_each_keeps_its_own_snapshot)
{
    struct covey__snapshot *other = make_snapshots();
    int descriptors = count_descriptors();
    open_views(COVEY__VIEW_PRIVATE);
    assert_int_equal(count_descriptors(), descriptors);
    size_t marked = 0;
    for (size_t i = 0; i < MANY; i++)
        marked += views[i]->mark != NULL;
    assert_true(marked > MANY / 2);

    struct covey__snapshot_view *second;
    assert_ok(covey__view_open(&second, &snapshots[MANY - 1]->locator, COVEY__VIEW_READ));
    release_snapshots();
    assert_int_equal(count_kept(other), MANY);
    size_t before = snapshot_bytes();
    close_views(1);
    assert_true(snapshot_bytes() <= before - (MANY / 2 - 1) * SIZE);
    assert_int_equal(count_kept(other), MANY / 2 + 1);
    require_views_intact();
    assert_true(has_pattern(second->data, SIZE, MANY - 1));
    covey__view_close(second);
    close_views(SIZE_MAX);
    assert_int_equal(count_kept(other), 0);
    covey__snapshot_release(other);
}

static pid_t fork_or_abort(void)
{
    pid_t child = fork();
    require(child >= 0);
    return child;
}

static void await_stop(pid_t child)
{
    int status;
    require(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
}

static void run_to_next_stop(pid_t child)
{
    require(kill(child, SIGCONT) == 0);
    await_stop(child);
}

static void kill_and_reap(pid_t child)
{
    require(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

TEST(after_a_fork_each_of_many_views_lasts_until_both_processes_have_closed_it)
{
    struct covey__snapshot *other = make_snapshots();
    open_views(COVEY__VIEW_SHARED);
    pid_t child = fork_or_abort();
    if (child == 0) {
        for (;; close_views(2)) {
            raise(SIGSTOP);
            require_views_intact();
        }
    }
    await_stop(child);
    release_snapshots();
    close_views(1);
    assert_int_equal(count_kept(other), MANY);
    run_to_next_stop(child);
    assert_int_equal(count_kept(other), MANY * 3 / 4);
    run_to_next_stop(child);
    require_views_intact();
    kill_and_reap(child);
    assert_int_equal(count_kept(other), MANY / 2);
    require_views_intact();
    close_views(SIZE_MAX);
    assert_int_equal(count_kept(other), 0);
    covey__snapshot_release(other);
}

/* Starts a process that has views of all the snapshots whose index has none of these bits. */
static pid_t start_holder(size_t bits)
{
    pid_t child = fork_or_abort();
    if (child == 0) {
        for (size_t i = 0; i < MANY; i++) {
            if (!(i & bits))
                require(covey__view_open(&views[i], &snapshots[i]->locator, COVEY__VIEW_READ) ==
                        COVEY_OK);
        }
        for (;; require_views_intact())
            raise(SIGSTOP);
    }
    await_stop(child);
    return child;
}

TEST(the_marks_of_a_dead_process_do_not_count_for_the_one_that_takes_its_number)
{
    struct covey__snapshot *other = make_snapshots();
    kill_and_reap(start_holder(0));
    pid_t replacement = start_holder(1);
    release_snapshots();
    assert_int_equal(count_kept(other), MANY / 2);
    run_to_next_stop(replacement);
    kill_and_reap(replacement);
    assert_int_equal(count_kept(other), 0);
    covey__snapshot_release(other);
}

static void view_all_with_a_low_file_size_limit(UNUSED void *context)
{
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){SIZE, SIZE}) == 0);
    open_views(COVEY__VIEW_READ);
    require_views_intact();
    close_views(SIZE_MAX);
    _exit(0); /* a coverage file could pass the limit */
}

TEST(a_process_that_may_not_write_marks_still_gets_many_views)
{
    struct covey__snapshot *other = make_snapshots();
    run_in_child(view_all_with_a_low_file_size_limit, NULL);
    release_snapshots();
    covey__snapshot_release(other);
}

static void *view_and_release(void *seed)
{
    for (int i = 0; i < 200; i++) {
        struct covey__snapshot *snapshot;
        struct covey__snapshot_view *view;
        require(covey__snapshot_of(&snapshot, seed, sizeof(uint64_t)) == COVEY_OK);
        require(covey__view_open(&view, &snapshot->locator, COVEY__VIEW_READ) == COVEY_OK);
        covey__snapshot_release(snapshot);
        covey__snapshots_collect();
        require(*(const uint64_t *)view->data == *(const uint64_t *)seed);
        covey__view_close(view);
    }
    return NULL;
}

TEST(threads_open_and_close_many_views_while_another_forks)
{
    struct covey__snapshot *other = make_snapshots();
    open_views(COVEY__VIEW_READ);
    uint64_t seeds[] = {1, 2};
    pthread_t threads[] = {start_thread(view_and_release, &seeds[0]),
                           start_thread(view_and_release, &seeds[1])};
    for (int i = 0; i < 4; i++) {
        pid_t child = fork_or_abort();
        if (child == 0)
            _exit(raise(SIGSTOP));
        kill_and_reap(child);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    release_snapshots();
    assert_int_equal(count_kept(other), MANY);
    require_views_intact();
    close_views(SIZE_MAX);
    assert_int_equal(count_kept(other), 0);
    covey__snapshot_release(other);
}
