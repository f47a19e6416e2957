/*
 * Everything at once: threads submit tasks of mixed sizes and wait for them in every way, while
 * others cancel and stop them, one maps tiny items, one reads streams, and workers get SIGKILL.
 * Some tasks are retried after a delay. Each outcome must have its cause on record.
 */
#include "faults/common.h"

#include "support/snapshots.h"

#include <dirent.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORKERS 3
#define SUBMITTERS 3
#define LONGEST_BATCH 5000 /* more than the board holds */
#define LARGEST ((size_t)1 << 20)
#define LEAST_IN_BLOCK ((uint32_t)8 << 20) /* from this size up, a result is handed over */
#define PIDS (1 << 22)
#define LONGEST_MAP 8000
#define LONGEST_STREAM 3000 /* more than a task may run ahead */

enum deed {
    SUCCEED,
    FAIL,
    FAIL_ONCE,
    CRASH,
    HANG
};

/* The start of an argument; a pattern fills the rest. */
struct order {
    uint64_t id;
    uint32_t entry;
    uint32_t deed;
    uint32_t result_size;
    uint32_t gap;       /* unwritten bytes before those, which make the result large at no cost */
    uint64_t shared_id; /* the seed of its shared data's pattern, or 0 */
    bool has_own_process;
    bool dies_while_writing; /* in its first attempt */
};

/* What the tasks themselves write down. */
struct book {
    atomic_int offences; /* tasks that ran after their future had ended, or got wrong bytes */
    struct entry {
        _Atomic uint64_t id; /* 0 once the future has ended */
        atomic_int runs;
    } entries[SUBMITTERS * LONGEST_BATCH];
    atomic_uchar item_runs[LONGEST_MAP];
    atomic_uint values_emitted; /* by the one stream that runs */
};

/* One task as its submitter knows it. `lock` guards `future` and what meddlers note. */
struct slot {
    pthread_mutex_t lock;
    covey_future *future;
    bool cancelled;
    bool stopped;
    bool too_late_to_stop;
    struct order order;
    covey_submit_options options;
    int64_t submitted_at;
    atomic_int callbacks_due;
};

struct chaos {
    covey_pool *pool;
    uint64_t seed;
    uint64_t tasks_per_kill;
    uint64_t kills_wanted;
    _Atomic uint64_t ids;
    _Atomic uint64_t kills;
    uint64_t streams;
    uint64_t items;                               /* of maps */
    _Atomic uint64_t outcomes[1 - COVEY_EBROKEN]; /* by negated status */
    atomic_bool over;
    atomic_bool shot[PIDS]; /* each SIGKILL excuses one crash */
    struct slot board_jobs[SUBMITTERS * LONGEST_BATCH];
};

struct actor {
    struct chaos *chaos;
    uint64_t random;
    uint32_t first_slot;
    covey_shared *shared; /* mostly large enough to be a snapshot; freed while tasks have it */
    uint64_t shared_id;
};

static bool isolates(void)
{
    return backend->traits & ISOLATES;
}

static TASK(obey)
{
    const struct order *order = arg;
    struct book *book = ledger();
    struct entry *entry = &book->entries[order->entry];
    bool fails = entry->runs++ == 0 && order->deed == FAIL_ONCE;
    if (entry->id != order->id || !has_pattern(order + 1, size - sizeof *order, order->id))
        book->offences++;
    size_t shared_size;
    const void *shared = covey_task_shared(task, &shared_size);
    if (!shared != !order->shared_id || !has_pattern(shared, shared_size, order->shared_id))
        book->offences++;
    if (order->deed == CRASH)
        die_of(SIGSEGV);
    if (order->deed == HANG && order->has_own_process)
        hang();
    if (order->deed == HANG)
        eventually(covey_task_stopping(task));
    char *result = covey_return_buffer(task, order->gap + order->result_size);
    require(result);
    result += order->gap;
    if (order->dies_while_writing && entry->runs == 1) {
        fill_pattern(result, order->result_size / 2, ~order->id);
        die_of(SIGKILL);
    }
    fill_pattern(result, order->result_size, ~order->id);
    if (entry->id != order->id)
        book->offences++;
    return fails || order->deed == FAIL ? covey_fail(task, 7, "%" PRIu64, order->id) : 0;
}

static bool one_in(struct actor *actor, uint64_t chances)
{
    return random_below(&actor->random, chances) == 0;
}

/* Either side of each size at which the engine changes its way of carrying bytes. */
static size_t pick_size(struct actor *actor)
{
    size_t most = one_in(actor, 500) ? LARGEST : one_in(actor, 12) ? 8192 : 128;
    return random_below(&actor->random, most);
}

static void meddle_with(struct slot *slot, bool stop)
{
    pthread_mutex_lock(&slot->lock);
    if (slot->future) {
        int status = stop ? covey_future_stop(slot->future) : covey_future_cancel(slot->future);
        require(status == COVEY_OK || status == COVEY_ETOOLATE);
        slot->cancelled |= !stop && status == COVEY_OK;
        slot->stopped |= stop && status == COVEY_OK;
        slot->too_late_to_stop |= stop && status != COVEY_OK;
    }
    pthread_mutex_unlock(&slot->lock);
}

static void count_callback(covey_future *future, void *slot)
{
    require(covey_future_result(future, 0, NULL, NULL) != COVEY_ETIMEDOUT);
    require(((struct slot *)slot)->callbacks_due-- == 1);
}

static void add_delayed_retries(struct actor *actor, covey_submit_options *options)
{
    options->retries = 2;
    options->retry_code = 7;
    options->retry_on = one_in(actor, 2) ? COVEY_RETRY_OVERTIME : 0;
    options->retry_delay_ns = (int64_t)random_below(&actor->random, COVEY_MS(1));
}

static void plan(struct actor *actor, struct slot *slot)
{
    struct chaos *chaos = actor->chaos;
    enum deed deed = one_in(actor, 50) ? FAIL : one_in(actor, 50) ? FAIL_ONCE : SUCCEED;
    if (one_in(actor, 2 * chaos->tasks_per_kill))
        deed = isolates() && one_in(actor, 3) ? CRASH : HANG;
    slot->order = (struct order){.id = ++chaos->ids,
                                 .entry = (uint32_t)(slot - chaos->board_jobs),
                                 .deed = deed,
                                 .result_size = (uint32_t)pick_size(actor),
                                 .has_own_process = isolates()};
    if (one_in(actor, 8 * chaos->tasks_per_kill)) {
        slot->order.gap = LEAST_IN_BLOCK;
        slot->order.dies_while_writing = isolates() && one_in(actor, 4);
    }
    slot->options = (covey_submit_options)COVEY_SUBMIT_OPTIONS_INIT;
    slot->options.retries = isolates() && one_in(actor, 4) ? 2 : 0;
    if (deed == FAIL_ONCE || one_in(actor, deed == SUCCEED ? 20 : 3))
        add_delayed_retries(actor, &slot->options);
    if (one_in(actor, deed == HANG ? 2 : 100))
        slot->options.time_limit_ns = 1 + (int64_t)random_below(&actor->random, COVEY_MS(3));
}

static void add_shared_data(struct actor *actor, struct slot *slot, void *scratch)
{
    if (!actor->shared || one_in(actor, 4)) {
        covey_shared_free(actor->shared);
        size_t size = 1 + random_below(&actor->random, LARGEST / 4);
        actor->shared_id = slot->order.id;
        fill_pattern(scratch, size, actor->shared_id);
        require(covey_shared_new(&actor->shared, actor->chaos->pool, scratch, size) == COVEY_OK);
    }
    slot->options.shared = actor->shared;
    slot->order.shared_id = actor->shared_id;
}

static void launch(struct actor *actor, struct slot *slot, struct order *arg)
{
    plan(actor, slot);
    if (one_in(actor, slot->order.deed == SUCCEED ? 40 : 2))
        add_shared_data(actor, slot, arg);
    struct entry *entry = &((struct book *)ledger())->entries[slot->order.entry];
    entry->id = slot->order.id;
    entry->runs = 0;
    size_t size = pick_size(actor);
    *arg = slot->order;
    fill_pattern(arg + 1, size, arg->id);
    slot->submitted_at = now_ns();
    covey_future *future;
    require(covey_submit_with(actor->chaos->pool, obey, arg, sizeof *arg + size, &slot->options,
                              COVEY_FOREVER, &future) == COVEY_OK);
    slot->callbacks_due = one_in(actor, 200);
    if (slot->callbacks_due)
        require(covey_future_on_done(future, count_callback, slot) == COVEY_OK);
    pthread_mutex_lock(&slot->lock);
    slot->future = future;
    slot->cancelled = slot->stopped = slot->too_late_to_stop = false;
    pthread_mutex_unlock(&slot->lock);

    if (arg->deed == HANG && slot->options.time_limit_ns == 0) {
        eventually(covey_future_state(future) != COVEY_QUEUED);
        meddle_with(slot, true);
    } else if (one_in(actor, 40)) {
        meddle_with(slot, one_in(actor, 10));
    }
}

/* A stop that comes too late for one attempt still prevents the next. */
static bool has_no_retry_left(const struct slot *slot, const covey_future_report *report)
{
    return report->attempts == slot->options.retries + 1 ||
           (slot->options.retry_code != 0 && slot->too_late_to_stop);
}

static void check_crash(struct chaos *chaos, const struct slot *slot,
                        const covey_future_report *report)
{
    require(has_no_retry_left(slot, report));
    if (report->signal == SIGKILL)
        require(atomic_exchange(&chaos->shot[report->pid], false) ||
                slot->order.dies_while_writing);
    else
        require(report->signal == SIGSEGV && slot->order.deed == CRASH);
}

static void check_cause(struct chaos *chaos, const struct slot *slot, covey_future *future,
                        const covey_future_report *report)
{
    const void *data;
    size_t size;
    int64_t limit = slot->options.time_limit_ns;
    switch (covey_future_result(future, 0, &data, &size)) {
    case COVEY_OK:
        require(slot->order.deed == SUCCEED ||
                (slot->order.deed == FAIL_ONCE && report->attempts > 1));
        require(size == slot->order.gap + slot->order.result_size);
        require(has_pattern((const char *)data + slot->order.gap, slot->order.result_size,
                            ~slot->order.id));
        break;
    case COVEY_EFAILED:
        require((slot->order.deed == FAIL || slot->order.deed == FAIL_ONCE) && report->code == 7);
        require(slot->options.retry_code == 0 || has_no_retry_left(slot, report));
        require(strtoull(covey_future_message(future), NULL, 10) == slot->order.id);
        break;
    case COVEY_ECANCELLED:
        require((slot->cancelled || slot->stopped) && report->attempts == 0);
        break;
    case COVEY_ESTOPPED:
        require(slot->stopped);
        break;
    case COVEY_EOVERTIME:
        require(limit > 0 && now_ns() - slot->submitted_at >= limit);
        require(slot->options.retry_on == 0 || has_no_retry_left(slot, report));
        break;
    default:
        require(report->status == COVEY_ECRASHED);
        check_crash(chaos, slot, report);
    }
}

static void land(struct chaos *chaos, struct slot *slot)
{
    covey_future *future = slot->future;
    require(covey_future_result(future, PATIENCE, NULL, NULL) != COVEY_ETIMEDOUT);
    struct entry *entry = &((struct book *)ledger())->entries[slot->order.entry];
    entry->id = 0;
    pthread_mutex_lock(&slot->lock);
    slot->future = NULL;
    pthread_mutex_unlock(&slot->lock);

    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_future_info(future, &report) == COVEY_OK);
    bool given_up = report.status == COVEY_ECANCELLED || report.status == COVEY_ESTOPPED;
    require(entry->runs <= report.attempts && report.attempts <= slot->options.retries + 1);
    require(!slot->cancelled || report.status == COVEY_ECANCELLED);
    require(given_up ? !slot->too_late_to_stop : !slot->stopped);
    check_cause(chaos, slot, future, &report);
    eventually(slot->callbacks_due == 0);
    chaos->outcomes[-report.status]++;
    covey_future_free(future);
}

static void land_through_a_set(struct chaos *chaos, struct slot *board_jobs, size_t count,
                               bool by_fd)
{
    covey_set *set;
    require(covey_set_new(&set) == COVEY_OK);
    for (size_t i = 0; i < count; i++)
        require(covey_set_add(set, board_jobs[i].future, &board_jobs[i]) == COVEY_OK);
    for (size_t i = 0; i < count; i++) {
        void *slot;
        require(!by_fd || is_readable(covey_set_fd(set), PATIENCE));
        require(covey_set_next(set, by_fd ? 0 : PATIENCE, NULL, &slot) == COVEY_OK);
        land(chaos, slot);
    }
    require(covey_set_next(set, 0, NULL, NULL) == COVEY_EEND);
    covey_set_free(set);
}

static bool has_more_to_do(struct chaos *chaos)
{
    return chaos->ids < chaos->kills_wanted * chaos->tasks_per_kill ||
           (isolates() && chaos->kills < chaos->kills_wanted);
}

static void *submit_batches(void *context)
{
    struct actor *actor = context;
    struct slot *board_jobs = &actor->chaos->board_jobs[actor->first_slot];
    struct order *arg = malloc(sizeof *arg + LARGEST);
    require(arg);
    while (has_more_to_do(actor->chaos)) {
        size_t most = one_in(actor, 100) ? LONGEST_BATCH : one_in(actor, 3) ? 200 : 4;
        size_t count = 1 + random_below(&actor->random, most);
        for (size_t i = 0; i < count; i++)
            launch(actor, &board_jobs[i], arg);
        if (one_in(actor, 3)) {
            land_through_a_set(actor->chaos, board_jobs, count, one_in(actor, 2));
        } else {
            for (size_t i = 0; i < count; i++)
                land(actor->chaos, &board_jobs[i]);
        }
    }
    free(arg);
    covey_shared_free(actor->shared);
    return NULL;
}

struct item {
    uint32_t index;
    uint16_t deed;
    uint16_t result_size;
};

static TASK(obey_item)
{
    const struct item *item = arg;
    ((struct book *)ledger())->item_runs[item->index]++;
    if (item->deed == CRASH)
        die_of(SIGSEGV);
    if (item->deed == HANG)
        sleep_ns(COVEY_MS(3));
    fill_pattern(covey_return_buffer(task, item->result_size), item->result_size, item->index);
    return item->deed == FAIL ? 7 : 0;
}

static void land_item(struct chaos *chaos, const struct item *item, covey_future *future,
                      int retries)
{
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_future_info(future, &report) == COVEY_OK);
    int runs = ((struct book *)ledger())->item_runs[item->index];
    require(runs <= report.attempts && report.attempts <= retries + 1);
    const void *data;
    size_t size;
    if (covey_future_result(future, 0, &data, &size) == COVEY_OK) {
        require(runs > 0 && (item->deed == SUCCEED || item->deed == HANG));
        require(size == item->result_size && has_pattern(data, size, item->index));
    } else if (report.status == COVEY_EFAILED) {
        require(item->deed == FAIL && report.code == 7);
    } else {
        require(report.status == COVEY_ECRASHED && report.attempts == retries + 1);
        require(report.signal == SIGKILL ? atomic_exchange(&chaos->shot[report.pid], false)
                                         : item->deed == CRASH);
    }
    chaos->outcomes[-report.status]++;
    covey_future_free(future);
}

static void map_once(struct actor *actor, struct item *items)
{
    uint32_t count = 1 + (uint32_t)random_below(&actor->random, LONGEST_MAP);
    for (uint32_t i = 0; i < count; i++) {
        enum deed deed = one_in(actor, 1000) ? FAIL : one_in(actor, 10000) ? HANG : SUCCEED;
        items[i] =
            (struct item){i, (uint16_t)(isolates() && one_in(actor, 20000) ? CRASH : deed),
                          (uint16_t)random_below(&actor->random, one_in(actor, 500) ? 8192 : 24)};
        ((struct book *)ledger())->item_runs[i] = 0;
    }
    covey_submit_options submit = COVEY_SUBMIT_OPTIONS_INIT;
    submit.retries = isolates() && one_in(actor, 3);
    if (one_in(actor, 6))
        add_delayed_retries(actor, &submit);
    submit.time_limit_ns = one_in(actor, 3) ? PATIENCE : 0;
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = one_in(actor, 2) ? COVEY_IN_ORDER : COVEY_AS_COMPLETED;
    options.submit = &submit;
    covey_map *map;
    require(covey_map_array(&map, actor->chaos->pool, obey_item, items, count, sizeof *items,
                            &options) == COVEY_OK);
    for (size_t index, i = 0; i < count; i++) {
        covey_future *future;
        require(covey_map_next(map, PATIENCE, &future, &index) == COVEY_OK);
        require(options.order == COVEY_AS_COMPLETED || index == i);
        land_item(actor->chaos, &items[index], future, (int)submit.retries);
    }
    require(covey_map_next(map, PATIENCE, NULL, NULL) == COVEY_EEND);
    covey_map_free(map);
    actor->chaos->items += count;
}

static void *run_maps(void *context)
{
    struct actor *actor = context;
    struct item *items = malloc(LONGEST_MAP * sizeof *items);
    require(items);
    for (; !actor->chaos->over; sleep_ns(COVEY_MS(20)))
        map_once(actor, items);
    free(items);
    return NULL;
}

struct stream_order {
    uint64_t seed;
    uint32_t count;
    uint32_t deed; /* after the last value */
};

static size_t value_size(uint64_t seed, uint32_t index)
{
    uint64_t random = seed + index;
    size_t most = random_below(&random, 2000) == 0 ? LARGEST
                  : random_below(&random, 50) == 0 ? 8192
                                                   : 24;
    return random_below(&random, most);
}

static TASK(emit_values)
{
    const struct stream_order *order = arg;
    static unsigned char value[LARGEST];
    for (uint32_t i = 0; i < order->count; i++) {
        size_t length = value_size(order->seed, i);
        fill_pattern(value, length, order->seed + i);
        if (covey_task_emit(task, value, length) != COVEY_OK)
            return 0;
        ((struct book *)ledger())->values_emitted = i + 1;
    }
    if (order->deed == CRASH)
        die_of(SIGSEGV);
    return order->deed == FAIL ? 7 : 0;
}

/* However it ends, the reader gets what was emitted: each value once, whole and in order. */
static void stream_once(struct actor *actor)
{
    struct chaos *chaos = actor->chaos;
    enum deed deed = one_in(actor, 5) ? FAIL : isolates() && one_in(actor, 20) ? CRASH : SUCCEED;
    struct stream_order order = {random_bits(&actor->random),
                                 (uint32_t)random_below(&actor->random, LONGEST_STREAM), deed};
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.retries = isolates() && one_in(actor, 2);
    if (one_in(actor, 4))
        add_delayed_retries(actor, &options);
    options.time_limit_ns = one_in(actor, 20) ? COVEY_MS(1) : 0;
    uint64_t stop_at = random_below(&actor->random, (uint64_t)10 * LONGEST_STREAM);
    struct book *book = ledger();
    book->values_emitted = 0;
    covey_future *future;
    require(covey_submit_with(chaos->pool, emit_values, &order, sizeof order, &options,
                              COVEY_FOREVER, &future) == COVEY_OK);

    bool stopped = false;
    uint32_t read = 0;
    const void *data;
    size_t size;
    int status;
    for (; (status = covey_future_next(future, PATIENCE, &data, &size)) == COVEY_OK; read++) {
        require(size == value_size(order.seed, read) && has_pattern(data, size, order.seed + read));
        if (read == stop_at)
            stopped = covey_future_stop(future) == COVEY_OK;
        if (one_in(actor, LONGEST_STREAM))
            sleep_ns(COVEY_MS(3));
    }

    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    require(covey_future_info(future, &report) == COVEY_OK);
    require(read == book->values_emitted || read == book->values_emitted + 1);
    require(status == (report.status == COVEY_OK ? COVEY_EEND : report.status));
    require(stopped == (status == COVEY_ESTOPPED));
    if (status == COVEY_EEND || status == COVEY_EFAILED)
        require(read == order.count && deed == (status == COVEY_EEND ? SUCCEED : FAIL));
    else if (status == COVEY_ECRASHED)
        require(report.signal == SIGKILL ? atomic_exchange(&chaos->shot[report.pid], false)
                                         : deed == CRASH && read == order.count);
    else
        require(stopped || (status == COVEY_EOVERTIME && options.time_limit_ns > 0));
    chaos->outcomes[-report.status]++;
    chaos->streams++;
    covey_future_free(future);
}

static void *read_streams(void *context)
{
    struct actor *actor = context;
    for (; !actor->chaos->over; sleep_ns(COVEY_MS(10)))
        stream_once(actor);
    return NULL;
}

static void *meddle(void *context)
{
    struct actor *actor = context;
    while (!actor->chaos->over) {
        uint64_t place = random_below(&actor->random, one_in(actor, 2) ? 4 : 200);
        place += LONGEST_BATCH * random_below(&actor->random, SUBMITTERS);
        meddle_with(&actor->chaos->board_jobs[place], one_in(actor, 8));
        sleep_ns((int64_t)random_below(&actor->random, COVEY_MS(1)));
    }
    return NULL;
}

/* It spares a place whose last victim had done no work, since a run of those breaks the pool. */
static void *kill_workers(void *context)
{
    struct actor *actor = context;
    struct chaos *chaos = actor->chaos;
    covey_worker_report last[WORKERS] = {{0}};
    while (isolates() && chaos->kills < chaos->kills_wanted) {
        sleep_ns((int64_t)random_below(&actor->random, COVEY_MS(1)));
        int index = (int)random_below(&actor->random, WORKERS);
        covey_worker_report report = COVEY_WORKER_REPORT_INIT;
        if (chaos->ids < chaos->kills * chaos->tasks_per_kill)
            continue;
        require(covey_worker_stats(chaos->pool, index, &report) == COVEY_OK);
        if (report.pid == 0 || report.pid == last[index].pid ||
            (report.tasks == 0 && last[index].tasks == 0))
            continue;
        last[index] = report;
        chaos->shot[report.pid] = true;
        signal_process(report.pid, SIGKILL);
        chaos->kills++;
    }
    return NULL;
}

/* A pool that replaces its workers after so many tasks makes no runs. */
static struct chaos *chaos_new(uint64_t tasks_per_kill, bool recycles)
{
    struct chaos *chaos = calloc(1, sizeof *chaos);
    require(chaos);
    ledger_new(sizeof(struct book));
    chaos->seed = choose_seed();
    chaos->tasks_per_kill = tasks_per_kill;
    for (size_t i = 0; i < COUNT(chaos->board_jobs); i++)
        pthread_mutex_init(&chaos->board_jobs[i].lock, NULL);
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = WORKERS;
    options.max_tasks_per_worker = isolates() && recycles ? tasks_per_kill : 0;
    chaos->pool = new_pool_with(&options);
    return chaos;
}

/* Goes on for so many more kills, and the tasks that go with them. */
static void rage(struct chaos *chaos, uint64_t kills)
{
    struct actor actors[SUBMITTERS + 4];
    pthread_t threads[COUNT(actors)];
    chaos->kills_wanted += kills;
    chaos->over = false;
    for (uint32_t i = 0; i < COUNT(actors); i++) {
        actors[i] = (struct actor){chaos, random_bits(&chaos->seed), i * LONGEST_BATCH, NULL, 0};
        threads[i] = start_thread(i < SUBMITTERS        ? submit_batches
                                  : i == SUBMITTERS     ? meddle
                                  : i == SUBMITTERS + 1 ? kill_workers
                                  : i == SUBMITTERS + 2 ? read_streams
                                                        : run_maps,
                                  &actors[i]);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        chaos->over = i >= SUBMITTERS;
        pthread_join(threads[i], NULL);
    }
}

static void chaos_free(struct chaos *chaos)
{
    covey_pool_report stats = stats_of(chaos->pool);
    eventually(snapshot_bytes() == 0);
    covey_pool_free(chaos->pool);
    printf("%" PRIu64 " tasks, %" PRIu64 " kills, %" PRIu64 " restarts, %" PRIu64 " retries\n",
           stats.submitted, (uint64_t)chaos->kills, stats.restarts, stats.retries);
    printf("%" PRIu64 " of the tasks were streams\n", chaos->streams);
    const struct {
        int status;
        uint64_t count;
    } counts[] = {{COVEY_OK, stats.succeeded},         {COVEY_EFAILED, stats.failed},
                  {COVEY_ECANCELLED, stats.cancelled}, {COVEY_ESTOPPED, stats.stopped},
                  {COVEY_EOVERTIME, stats.overtime},   {COVEY_ECRASHED, stats.crashed}};
    for (size_t i = 0; i < COUNT(counts); i++) {
        printf("%12" PRIu64 "  %s\n", counts[i].count, covey_strerror(counts[i].status));
        assert_int_equal(counts[i].count, chaos->outcomes[-counts[i].status]);
        assert_true(counts[i].count > 0 || (counts[i].status == COVEY_ECRASHED && !isolates()));
    }
    assert_int_equal(stats.submitted, chaos->ids + chaos->streams + chaos->items);
    assert_int_equal(stats.queued + stats.running + stats.broken, 0);
    assert_int_equal(((struct book *)ledger())->offences, 0);
    ledger_free();
    free(chaos);
}

POOL_TEST(every_outcome_has_its_cause, LOCAL)
{
    for (int recycles = 0; recycles <= isolates(); recycles++) {
        struct chaos *chaos = chaos_new(200, recycles);
        rage(chaos, 100);
        chaos_free(chaos);
    }
}

enum figure {
    DESCRIPTORS,
    SERVER_DESCRIPTORS,
    HEAP,
    RESIDENT,
    SERVER_RESIDENT,
    FIGURES
};

static int64_t descriptors_of(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    require(folder);
    int64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* Measures a pool that has had the time to give its spare memory back. Sizes are in KiB. */
static void measure(covey_pool *pool, int64_t figures[FIGURES])
{
    sleep_ns(COVEY_SECONDS(3.5));
    malloc_trim(0);
    pid_t server = server_pid(pool);
    figures[DESCRIPTORS] = count_descriptors();
    figures[SERVER_DESCRIPTORS] = descriptors_of(server);
    figures[HEAP] = (int64_t)(mallinfo2().uordblks >> 10);
    figures[RESIDENT] = proc_number(getpid(), "status", "VmRSS:");
    figures[SERVER_RESIDENT] = proc_number(server, "status", "VmRSS:");
}

/* The first part sets the level to keep to. */
static void soak_a_pool(bool recycles)
{
    static const int64_t leeway[FIGURES] = {
        [HEAP] = 512, [RESIDENT] = 4096, [SERVER_RESIDENT] = 512};
    int64_t figures[5][FIGURES];
    /* malloc_trim() reaches the top of the main heap only, and each part has new threads. */
    mallopt(M_ARENA_MAX, 1);
    struct chaos *chaos = chaos_new(2000, recycles);
    printf("%12s%12s%12s%12s%12s%12s\n", "tasks", "owner fds", "server fds", "heap KiB",
           "owner KiB", "server KiB");
    for (size_t part = 0; part < COUNT(figures); part++) {
        rage(chaos, 1000);
        measure(chaos->pool, figures[part]);
        printf("%12" PRIu64, (uint64_t)chaos->ids);
        for (int i = 0; i < FIGURES; i++)
            printf("%12" PRId64 "%s", figures[part][i], i + 1 < FIGURES ? "" : "\n");
        for (int i = 0; i < FIGURES; i++)
            assert_in_range(figures[part][i], 1, figures[0][i] + leeway[i]);
    }
    chaos_free(chaos);
}

/* The same for 20 million tasks and 10,000 kills, and the maps that go with them. */
POOL_TEST(soak, EXECS)
{
    if (!getenv("COVEY_TEST_SOAK"))
        skip();
    soak_a_pool(false);
    soak_a_pool(true);
}
