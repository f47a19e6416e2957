/* Queues, while nobody is killed. */
#include "helpers.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

static void run_against_a_list(uint64_t *random, size_t capacity)
{
    covey_queue *queue = new_queue(capacity);
    uint64_t put = 0;
    uint64_t taken = 0;
    for (int step = 0; step < 4000; step++) {
        bool filling = step / 250 % 2 == 0;
        if (draw(random, 4) < (filling ? 3u : 1u)) {
            bool full = capacity > 0 && put - taken == capacity;
            assert_status(put_numbered(queue, put, draw_size(random, 150 * KIB), 0),
                          full ? COVEY_ETIMEDOUT : COVEY_OK);
            put += !full;
        } else {
            assert_int_equal(get_numbered(queue, 0),
                             put > taken ? (int64_t)taken++ : COVEY_ETIMEDOUT);
        }
        assert_int_equal(covey_queue_count(queue), put - taken);
    }
    covey_queue_free(queue);
}

TEST(queue_behaves_as_a_list)
{
    uint64_t random = choose_seed();
    run_against_a_list(&random, 0);
    run_against_a_list(&random, 1);
    run_against_a_list(&random, 40);
}

TEST(queue_items_may_end_anywhere_in_a_block)
{
    for (size_t size = 64 * KIB - 90; size < 64 * KIB - 60; size++) {
        covey_queue *queue = new_queue(0);
        for (uint64_t i = 0; i < 6; i++) {
            assert_ok(put_numbered(queue, i, i % 3 == 2 ? 8 : size, 0));
            assert_int_equal(get_numbered(queue, 0), i);
        }
        covey_queue_free(queue);
    }
}

TEST(queue_takes_empty_items_and_null_outputs)
{
    covey_queue *queue = new_queue(0);
    assert_ok(covey_queue_put(queue, NULL, 0, 0));
    assert_ok(covey_queue_put(queue, "x", 1, 0));
    void *data;
    size_t size = 1;
    assert_ok(covey_queue_get(queue, 0, &data, &size));
    assert_string_equal(data, "");
    assert_int_equal(size, 0);
    free(data);
    assert_ok(covey_queue_get(queue, 0, NULL, NULL));
    assert_int_equal(covey_queue_count(queue), 0);
    covey_queue_free(queue);
}

TEST(queue_waits_last_their_time)
{
    covey_queue *queue = new_queue(1);
    int64_t start = now_ns();
    assert_int_equal(get_numbered(queue, COVEY_MS(30)), COVEY_ETIMEDOUT);
    assert_ok(put_numbered(queue, 1, 8, 0));
    assert_status(put_numbered(queue, 2, 8, COVEY_MS(30)), COVEY_ETIMEDOUT);
    assert_true(now_ns() - start >= COVEY_MS(60));
    covey_queue_free(queue);
}

static int wait_to_get(void *queue)
{
    return (int)-get_numbered(queue, COVEY_FOREVER);
}

static int wait_to_put(void *queue)
{
    return -put_numbered(queue, 2, 8, COVEY_FOREVER);
}

TEST(queue_shutdown_wakes_both_sides_and_keeps_its_items)
{
    covey_queue *empty = new_queue(1);
    covey_queue *full = new_queue(1);
    assert_ok(put_numbered(full, 1, 8, 0));
    pid_t consumer = fork_to(wait_to_get, empty);
    pid_t producer = fork_to(wait_to_put, full);
    await_asleep(consumer, COVEY_MS(15));
    await_asleep(producer, COVEY_MS(15));
    assert_ok(covey_queue_shutdown(empty));
    assert_ok(covey_queue_shutdown(full));
    assert_int_equal(join(consumer), -COVEY_EEND);
    assert_int_equal(join(producer), -COVEY_ECLOSED);
    assert_ok(covey_queue_shutdown(full));
    assert_int_equal(get_numbered(full, 0), 1);
    assert_int_equal(get_numbered(full, COVEY_FOREVER), COVEY_EEND);
    assert_refused(put_numbered(full, 3, 8, 0), COVEY_ECLOSED, "shut down");
    covey_queue_free(empty);
    covey_queue_free(full);
}

TEST(queue_waiter_never_wakes_while_idle)
{
    covey_queue *queue = new_queue(0);
    pid_t consumer = fork_to(wait_to_get, queue);
    await_asleep(consumer, COVEY_MS(300));
    assert_ok(put_numbered(queue, 0, 8, 0));
    assert_int_equal(join(consumer), 0);
    covey_queue_free(queue);
}

TEST(queue_reuses_its_memory_and_returns_a_burst)
{
    covey_queue *queue = new_queue(0);
    covey_locator locator;
    assert_ok(covey_queue_locate(queue, &locator));
    for (uint64_t i = 0; i < 2000; i++) {
        assert_ok(put_numbered(queue, i, 4 * KIB, 0));
        assert_int_equal(get_numbered(queue, 0), i);
    }
    assert_true(bytes_held(locator) < 300 * KIB);
    for (uint64_t i = 0; i < 3; i++) {
        assert_ok(put_numbered(queue, i, (i % 2 ? 20 : 33) * MIB, 0));
        assert_true(bytes_held(locator) > 20 * MIB);
        assert_int_equal(get_numbered(queue, 0), i);
        assert_true(bytes_held(locator) < 17 * MIB);
    }
    covey_queue_free(queue);
}

TEST(queue_that_cannot_grow_says_so_and_loses_nothing)
{
    covey_queue *queue = new_queue(0);
    assert_ok(put_numbered(queue, 1, 100 * KIB, 0));
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, limit.rlim_max});
    int status = put_numbered(queue, 2, 2 * MIB, 0);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_refused(status, COVEY_ESYSTEM, "ulimit -f");
    assert_ok(put_numbered(queue, 3, 2 * MIB, 0));
    assert_int_equal(get_numbered(queue, 0), 1);
    assert_int_equal(get_numbered(queue, 0), 3);
    covey_queue_free(queue);
}

enum {
    PEERS = 3,
    EACH = 3000
};

struct crowd {
    covey_queue *queue;
    atomic_int producers;
    atomic_int seen[PEERS * EACH];
};

static void *produce(void *context)
{
    struct crowd *crowd = context;
    uint64_t first = (uint64_t)atomic_fetch_add(&crowd->producers, 1) * EACH;
    uint64_t random = first;
    for (uint64_t i = first; i < first + EACH; i++)
        require(put_numbered(crowd->queue, i, draw_size(&random, 20 * KIB), PATIENCE) == COVEY_OK);
    return NULL;
}

static void *consume(void *context)
{
    struct crowd *crowd = context;
    int64_t latest[PEERS] = {-1, -1, -1};
    for (int64_t number; (number = get_numbered(crowd->queue, PATIENCE)) != COVEY_EEND;) {
        require(number >= 0 && number > latest[number / EACH]);
        latest[number / EACH] = number;
        atomic_fetch_add(&crowd->seen[number], 1);
    }
    return NULL;
}

TEST(queue_gives_each_item_to_one_thread_in_order)
{
    for (size_t capacity = 0; capacity <= 2; capacity += 2) {
        struct crowd *crowd = shared_new(sizeof *crowd);
        crowd->queue = new_queue(capacity);
        pthread_t threads[2 * PEERS];
        for (int i = 0; i < 2 * PEERS; i++)
            require(pthread_create(&threads[i], NULL, i < PEERS ? produce : consume, crowd) == 0);
        for (int i = 0; i < 2 * PEERS; i++) {
            if (i == PEERS)
                assert_ok(covey_queue_shutdown(crowd->queue));
            pthread_join(threads[i], NULL);
        }
        for (size_t i = 0; i < COUNT(crowd->seen); i++)
            assert_int_equal(crowd->seen[i], 1);
        covey_queue_free(crowd->queue);
    }
}

static TASK(put_through_locator)
{
    covey_queue *queue;
    int status = covey_queue_open(&queue, arg);
    if (status == COVEY_OK)
        status = put_numbered(queue, 7, 3 * MIB, PATIENCE);
    covey_queue_free(queue);
    return status == COVEY_OK ? 0 : covey_fail(task, status, "%s", covey_last_error());
}

POOL_TEST(queue_reaches_a_pool_made_before_it, LOCAL)
{
    covey_pool *pool = new_pool(1);
    covey_queue *queue = new_queue(0);
    covey_locator locator;
    assert_ok(covey_queue_locate(queue, &locator));
    assert_succeeds(submit(pool, put_through_locator, &locator, sizeof locator));
    assert_int_equal(get_numbered(queue, 0), 7);
    covey_queue_free(queue);
    assert_ends(submit(pool, put_through_locator, &locator, sizeof locator), COVEY_EFAILED,
                "no longer has");
    covey_pool_free(pool);
}

POOL_TEST(queue_reaches_workers_through_a_kept_descriptor, ISOLATES | LOCAL)
{
    covey_queue *queue = new_queue(0);
    covey_locator locator;
    assert_ok(covey_queue_locate(queue, &locator));
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 1;
    options.keep_fds = &locator.fd;
    options.keep_fd_count = 1;
    covey_pool *pool = new_pool_with(&options);
    locator.pid = 0; /* so that /proc cannot help */
    assert_succeeds(submit(pool, put_through_locator, &locator, sizeof locator));
    assert_int_equal(get_numbered(queue, 0), 7);
    covey_pool_free(pool);
    covey_queue_free(queue);
}

struct legacy {
    covey_queue *queue;
    covey_dict *dict;
    struct gate freed;
};

static int grow_what_was_inherited(void *context)
{
    const struct legacy *legacy = context;
    gate_pass(legacy->freed);
    require(put_numbered(legacy->queue, 7, 3 * MIB, 0) == COVEY_OK);
    require(get_numbered(legacy->queue, 0) == 7);
    require(set_numbered(legacy->dict, 1, 8, 3 * MIB) == COVEY_OK);
    require(numbered_at(legacy->dict, 1) == 8);
    covey_queue_free(legacy->queue);
    covey_dict_free(legacy->dict);
    return 0;
}

static void free_legacy(const struct legacy *legacy)
{
    covey_queue_free(legacy->queue);
    covey_dict_free(legacy->dict);
    gate_open(legacy->freed);
}

TEST(queue_and_dict_stay_usable_in_a_process_after_the_host_frees_them)
{
    struct legacy legacy = {new_queue(0), new_dict(), gate_new()};
    covey_future *future = start_process(grow_what_was_inherited, &legacy);
    free_legacy(&legacy);
    assert_succeeds(future);
}

static TASK(grow_in_a_worker)
{
    return grow_what_was_inherited((void *)arg);
}

POOL_TEST(queue_and_dict_stay_usable_in_a_worker_after_the_host_frees_them, FORKS)
{
    struct legacy legacy = {new_queue(0), new_dict(), gate_new()};
    covey_pool *pool = new_pool(1);
    free_legacy(&legacy);
    assert_succeeds(submit(pool, grow_in_a_worker, &legacy, sizeof legacy));
    covey_pool_free(pool);
}

TEST(queue_whose_descriptor_was_closed_leaves_the_next_file_alone)
{
    covey_queue *queue = new_queue(0);
    covey_locator locator;
    assert_ok(covey_queue_locate(queue, &locator));
    covey_queue *other = new_queue(0);
    covey_locator others;
    assert_ok(covey_queue_locate(other, &others));
    require(dup2(others.fd, locator.fd) == locator.fd);
    size_t held = bytes_held(others);
    assert_refused(put_numbered(queue, 7, 3 * MIB, 0), COVEY_EINVAL, "has been closed");
    covey_queue_free(queue);
    assert_int_equal(bytes_held(others), held);
    assert_int_equal(close(locator.fd), 0);
    covey_queue_free(other);
}

TEST(queue_outlives_its_first_handle_and_is_never_mistaken)
{
    covey_queue *first = new_queue(0);
    covey_queue *second;
    covey_queue *none;
    covey_locator locator;
    assert_ok(covey_queue_locate(first, &locator));
    assert_ok(covey_queue_open(&second, &locator));
    assert_ok(put_numbered(first, 1, 8, 0));
    covey_dict *dict;
    assert_refused(covey_dict_open(&dict, &locator), COVEY_EINVAL, "that of a covey-queue");
    covey_queue_free(first);

    covey_queue *other = new_queue(0); /* takes over the descriptor's number */
    assert_refused(covey_queue_open(&none, &locator), COVEY_ENOTFOUND, "no longer has");
    assert_null(none);
    assert_ok(covey_queue_locate(other, &locator));
    locator.id++;
    assert_status(covey_queue_open(&none, &locator), COVEY_ENOTFOUND);
    assert_int_equal(get_numbered(second, 0), 1);
    covey_queue_free(second);
    covey_queue_free(other);
}

TEST(queue_refuses_bad_arguments)
{
    covey_queue *queue = new_queue(0);
    covey_queue *none;
    assert_refused(covey_queue_new(NULL, 0), COVEY_EINVAL, "nowhere");
    assert_refused(covey_queue_open(&none, NULL), COVEY_EINVAL, "locator is NULL");
    assert_status(covey_queue_open(&none, &(covey_locator){0}), COVEY_ENOTFOUND);
    assert_refused(covey_queue_put(NULL, "", 0, 0), COVEY_EINVAL, "queue is NULL");
    assert_refused(covey_queue_put(queue, NULL, 1, 0), COVEY_EINVAL, "is NULL");
    assert_refused(covey_queue_put(queue, "", SIZE_MAX, 0), COVEY_ETOOBIG, "memory");
    assert_int_equal(get_numbered(NULL, 0), COVEY_EINVAL);
    assert_int_equal(covey_queue_count(NULL), COVEY_EINVAL);
    assert_status(covey_queue_shutdown(NULL), COVEY_EINVAL);
    assert_status(covey_queue_locate(NULL, NULL), COVEY_EINVAL);
    covey_queue_free(NULL);
    covey_queue_free(queue);
}
