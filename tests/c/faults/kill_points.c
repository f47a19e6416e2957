/* Deaths, stops and cancels at each named step of the engine, which random ones would miss. */
#include "faults/common.h"

#include "base/kill_point.h"
#include "support/snapshots.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKERS 3
/* Enough results of this size to fill a ring, and too few for the submitter to collect them. */
#define BURST 250
#define RESULT_SIZE 4000
/* A map of so many tiny items goes mostly in runs. */
#define ITEMS 4000
/* A result of this size is written in a block. */
#define LARGE_RESULT ((size_t)8 << 20)

/* How far a task has got at a point, which decides what a death or a stop there does to it. */
enum progress {
    NO_TASK,
    UNCLAIMED,
    CLAIMED,
    RAN,
    FINISHED,
    MAYBE_CLAIMED,
    KILL_REQUESTED,
    IN_RUN,
    IN_BLOCK,
    IN_SERVER
};

static const struct point {
    const char *name;
    enum progress progress;
} points[] = {
    {"worker: forked", NO_TASK},
    {"worker: initialized", NO_TASK},
    {"worker: waiting for room", NO_TASK},
    {"worker: about to claim", UNCLAIMED},
    {"worker: claimed", CLAIMED},
    {"worker: stopped searching", CLAIMED},
    {"worker: ran", RAN},
    {"worker: wrote the record", RAN},
    {"worker: published", RAN},
    {"worker: done", FINISHED},
    {"worker: took the notify word", NO_TASK},
    {"worker: leaving", NO_TASK},
    {"worker: awaiting its kill", KILL_REQUESTED},
    {"run: took the watch word", IN_RUN},
    {"run: about to commit", IN_RUN},
    {"run: committed", IN_RUN},
    {"run: published a part", IN_RUN},
    {"block: asked", IN_BLOCK},
    {"block: granted", IN_BLOCK},
    {"block: mapped", IN_BLOCK},
    {"block: written", IN_BLOCK},
    {"block: given up", IN_BLOCK},
    {"wakeup: searching", NO_TASK},
    {"wakeup: about to sleep", NO_TASK},
    {"wakeup: woken", NO_TASK},
    {"wakeup: chose a searcher", MAYBE_CLAIMED},
    {"wakeup: cleared a sleeper's bit", MAYBE_CLAIMED},
    {"server: forked a worker", IN_SERVER},
    {"server: about to kill", IN_SERVER},
    {"server: reaped a worker", IN_SERVER},
};

/* It catches one process other than the owner, and kills it or holds it at a gate. */
struct trap {
    pid_t owner;
    atomic_int point;  /* its index plus 1 */
    atomic_int passes; /* that go through first */
    atomic_int caught;
    bool holds;
    struct gate gate;
    atomic_int runs[ITEMS];
};

static const struct point *find_point(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        if (strlen(points[i].name) == length && memcmp(points[i].name, name, length) == 0)
            return &points[i];
    }
    return NULL;
}

void covey__kill_point(const char *name)
{
    struct trap *trap = ledger();
    int armed = trap ? trap->point : 0;
    if (armed == 0 || strcmp(points[armed - 1].name, name) != 0 || getpid() == trap->owner ||
        trap->passes-- != 0)
        return;
    trap->caught = getpid();
    if (trap->holds)
        gate_pass(trap->gate);
    else
        raise(SIGKILL);
}

static struct trap *trap_new(void)
{
    struct trap *trap = ledger_new(sizeof *trap);
    trap->owner = getpid();
    trap->gate = gate_new();
    return trap;
}

static void arm(struct trap *trap, const struct point *point, int passes)
{
    printf("%s, after %d passes\n", point->name, passes);
    trap->passes = passes;
    trap->point = (int)(point - points) + 1;
}

static TASK(count_run)
{
    ((struct trap *)ledger())->runs[number_in(arg)]++;
    fill_pattern(covey_return_buffer(task, RESULT_SIZE), RESULT_SIZE, (uint64_t)number_in(arg));
    return 0;
}

static void check_result_of(covey_future *future, int number)
{
    unsigned char wanted[RESULT_SIZE];
    fill_pattern(wanted, sizeof wanted, (uint64_t)number);
    assert_gives(future, wanted, sizeof wanted);
}

static void check_loss(const struct trap *trap, covey_future *future, int number)
{
    covey_future_report report = report_of(future);
    assert_int_equal(report.pid, trap->caught);
    assert_int_equal(report.attempts, 1);
    assert_int_equal(trap->runs[number], points[trap->point - 1].progress == RAN);
    assert_ends(future, COVEY_ECRASHED, "SIGKILL");
}

/* Runs tasks on workers that have had time to fall asleep. Returns how many were lost. */
static int run_burst(covey_pool *pool, struct trap *trap, int count)
{
    covey_future *futures[BURST];
    sleep_ns(COVEY_MS(1));
    for (int i = 0; i < count; i++) {
        trap->runs[i] = 0;
        futures[i] = submit_number(pool, count_run, i);
    }
    if (count == BURST)
        eventually(trap->runs[BURST - 1] > 0 || trap->caught);
    int lost = 0;
    for (int i = 0; i < count; i++) {
        if (report_of(futures[i]).status == COVEY_ECRASHED) {
            check_loss(trap, futures[i], i);
            lost++;
        } else {
            check_result_of(futures[i], i);
            assert_int_equal(trap->runs[i], 1);
        }
    }
    return lost;
}

static void kill_a_worker_at(const struct point *point, int passes)
{
    static const int lengths[] = {1, WORKERS, BURST};
    struct trap *trap = trap_new();
    arm(trap, point, passes);
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = WORKERS;
    options.max_tasks_per_worker = BURST;
    covey_pool *pool = new_pool_with(&options);
    int lost = 0;
    size_t round = 0;
    int64_t deadline = now_ns() + PATIENCE;
    for (; !trap->caught; round++) {
        bool point_reached_in_time = now_ns() < deadline;
        assert_true(point_reached_in_time);
        lost += run_burst(pool, trap, lengths[round % COUNT(lengths)]);
    }
    bool costs_a_task = point->progress == CLAIMED || point->progress == RAN;
    assert_in_range(lost, costs_a_task, costs_a_task || point->progress == MAYBE_CLAIMED);
    assert_int_equal(run_burst(pool, trap, WORKERS), 0);
    gate_open(occupy(pool));
    covey_pool_free(pool);
    ledger_free();
}

POOL_TEST(a_workers_death_costs_only_the_task_that_it_had_claimed, EXECS)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        for (int passes = 0; passes <= WORKERS && points[i].progress < KILL_REQUESTED;
             passes += WORKERS)
            kill_a_worker_at(&points[i], passes);
    }
}

static void stop_a_task_at(const struct point *point)
{
    struct trap *trap = trap_new();
    trap->holds = true;
    arm(trap, point, 0);
    covey_pool *pool = new_pool(1);
    covey_future *future = submit_number(pool, count_run, 0);
    covey_future *next = submit_number(pool, count_run, 1);
    gate_await(trap->gate, 1);
    enum progress progress = point->progress;
    assert_status(covey_future_cancel(future), progress == UNCLAIMED ? COVEY_OK : COVEY_ETOOLATE);
    assert_status(covey_future_stop(future), progress == FINISHED ? COVEY_ETOOLATE : COVEY_OK);
    gate_open(trap->gate);
    if (progress == FINISHED)
        check_result_of(future, 0);
    else
        assert_ends(future, progress == UNCLAIMED ? COVEY_ECANCELLED : COVEY_ESTOPPED, "");
    assert_int_equal(report_of(next).pid == trap->caught,
                     progress == UNCLAIMED || progress == FINISHED);
    check_result_of(next, 1);
    covey_pool_free(pool);
    assert_in_range(trap->runs[0], progress >= RAN, progress != UNCLAIMED);
    ledger_free();
}

POOL_TEST(a_cancel_or_a_stop_at_any_step_tells_the_truth, EXECS)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        if (points[i].progress >= UNCLAIMED && points[i].progress <= FINISHED)
            stop_a_task_at(&points[i]);
    }
}

/* With the server stopped, the task ends between the stop and the kill. */
POOL_TEST(a_worker_that_outruns_its_kill_claims_nothing_more, EXECS)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        if (points[i].progress != KILL_REQUESTED)
            continue;
        struct trap *trap = trap_new();
        arm(trap, &points[i], 0);
        covey_pool *pool = new_pool(1);
        pid_t server = server_pid(pool);
        covey_future *future = start_at(pool, task_pass, trap->gate);
        covey_future *next = submit_number(pool, count_run, 1);
        signal_process(server, SIGSTOP);
        eventually(process_state(server) == 'T');
        assert_ok(covey_future_stop(future));
        gate_open(trap->gate);
        eventually(trap->caught && process_ended(trap->caught));
        assert_int_equal(trap->runs[1], 0);
        signal_process(server, SIGCONT);
        assert_ends(future, COVEY_ESTOPPED, "");
        check_result_of(next, 1);
        covey_pool_free(pool);
        ledger_free();
    }
}

POOL_TEST(the_servers_death_at_any_step_ends_every_future, ISOLATES)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        if (points[i].progress != IN_SERVER)
            continue;
        struct trap *trap = trap_new();
        covey_pool *pool = new_pool(2);
        covey_future *stopped = start_at(pool, task_pass, trap->gate);
        covey_future *running = start_at(pool, task_pass, trap->gate);
        covey_future *queued = submit(pool, task_pass, &trap->gate, sizeof trap->gate);
        arm(trap, &points[i], 0);
        assert_ok(covey_future_stop(stopped));
        assert_ends(stopped, COVEY_ESTOPPED, "");
        assert_ends(running, COVEY_EBROKEN, "fork server was killed by SIGKILL");
        assert_ends(queued, COVEY_EBROKEN, "fork server was killed by SIGKILL");
        covey_pool_free(pool);
        ledger_free();
    }
}

POOL_TEST(a_task_is_not_charged_the_time_before_its_submit, EXECS)
{
    struct trap *trap = trap_new();
    trap->holds = true;
    arm(trap, find_point("worker: published", strlen("worker: published")), 0);
    covey_pool *pool = new_pool(1);
    covey_future *first = submit_number(pool, count_run, 0);
    gate_await(trap->gate, 1);
    sleep_ns(COVEY_MS(50));
    int64_t before = now_ns();
    covey_future *second = submit_number(pool, count_run, 1);
    gate_open(trap->gate);
    covey_future_report report = report_of(second);
    assert_in_range(report.queued_ns + report.run_ns, 0, now_ns() - before);
    check_result_of(first, 0);
    check_result_of(second, 1);
    covey_pool_free(pool);
    ledger_free();
}

POOL_TEST(a_worker_that_has_run_a_task_is_in_the_statistics_before_the_server_reports_it, EXECS)
{
    struct trap *trap = trap_new();
    trap->holds = true;
    covey_pool *pool = new_pool(1);
    covey_future *first = submit_number(pool, count_run, 0);
    pid_t replaced = report_of(first).pid;
    check_result_of(first, 0);
    eventually(worker_pid(pool, 0) == replaced && process_state(server_pid(pool)) == 'S');
    arm(trap, find_point("server: forked a worker", strlen("server: forked a worker")), 0);
    signal_process(replaced, SIGKILL);
    gate_await(trap->gate, 1);

    covey_future *second = submit_number(pool, count_run, 1);
    pid_t replacement = report_of(second).pid;
    assert_int_equal(worker_pid(pool, 0), replacement);
    assert_int_equal(stats_of(pool).restarts, 1);
    gate_open(trap->gate);
    check_result_of(second, 1);
    gate_open(occupy(pool));
    assert_int_equal(stats_of(pool).restarts, 1);
    covey_pool_free(pool);
    ledger_free();
}

/* Some items need a record of their own. */
static TASK(count_item)
{
    int64_t item = number_in(arg);
    ((struct trap *)ledger())->runs[item]++;
    return item % 300 == 0 ? covey_fail(task, 7, "odd") : covey_return(task, &item, sizeof item);
}

/* Returns how many items were lost. The others arrive while a trap holds its worker. */
static int run_map(covey_pool *pool, struct trap *trap)
{
    static int64_t items[ITEMS];
    for (int i = 0; i < ITEMS; i++) {
        items[i] = i;
        trap->runs[i] = 0;
    }
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = COVEY_AS_COMPLETED;
    covey_map *map;
    assert_ok(covey_map_array(&map, pool, count_item, items, ITEMS, sizeof *items, &options));
    int lost = 0;
    for (int i = 0; i < ITEMS; i++) {
        covey_future *future;
        size_t index;
        int status = covey_map_next(map, i < ITEMS - 1 ? PATIENCE : A_MOMENT, &future, &index);
        if (status == COVEY_ETIMEDOUT && i == ITEMS - 1) {
            if (trap->caught)
                gate_open(trap->gate);
            status = covey_map_next(map, PATIENCE, &future, &index);
        }
        assert_ok(status);
        bool is_lost = report_of(future).status == COVEY_ECRASHED;
        lost += is_lost;
        assert_in_range(trap->runs[index], !is_lost, 1);
        if (is_lost)
            assert_ends(future, COVEY_ECRASHED, "SIGKILL");
        else if (index % 300 == 0)
            assert_ends(future, COVEY_EFAILED, "odd");
        else
            assert_int_equal(take_number(future), index);
    }
    covey_map_free(map);
    return lost;
}

static void trap_a_run_at(const struct point *point, int passes, bool holds)
{
    struct trap *trap = trap_new();
    trap->holds = holds;
    arm(trap, point, passes);
    covey_pool *pool = new_pool(2);
    int lost = 0;
    for (int64_t deadline = now_ns() + PATIENCE; !trap->caught; sleep_ns(COVEY_MS(5))) {
        bool point_reached_in_time = now_ns() < deadline;
        assert_true(point_reached_in_time);
        lost += run_map(pool, trap);
    }
    assert_int_equal(lost, !holds);
    covey_pool_free(pool);
    ledger_free();
}

/* A worker that is held has its run cut there, and then goes on. */
POOL_TEST(a_death_or_a_cut_at_any_step_of_a_run_costs_one_item_at_most, EXECS)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        const struct point *point = &points[i];
        if (point->progress != IN_RUN && point->progress != RAN)
            continue;
        /* The first 1,024 items have a job each, and pass the points of any task. */
        int first = point->progress == RAN ? 1100 : 0;
        for (int turn = 0; turn < 4; turn++)
            trap_a_run_at(point, first + turn / 2 * 3, turn % 2);
    }
}

static TASK(make_large_result)
{
    char *result = covey_return_buffer(task, LARGE_RESULT);
    fill_pattern(result + LARGE_RESULT - RESULT_SIZE, RESULT_SIZE, 1);
    return 0;
}

static void check_large_result(covey_future *future)
{
    const void *data;
    size_t size;
    assert_ok(covey_future_result(future, PATIENCE, &data, &size));
    assert_int_equal(size, LARGE_RESULT);
    assert_true(has_pattern((const char *)data + size - RESULT_SIZE, RESULT_SIZE, 1));
    covey_future_free(future);
}

POOL_TEST(a_death_at_any_step_of_a_large_result_leaves_all_of_it_or_nothing, EXECS)
{
    for (size_t i = 0; i < COUNT(points); i++) {
        enum progress progress = points[i].progress;
        if (progress != IN_BLOCK && progress != RAN && progress != FINISHED)
            continue;
        struct trap *trap = trap_new();
        arm(trap, &points[i], 0);
        covey_pool *pool = new_pool(1);
        covey_future *future = submit(pool, make_large_result, NULL, 0);
        if (progress == FINISHED) {
            eventually(trap->caught && process_ended(trap->caught));
            check_large_result(future);
        } else {
            assert_ends(future, COVEY_ECRASHED, "SIGKILL");
            eventually(snapshot_bytes() == 0);
        }
        assert_succeeds(submit(pool, task_nothing, NULL, 0));
        covey_pool_free(pool);
        ledger_free();
    }
}

/* Returns how many points the file has. */
static size_t check_points_in(const char *path)
{
    static const char opening[] = "COVEY__KILL_POINT(\"";
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    size_t count = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *name = strstr(line, opening);
        if (!name)
            continue;
        name += strlen(opening);
        if (!find_point(name, strcspn(name, "\"")))
            fail_msg("%s has a kill point that no test uses: %s", path, line);
        count++;
    }
    fclose(file);
    return count;
}

TEST(every_kill_point_in_the_engine_is_tested)
{
    glob_t files;
    const char *pattern =
        SOURCE_FOLDER "/{base,linux,cache,debug,snapshot,future,backend,pool}/{,*/,*/*/}*.[ch]";
    assert_int_equal(glob(pattern, GLOB_BRACE, NULL, &files), 0);
    size_t count = 0;
    for (size_t i = 0; i < files.gl_pathc; i++)
        count += check_points_in(files.gl_pathv[i]);
    globfree(&files);
    assert_true(count >= COUNT(points));
}
