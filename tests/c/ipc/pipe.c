/* Pipes. */
#include "helpers.h"

#include <poll.h>
#include <sys/resource.h>

static int send_numbered(int end, uint64_t number, size_t size, int64_t timeout_ns)
{
    void *data = numbered_new(number, size);
    int status = covey_pipe_send(end, data, size, timeout_ns);
    free(data);
    return status;
}

static int64_t receive_numbered(int end, int64_t timeout_ns)
{
    void *data;
    size_t size;
    int status = covey_pipe_receive(end, timeout_ns, &data, &size);
    int64_t number = status == COVEY_OK ? (int64_t)number_of(data, size) : status;
    free(data);
    return number;
}

static bool readable(int end)
{
    return poll(&(struct pollfd){.fd = end, .events = POLLIN}, 1, 0) == 1;
}

static void close_both(const int ends[2])
{
    close(ends[0]);
    close(ends[1]);
}

static int echo(void *context)
{
    int end = *(int *)context;
    void *data;
    size_t size;
    int status;
    while ((status = covey_pipe_receive(end, COVEY_FOREVER, &data, &size)) == COVEY_OK) {
        require(covey_pipe_send(end, data, size, COVEY_FOREVER) == COVEY_OK);
        free(data);
    }
    return status != COVEY_EEND;
}

TEST(pipe_carries_any_size_both_ways)
{
    int ends[2];
    assert_ok(covey_pipe_new(ends, COVEY_BOTH_WAYS));
    covey_future *peer = start_keeping(echo, &ends[1], ends[1]);
    close(ends[1]);
    const size_t sizes[] = {8, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 9 * MIB, 9};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_ok(send_numbered(ends[0], i, sizes[i], PATIENCE));
        assert_int_equal(receive_numbered(ends[0], PATIENCE), i);
    }
    size_t size = 1;
    assert_ok(covey_pipe_send(ends[0], NULL, 0, PATIENCE));
    assert_ok(covey_pipe_receive(ends[0], PATIENCE, NULL, &size));
    assert_int_equal(size, 0);
    close(ends[0]);
    assert_succeeds(peer);
}

TEST(pipe_one_way_goes_one_way_and_can_be_polled)
{
    int ends[2];
    assert_ok(covey_pipe_new(ends, COVEY_ONE_WAY));
    assert_status(send_numbered(ends[0], 1, 8, 0), COVEY_ECLOSED);
    assert_int_equal(receive_numbered(ends[1], PATIENCE), COVEY_EEND);
    assert_false(readable(ends[0]));
    assert_int_equal(receive_numbered(ends[0], COVEY_MS(10)), COVEY_ETIMEDOUT);
    assert_ok(send_numbered(ends[1], 2, MIB, 0));
    assert_true(readable(ends[0]));
    assert_int_equal(receive_numbered(ends[0], 0), 2);
    assert_false(readable(ends[0]));
    close_both(ends);
}

TEST(pipe_that_is_full_takes_no_part_of_a_message)
{
    for (size_t size = 100; size <= MIB; size *= 100) {
        int ends[2];
        assert_ok(covey_pipe_new(ends, COVEY_ONE_WAY));
        uint64_t sent = 0;
        while (send_numbered(ends[1], sent, size, 0) == COVEY_OK)
            assert_true(++sent * size < 200 * MIB);
        assert_status(send_numbered(ends[1], sent, size, COVEY_MS(10)), COVEY_ETIMEDOUT);
        for (uint64_t i = 0; i < sent; i++)
            assert_int_equal(receive_numbered(ends[0], 0), i);
        assert_int_equal(receive_numbered(ends[0], 0), COVEY_ETIMEDOUT);
        close_both(ends);
    }
}

TEST(pipe_gives_the_last_messages_of_a_peer_that_left_some_unread)
{
    signal(SIGPIPE, SIG_DFL);
    int ends[2];
    assert_ok(covey_pipe_new(ends, COVEY_BOTH_WAYS));
    assert_ok(send_numbered(ends[0], 1, 8, 0));
    assert_ok(send_numbered(ends[1], 2, MIB, 0));
    close(ends[1]);
    assert_int_equal(receive_numbered(ends[0], 0), 2);
    assert_true(readable(ends[0]));
    assert_int_equal(receive_numbered(ends[0], PATIENCE), COVEY_EEND);
    assert_refused(send_numbered(ends[0], 3, 8, PATIENCE), COVEY_ECLOSED, "nobody receives");
    close(ends[0]);
}

static int send_for_ever(void *context)
{
    uint64_t random = 1;
    for (uint64_t i = 0;; i++)
        require(send_numbered(*(int *)context, i, draw_size(&random, 300 * KIB), PATIENCE) == 0);
}

TEST(pipe_has_only_whole_messages_from_a_killed_peer)
{
    uint64_t random = choose_seed();
    for (int round = 0; round < 20; round++) {
        int ends[2];
        assert_ok(covey_pipe_new(ends, COVEY_ONE_WAY));
        covey_future *peer = start_keeping(send_for_ever, &ends[1], ends[1]);
        close(ends[1]);
        int64_t fatal = (int64_t)draw(&random, 50);
        int64_t number;
        for (int64_t i = 0; (number = receive_numbered(ends[0], PATIENCE)) != COVEY_EEND; i++) {
            assert_int_equal(number, i);
            if (i == fatal)
                assert_ok(covey_process_signal(peer, SIGKILL));
        }
        assert_ends(peer, COVEY_ECRASHED, "SIGKILL");
        close(ends[0]);
    }
}

TEST(pipe_keeps_a_message_while_descriptors_are_short)
{
    int ends[2];
    assert_ok(covey_pipe_new(ends, COVEY_ONE_WAY));
    assert_ok(send_numbered(ends[1], 1, MIB, 0));
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    int64_t status = receive_numbered(ends[0], 0);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_refused((int)status, COVEY_ESYSTEM, "ulimit -n");
    assert_int_equal(receive_numbered(ends[0], 0), 1);
    close_both(ends);
}

TEST(pipe_refuses_bad_arguments)
{
    int ends[2];
    assert_refused(covey_pipe_new(NULL, COVEY_ONE_WAY), COVEY_EINVAL, "nowhere");
    assert_refused(covey_pipe_new(ends, 2), COVEY_EINVAL, "covey_direction");
    assert_refused(covey_pipe_send(ends[0], "", 0, 0), COVEY_EINVAL, "not an open end");
    assert_refused(covey_pipe_receive(-1, PATIENCE, NULL, NULL), COVEY_EINVAL, "not an open end");
    assert_ok(covey_pipe_new(ends, COVEY_BOTH_WAYS));
    assert_refused(covey_pipe_send(ends[0], NULL, 1, 0), COVEY_EINVAL, "is NULL");
    assert_int_equal(write(ends[0], "abc", 3), 3);
    assert_refused(covey_pipe_receive(ends[1], 0, NULL, NULL), COVEY_EINVAL, "not a message");
    close_both(ends);
}
