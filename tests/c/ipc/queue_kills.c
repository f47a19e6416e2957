/* Queues whose peers are killed. */
#include "victim.h"

#include "linux/descriptor.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>

/* What a victim has begun and finished. Items are numbered in the order of their puts. */
struct ledger {
    covey_queue *queue;
    const size_t *script; /* the size of each put, or GET, and then DONE */
    volatile uint64_t puts_begun, puts_done, gets_begun, gets_done;
};

enum {
    DONE,
    GET
};

static int follow_script(void *context)
{
    struct ledger *ledger = context;
    for (const size_t *step = ledger->script; *step != DONE; step++) {
        if (*step == GET) {
            int64_t wanted = (int64_t)ledger->gets_begun++;
            require(get_numbered(ledger->queue, 0) == wanted);
            ledger->gets_done++;
        } else {
            require(put_numbered(ledger->queue, ledger->puts_begun++, *step, 0) == COVEY_OK);
            ledger->puts_done++;
        }
    }
    return 0;
}

/* The queue must hold a run of whole items that fits the ledger, and go on working behind them. */
static void check_survivors(const struct ledger *ledger)
{
    const uint64_t later = 1000;
    int64_t count = covey_queue_count(ledger->queue);
    for (uint64_t i = 0; i < 3; i++)
        assert_ok(put_numbered(ledger->queue, later + i, 70 * KIB, 0));
    int64_t number = get_numbered(ledger->queue, 0);
    if (count > 0) {
        assert_in_range(number, ledger->gets_done, ledger->gets_begun);
        assert_in_range(number + count, ledger->puts_done, ledger->puts_begun);
        for (int64_t i = 1; i < count; i++)
            assert_int_equal(get_numbered(ledger->queue, 0), number + i);
        number = get_numbered(ledger->queue, 0);
    } else {
        assert_true(ledger->gets_begun >= ledger->puts_done);
    }
    for (uint64_t i = 0; i < 3; i++, number = get_numbered(ledger->queue, 0))
        assert_int_equal(number, later + i);
    assert_int_equal(number, COVEY_ETIMEDOUT);
}

/* Follows `before` itself, and then has a victim die at each point, or store, of `script`. */
static void kill_everywhere(const char *point, const size_t *before, const size_t *script)
{
    struct ledger *ledger = shared_new(sizeof *ledger);
    bool died = true;
    long nth = 0;
    while (died) {
        *ledger = (struct ledger){.queue = new_queue(0), .script = before};
        follow_script(ledger);
        ledger->script = script;
        covey_locator locator;
        assert_ok(covey_queue_locate(ledger->queue, &locator));
        died = point ? dies(AT(point, ++nth), follow_script, ledger)
                     : dies_after_store(locator, ++nth, follow_script, ledger);
        check_survivors(ledger);
        covey_queue_free(ledger->queue);
    }
    assert_true(nth > 1);
}

#define SCRIPT(...) ((const size_t[]){__VA_ARGS__, DONE})

TEST(queue_survives_a_kill_at_each_point)
{
    kill_everywhere("", SCRIPT(100), SCRIPT(70 * KIB, GET, 8, GET, 140 * KIB, GET, GET, 99 * KIB));
    const char *points[] = {"queue.block_made", "queue.block_counted", "queue.copied",
                            "queue.committing", "queue.committed",     "robust.unlocked"};
    for (size_t i = 0; i < COUNT(points); i++)
        assert_true(somebody_died_at(points[i]));
}

TEST(queue_survives_a_kill_while_it_shrinks)
{
    kill_everywhere("queue.ring_cut", SCRIPT(17 * MIB), SCRIPT(GET));
    kill_everywhere("queue.shrinking", SCRIPT(17 * MIB), SCRIPT(GET));
}

TEST(queue_survives_a_kill_after_each_store)
{
    need_single_steps();
    kill_everywhere(NULL, SCRIPT(8, GET, 64 * KIB - 128, GET, 8), SCRIPT(32, GET));
}

static int get_one(void *queue)
{
    return get_numbered(queue, COVEY_FOREVER) < 0;
}

static int put_one(void *queue)
{
    return put_numbered(queue, 1, 8, COVEY_FOREVER) != COVEY_OK;
}

static int shut_it_down(void *queue)
{
    return covey_queue_shutdown(queue) != COVEY_OK;
}

static bool is_in_futex(pid_t pid)
{
    char path[32];
    char text[32];
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    require(covey__read_text(path, text, sizeof text));
    return strtol(text, NULL, 10) == SYS_futex;
}

static pid_t fork_sleeper(covey_process_fn *sleep, covey_queue *queue)
{
    pid_t pid = fork_to(sleep, queue);
    eventually(is_in_futex(pid));
    return pid;
}

/* Whether or not the victim's move took effect, the sleeper must get exactly one. */
static void kill_the_waker(covey_process_fn *sleep, covey_process_fn *wake, int64_t size)
{
    forget_deaths();
    bool died = true;
    for (long nth = 1; died; nth++) {
        covey_queue *queue = new_queue(1);
        require(size == 0 || put_one(queue) == 0);
        pid_t sleeper = fork_sleeper(sleep, queue);
        died = dies(AT("", nth), wake, queue);
        if (!somebody_died_at("queue.committed"))
            require(wake(queue) == 0);
        assert_int_equal(join(sleeper), 0);
        assert_int_equal(covey_queue_count(queue), size);
        covey_queue_free(queue);
    }
    assert_true(somebody_died_at("queue.waking") && somebody_died_at("queue.woke"));
}

TEST(queue_consumer_wakes_though_the_producer_is_killed)
{
    kill_the_waker(get_one, put_one, 0);
}

TEST(queue_producer_wakes_though_the_consumer_is_killed)
{
    kill_the_waker(put_one, get_one, 1);
}

TEST(queue_consumer_wakes_though_a_shutdown_is_killed)
{
    covey_queue *queue = new_queue(0);
    pid_t sleeper = fork_sleeper(get_one, queue);
    assert_true(dies(AT("queue.closing", 1), shut_it_down, queue));
    await_asleep(sleeper, COVEY_MS(15));
    assert_true(dies(AT("queue.closed", 1), shut_it_down, queue));
    assert_int_equal(join(sleeper), 1);
    covey_queue_free(queue);
}

TEST(queue_wake_up_is_not_lost_with_a_killed_sleeper)
{
    covey_queue *queue = new_queue(0);
    assert_true(dies(AT("queue.sleeping", 1), get_one, queue));
    assert_true(dies(AT("robust.inherited", 1), put_one, queue));
    pid_t victim = fork_victim(AT("queue.woken", 1), get_one, queue);
    eventually(is_in_futex(victim));
    pid_t sleeper = fork_sleeper(get_one, queue);
    require(put_one(queue) == 0);
    assert_int_equal(join(victim), -SIGKILL);
    assert_int_equal(join(sleeper), 0);
    covey_queue_free(queue);
}

enum {
    PEERS = 4,
    KILLS = 150
};

/* The high half of an item's number is the pid of its producer. */
struct melee {
    covey_queue *queue;
    _Atomic uint64_t put;
    _Atomic uint64_t taken;
};

static int produce_for_ever(void *context)
{
    struct melee *melee = context;
    uint64_t random = (uint64_t)getpid();
    for (uint64_t number = random << 32;; number++) {
        require(put_numbered(melee->queue, number, draw_size(&random, 150 * KIB), PATIENCE) == 0);
        melee->put++;
    }
}

static int consume_until_closed(void *context)
{
    struct melee *melee = context;
    int64_t latest = 0;
    for (int64_t number; (number = get_numbered(melee->queue, PATIENCE)) != COVEY_EEND;) {
        require(number > 0 && (number >> 32 != latest >> 32 || number > latest));
        latest = number;
        melee->taken++;
    }
    return 0;
}

TEST(queue_survives_random_kills)
{
    uint64_t random = choose_seed();
    struct melee *melee = shared_new(sizeof *melee);
    melee->queue = new_queue(8);
    covey_process_fn *roles[] = {produce_for_ever, consume_until_closed};
    pid_t peers[PEERS];
    uint64_t killed[2] = {PEERS / 2, 0};
    for (int i = 0; i < PEERS; i++)
        peers[i] = fork_to(roles[i % 2], melee);
    for (int round = 0; round < KILLS; round++) {
        uint64_t taken = melee->taken;
        eventually(melee->taken > taken);
        sleep_ns((int64_t)draw(&random, COVEY_MS(1)));
        uint64_t i = draw(&random, PEERS);
        kill_and_join(peers[i]);
        killed[i % 2]++;
        peers[i] = fork_to(roles[i % 2], melee);
    }
    for (int i = 0; i < PEERS; i += 2)
        kill_and_join(peers[i]);
    assert_ok(covey_queue_shutdown(melee->queue));
    for (int i = 1; i < PEERS; i += 2)
        assert_int_equal(join(peers[i]), 0);
    /* A death hides at most one put or one get from the counts. */
    assert_true(melee->taken + killed[1] >= melee->put);
    assert_true(melee->taken <= melee->put + killed[0]);
    covey_queue_free(melee->queue);
}

TEST(queue_put_times_out_behind_a_suspended_producer)
{
    covey_queue *queue = new_queue(0);
    pid_t pid = fork_victim((struct doom){"queue.copied", 1, SIGSTOP}, put_one, queue);
    eventually(process_state(pid) == 'T');
    assert_status(put_numbered(queue, 2, 8, 0), COVEY_ETIMEDOUT);
    assert_int_equal(get_numbered(queue, 0), COVEY_ETIMEDOUT);
    require(kill(pid, SIGCONT) == 0);
    assert_int_equal(join(pid), 0);
    assert_int_equal(get_numbered(queue, 0), 1);
    assert_int_equal(covey_queue_count(queue), 0);
    covey_queue_free(queue);
}
