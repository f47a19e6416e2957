/* Workers that write over all the shared memory that they can. The owner must end every future. */
#include "backend/process/board.h"

#include "faults/common.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKERS 2
#define BYSTANDERS 200
#define LONGEST_RESULT 20000

/* A thread that scribbles races with its worker on purpose. Any other race is still reported. */
const char *__tsan_default_suppressions(void) // NOLINT: the sanitizer chose the name
{
    return "race:^scribble$\nrace:^forge_a_claim$\n";
}

enum ink {
    ZEROS,
    ONES,
    NOISE,
    PLAUSIBLE, /* values that the protocol uses, in the fields that hold them */
    INKS
};

struct scribbler {
    uint64_t random;
    enum ink ink;
    bool spares_its_channel; /* so that the owner cannot tell who does it */
    bool in_background;
    int passes;
};

/* A worker's writable mappings of its pool's memory. */
struct canvas {
    struct covey__board *board;
    struct covey__channel *channel;
    size_t count;
    struct {
        void *start;
        size_t size;
    } parts[8];
};

static struct canvas find_canvas(void)
{
    struct canvas canvas = {0};
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps);
    for (char line[512], *rest; fgets(line, sizeof line, maps);) {
        if (!strstr(line, " rw-s ") || !strstr(line, "memfd:covey"))
            continue;
        char *start = (char *)(uintptr_t)strtoull(line, &rest, 16);
        char *end = (char *)(uintptr_t)strtoull(rest + 1, &rest, 16);
        if (strstr(line, "covey-board"))
            canvas.board = (void *)start;
        if (strstr(line, "covey-channel") && strtoull(rest + strlen(" rw-s "), NULL, 16) == 0)
            canvas.channel = (void *)start;
        require(canvas.count < COUNT(canvas.parts));
        canvas.parts[canvas.count].start = start;
        canvas.parts[canvas.count++].size = (size_t)(end - start);
    }
    fclose(maps);
    require(canvas.board && canvas.channel);
    return canvas;
}

/* A number at or near one of the bounds that a check might have. */
static uint64_t edge(uint64_t *random)
{
    return (UINT64_C(2) << random_below(random, 64)) + random_below(random, 3) - 1;
}

static void forge_board(struct covey__board *board, uint64_t *random)
{
    board->wakeup_state.searcher = (uint32_t)random_below(random, WORKERS + 2);
    board->wakeup_state.asleep[0] = (uint32_t)random_below(random, 2 << WORKERS);
    board->notify = (uint32_t)random_below(random, 8);
    board->watch = (uint32_t)random_below(random, 3);
    for (int i = 0; i < BYSTANDERS / 4; i++) {
        uint64_t position = random_below(random, 2 * BYSTANDERS);
        board->words[position] =
            covey__word(position, (int)random_below(random, WORKERS + 1),
                        (enum covey__word_state)random_below(random, COVEY__KILLING + 1));
    }
}

/* Publishes a record for a task that it has not run, with a word to match. */
static void forge_channel(const struct canvas *canvas, uint64_t *random)
{
    struct covey__channel *channel = canvas->channel;
    int self = covey__word_worker(canvas->board->words[channel->position % COVEY__BOARD_SIZE]);
    struct covey__span span = {random_below(random, 2) ? 0 : edge(random), edge(random)};
    struct covey__record record = {.position = (uint32_t)random_below(random, 2 * BYSTANDERS),
                                   .started_ns = (int64_t)edge(random),
                                   .run_ns = (int64_t)edge(random),
                                   .failed = (uint8_t)random_below(random, 2),
                                   .spilled = (uint8_t)random_below(random, 2)};
    record.size = (uint16_t)(record.spilled ? sizeof span : edge(random) % 8192);
    unsigned char *place = channel->ring + channel->head % COVEY__RING;
    memcpy(place, &record, sizeof record);
    memcpy(place + sizeof record, &span, sizeof span);
    canvas->board->words[record.position] = covey__word(record.position, self, COVEY__DONE);
    channel->head += covey__record_length(record.size);
    channel->position = random_below(random, 2 * BYSTANDERS);
    channel->busy_since = (int64_t)edge(random);
    channel->phase = COVEY__SERVING + (uint32_t)random_below(random, 3);
    channel->consumed = (uint32_t)edge(random);
}

static void paint(void *start, size_t size, struct scribbler *scribbler)
{
    if (scribbler->ink == NOISE) {
        for (size_t i = 0; i < size / sizeof(uint64_t); i++)
            ((uint64_t *)start)[i] = random_bits(&scribbler->random);
    } else {
        memset(start, scribbler->ink == ONES ? 0xff : 0, size);
    }
}

static void *scribble(void *context)
{
    struct scribbler *scribbler = context;
    struct canvas canvas = find_canvas();
    for (int pass = 0; pass < scribbler->passes; pass++) {
        if (scribbler->ink == PLAUSIBLE && !scribbler->spares_its_channel)
            forge_channel(&canvas, &scribbler->random);
        if (scribbler->ink == PLAUSIBLE)
            forge_board(canvas.board, &scribbler->random);
        for (size_t i = 0; scribbler->ink != PLAUSIBLE && i < canvas.count; i++) {
            if (!scribbler->spares_its_channel || canvas.parts[i].start == canvas.board)
                paint(canvas.parts[i].start, canvas.parts[i].size, scribbler);
        }
        sleep_ns(COVEY_MS(2));
    }
    return NULL;
}

static TASK(start_scribbling)
{
    /* A stray write may fault, which a sanitizer must not report. */
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    static struct scribbler scribbler;
    scribbler = *(const struct scribbler *)arg;
    /* A large result gives the worker a spill to write over. */
    require(covey_return_buffer(task, LONGEST_RESULT));
    if (scribbler.in_background)
        pthread_detach(start_thread(scribble, &scribbler));
    else
        scribble(&scribbler);
    return 0;
}

static size_t result_size_of(int64_t number)
{
    return (size_t)(number % 16 == 0 ? LONGEST_RESULT : number);
}

static TASK(stand_by)
{
    sleep_ns(COVEY_MS(0.2));
    size_t length = result_size_of(number_in(arg));
    void *result = covey_return_buffer(task, length);
    if (result)
        fill_pattern(result, length, (uint64_t)number_in(arg));
    return 0;
}

/* Any outcome will do, but a result that is wrong can only come through the scribbler's channel. */
static void check_bystander(covey_future *future, int64_t number, pid_t *liar)
{
    const void *data;
    size_t size;
    int status = covey_future_result(future, PATIENCE, &data, &size);
    require(status != COVEY_ETIMEDOUT);
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_future_info(future, &report) == COVEY_OK);
    require(report.queued_ns >= 0 && report.run_ns >= 0);
    require(status == COVEY_OK || strlen(covey_future_message(future)) < COVEY__RING);
    if (status == COVEY_OK &&
        (size != result_size_of(number) || !has_pattern(data, size, (uint64_t)number))) {
        require(*liar == 0 || *liar == report.pid);
        *liar = report.pid;
    }
    covey_future_free(future);
}

/* It has a pool and a thread of its own, since a recovery is mostly waiting. */
static void *endure(void *scribbler)
{
    covey_pool *pool = require_pool(WORKERS);
    covey_future *futures[BYSTANDERS];
    for (int64_t i = 0; i < BYSTANDERS; i++) {
        if (i == BYSTANDERS / 4)
            require(covey_submit(pool, start_scribbling, scribbler, sizeof(struct scribbler),
                                 NULL) == COVEY_OK);
        require(covey_submit(pool, stand_by, &i, sizeof i, &futures[i]) == COVEY_OK);
    }
    pid_t liar = 0;
    for (int64_t i = 0; i < BYSTANDERS; i++)
        check_bystander(futures[i], i, &liar);
    require(covey_pool_stats(pool, NULL) == COVEY_OK);
    eventually(status_of(pool, task_square, 3) == COVEY_OK);
    require(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE) == COVEY_OK);
    covey_pool_free(pool);
    return NULL;
}

POOL_TEST(a_worker_that_scribbles_neither_crashes_nor_hangs_the_owner, EXECS)
{
    uint64_t seed = choose_seed();
    struct scribbler scribblers[INKS * 2 * 2 * 2];
    pthread_t threads[COUNT(scribblers)];
    for (size_t i = 0; i < COUNT(scribblers); i++) {
        scribblers[i] = (struct scribbler){.random = random_bits(&seed),
                                           .ink = (enum ink)(i / 8),
                                           .spares_its_channel = i & 4,
                                           .in_background = i & 2,
                                           .passes = i & 1 ? 600 : 1};
        threads[i] = start_thread(endure, &scribblers[i]);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

#define ITEMS 20000

/* An item's argument is 0, or a seed for what it does to its run. */
static TASK(forge_a_run)
{
    uint64_t random = (uint64_t)number_in(arg);
    if (random == 0)
        return covey_return(task, arg, size);
    struct covey__channel *channel = find_canvas().channel;
    unsigned char *part = channel->ring + channel->head % COVEY__RING;
    uint64_t kind = random % 4;
    if (kind == 0) {
        channel->progress += random_below(&random, 600) - 300;
    } else if (kind == 1) {
        channel->progress = edge(&random);
    } else if (kind == 2) {
        paint(part, COVEY__LONGEST_RECORD, &(struct scribbler){.random = random, .ink = NOISE});
    } else {
        struct covey__record record = {.position = (uint32_t)channel->position,
                                       .items = (uint32_t)random_below(&random, 400),
                                       .size = (uint16_t)random_below(&random, 4200)};
        memcpy(part, &record, sizeof record);
        channel->head += covey__record_length(record.size);
    }
    sleep_ns(random_below(&random, 2) ? A_MOMENT : 0);
    return 0;
}

static void *endure_forged_runs(void *seed)
{
    int64_t *items = calloc(ITEMS, sizeof *items);
    require(items);
    items[ITEMS / 2 + *(uint64_t *)seed % 1000] = *(int64_t *)seed;
    covey_pool *pool = require_pool(WORKERS);
    covey_map *map;
    require(covey_map_array(&map, pool, forge_a_run, items, ITEMS, sizeof *items, NULL) ==
            COVEY_OK);
    for (size_t index, i = 0; i < ITEMS; i++)
        require(covey_map_next(map, PATIENCE, NULL, &index) == COVEY_OK && index == i);
    require(covey_map_next(map, PATIENCE, NULL, NULL) == COVEY_EEND);
    covey_map_free(map);
    eventually(status_of(pool, task_square, 3) == COVEY_OK);
    require(covey_pool_shutdown(pool, COVEY_SHUTDOWN_DRAIN, PATIENCE) == COVEY_OK);
    covey_pool_free(pool);
    free(items);
    return NULL;
}

POOL_TEST(every_item_of_a_run_that_is_written_over_still_ends, EXECS)
{
    uint64_t seed = choose_seed();
    uint64_t seeds[16];
    pthread_t threads[COUNT(seeds)];
    for (size_t i = 0; i < COUNT(seeds); i++) {
        seeds[i] = random_bits(&seed) << 2 | i % 4;
        threads[i] = start_thread(endure_forged_runs, &seeds[i]);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

struct forgery {
    struct gate gate;
    bool looks_busy;
};

/* Once its worker sleeps, makes the task after its own look like that worker's present one. */
static void *forge_a_claim(void *context)
{
    const struct forgery *forgery = context;
    struct canvas canvas = find_canvas();
    eventually(canvas.board->wakeup_state.asleep[0] != 0 && process_state(getpid()) == 'S');
    canvas.board->wakeup_state.searcher = 1; /* so that the submit wakes nobody */
    gate_pass(forgery->gate);
    uint64_t position = canvas.channel->position + 1;
    canvas.channel->position = position;
    canvas.channel->busy_since = forgery->looks_busy ? now_ns() : 0;
    canvas.board->words[position] = covey__word(position, 0, COVEY__RUNNING);
    return NULL;
}

static TASK(start_forging)
{
    static struct forgery forgery;
    forgery = *(const struct forgery *)arg;
    return pthread_detach(start_thread(forge_a_claim, &forgery));
}

POOL_TEST(a_task_that_only_looks_claimed_still_ends, EXECS)
{
    for (int looks_busy = 0; looks_busy < 2; looks_busy++) {
        covey_pool *pool = new_pool(1);
        struct forgery forgery = {gate_new(), looks_busy};
        assert_succeeds(submit(pool, start_forging, &forgery, sizeof forgery));
        gate_await(forgery.gate, 1);
        covey_future *future = submit(pool, task_nothing, NULL, 0);
        gate_open(forgery.gate);
        /* It succeeds if the supervisor wakes the worker before the forger has struck. */
        int status = report_of(future).status;
        assert_ends(future, status, status == COVEY_OK ? "" : "wrote over");
        covey_pool_free(pool);
    }
}

static TASK(forge_its_own_word_as_ready)
{
    struct canvas canvas = find_canvas();
    uint64_t position = canvas.channel->position;
    canvas.board->words[position] = covey__word(position, 0, COVEY__READY);
    return 0;
}

POOL_TEST(a_task_that_makes_itself_look_unclaimed_does_not_break_the_pool, EXECS)
{
    covey_pool *pool = new_pool(1);
    assert_ends(submit(pool, forge_its_own_word_as_ready, NULL, 0), COVEY_ECRASHED, "");
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    covey_pool_free(pool);
}

static TASK(forge_a_failed_start)
{
    struct canvas canvas = find_canvas();
    canvas.channel->phase = COVEY__START_FAILED;
    canvas.board->words[canvas.channel->position] = 0;
    return 0;
}

POOL_TEST(a_damaged_channel_is_not_believed_about_a_failed_start, EXECS)
{
    covey_pool *pool = new_pool(1);
    assert_ends(submit(pool, forge_a_failed_start, NULL, 0), COVEY_ECRASHED, "wrote over");
    assert_succeeds(submit(pool, task_nothing, NULL, 0));
    covey_pool_free(pool);
}
