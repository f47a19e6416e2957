/* Dicts whose peers are killed. */
#include "victim.h"

#include <stdatomic.h>

enum {
    KEYS = 80
};

/* A `size` of 0 deletes the key. The value's number is the step's place in its script, plus 1. */
struct step {
    uint64_t key;
    size_t size;
};

struct ledger {
    covey_dict *dict;
    const struct step *script;
    size_t length;
    volatile size_t done;
};

static int follow_script(void *context)
{
    struct ledger *ledger = context;
    for (; ledger->done < ledger->length; ledger->done++) {
        struct step step = ledger->script[ledger->done];
        int status = step.size ? set_numbered(ledger->dict, step.key, ledger->done + 1, step.size)
                               : covey_dict_delete(ledger->dict, &step.key, sizeof step.key);
        require(status == COVEY_OK);
    }
    return 0;
}

/* Requires that the list, the table and the count agree. Gives the number under each key, or 0. */
static void read_all(covey_dict *dict, uint64_t numbers[KEYS])
{
    covey_dict_item *items;
    size_t count;
    memset(numbers, 0, KEYS * sizeof *numbers);
    assert_ok(covey_dict_snapshot(dict, &items, &count));
    assert_int_equal(covey_dict_count(dict), count);
    for (size_t i = 0; i < count; i++) {
        uint64_t key = number_of(items[i].key, items[i].key_size);
        assert_int_equal(numbers[key], 0);
        numbers[key] = number_of(items[i].value, items[i].value_size);
    }
    free(items);
    for (uint64_t key = 0; key < KEYS; key++)
        assert_int_equal(numbered_at(dict, key),
                         numbers[key] ? (int64_t)numbers[key] : COVEY_ENOTFOUND);
}

static bool is_after(const struct ledger *ledger, size_t steps, const uint64_t numbers[KEYS])
{
    uint64_t model[KEYS] = {0};
    for (size_t i = 0; i < steps && i < ledger->length; i++)
        model[ledger->script[i].key] = ledger->script[i].size ? i + 1 : 0;
    return memcmp(model, numbers, sizeof model) == 0;
}

/* New values must fit around the old ones: a chunk that was wrongly free would show here. */
static void check_survivors(const struct ledger *ledger)
{
    uint64_t numbers[KEYS];
    uint64_t later[KEYS];
    read_all(ledger->dict, numbers);
    assert_true(is_after(ledger, ledger->done, numbers) ||
                is_after(ledger, ledger->done + 1, numbers));
    for (uint64_t key = 0; key < KEYS; key++) {
        if (key % 2 == 1 || !numbers[key]) {
            numbers[key] = 1000 + key;
            assert_ok(set_numbered(ledger->dict, key, numbers[key], 8 + key * 7));
        }
    }
    read_all(ledger->dict, later);
    assert_memory_equal(later, numbers, sizeof numbers);
}

static int count_keys(void *dict)
{
    return covey_dict_count(dict) < 0;
}

/* Takes the first `safe` steps itself. A second victim dies somewhere in the repair. */
static void kill_everywhere(const char *point, const struct step *script, size_t safe,
                            size_t length)
{
    struct ledger *ledger = shared_new(sizeof *ledger);
    bool died = true;
    long nth = 0;
    while (died) {
        *ledger = (struct ledger){new_dict(), script, safe, 0};
        follow_script(ledger);
        ledger->length = length;
        covey_locator locator;
        assert_ok(covey_dict_locate(ledger->dict, &locator));
        died = point ? dies(AT(point, ++nth), follow_script, ledger)
                     : dies_after_store(locator, ++nth, follow_script, ledger);
        if (point)
            dies(AT("", 1 + nth * 7 % 150), count_keys, ledger->dict);
        check_survivors(ledger);
        covey_dict_free(ledger->dict);
    }
    assert_true(nth > 1);
}

TEST(dict_survives_a_kill_at_each_point)
{
    /* The victim takes the table past 64 keys, extends the heap, and merges to either side. */
    const struct step last[] = {{64, 50}, {10, 0},  {12, 0}, {11, 0},       {9, 0},
                                {0, 90},  {64, 20}, {64, 0}, {5, 90 * KIB}, {5, 8}};
    struct step script[64 + COUNT(last)];
    for (uint64_t key = 0; key < 64; key++)
        script[key] = (struct step){key, 8 + key};
    memcpy(script + 64, last, sizeof last);
    kill_everywhere("", script, 64, COUNT(script));
    const char *points[] = {"dict.entered", "dict.building", "dict.committing", "dict.committed",
                            "heap.shaped",  "heap.extended", "dict.reindexing", "heap.delisting"};
    for (size_t i = 0; i < COUNT(points); i++)
        assert_true(somebody_died_at(points[i]));
}

TEST(dict_survives_a_kill_after_each_store)
{
    need_single_steps();
    const struct step script[] = {{0, 8}, {1, 200}, {2, 8}, {3, 8}, {1, 0}, {2, 8}};
    kill_everywhere(NULL, script, COUNT(script) - 1, COUNT(script));
}

struct melee {
    covey_dict *dict;
    _Atomic uint64_t steps;
};

static int edit_for_ever(void *context)
{
    struct melee *melee = context;
    for (uint64_t random = (uint64_t)getpid();; melee->steps++) {
        uint64_t key = draw(&random, KEYS);
        uint64_t choice = draw(&random, 4);
        int64_t status = choice == 0 ? covey_dict_delete(melee->dict, &key, sizeof key)
                         : choice == 1
                             ? numbered_at(melee->dict, key)
                             : set_numbered(melee->dict, key, key + 1,
                                            draw_size(&random, choice == 2 ? 8 * KIB : 8));
        require(status == COVEY_OK || status == COVEY_ENOTFOUND || status == (int64_t)key + 1);
    }
}

TEST(dict_survives_random_kills)
{
    uint64_t random = choose_seed();
    struct melee *melee = shared_new(sizeof *melee);
    melee->dict = new_dict();
    pid_t peers[3];
    for (size_t i = 0; i < COUNT(peers); i++)
        peers[i] = fork_to(edit_for_ever, melee);
    for (int round = 0; round < 150; round++) {
        uint64_t steps = melee->steps;
        eventually(melee->steps > steps);
        sleep_ns((int64_t)draw(&random, COVEY_MS(1)));
        uint64_t i = draw(&random, COUNT(peers));
        kill_and_join(peers[i]);
        peers[i] = fork_to(edit_for_ever, melee);
    }
    for (size_t i = 0; i < COUNT(peers); i++)
        kill_and_join(peers[i]);
    uint64_t numbers[KEYS];
    read_all(melee->dict, numbers);
    covey_dict_free(melee->dict);
}

static int set_a_megabyte(void *dict)
{
    return set_numbered(dict, 1, 1, MIB);
}

TEST(dict_gets_back_what_killed_writers_had_taken)
{
    covey_dict *dict = new_dict();
    covey_locator locator;
    assert_ok(covey_dict_locate(dict, &locator));
    for (int i = 0; i < 10; i++)
        assert_true(dies(AT("dict.committing", 1), set_a_megabyte, dict));
    assert_true(bytes_held(locator) < 3 * MIB);
    assert_int_equal(covey_dict_count(dict), 0);
    covey_dict_free(dict);
}

TEST(dict_lock_passes_on_when_holder_and_woken_waiter_are_killed)
{
    covey_dict *dict = new_dict();
    pid_t holder = fork_victim((struct doom){"dict.committing", 1, SIGSTOP}, set_a_megabyte, dict);
    eventually(process_state(holder) == 'T');
    pid_t waiter = fork_to(count_keys, dict);
    assert_true(dies(AT("robust.woken", 1), count_keys, dict));
    assert_false(process_ended(waiter));
    kill_and_join(holder);
    assert_int_equal(join(waiter), 0);
    covey_dict_free(dict);
}
