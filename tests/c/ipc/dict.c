/* Dicts, while nobody is killed. */
#include "helpers.h"

#include <stdalign.h>
#include <sys/resource.h>

#define KEYS 600

/* A plain table. A `number` of 0 means no entry, and `added` orders the keys. */
struct model {
    struct row {
        uint64_t number;
        size_t size;
        uint64_t added;
    } rows[KEYS];
    uint64_t clock;
    size_t count;
};

static void record(struct model *model, struct row *row, uint64_t number, size_t size)
{
    model->count = model->count + (number != 0) - (row->number != 0);
    *row = (struct row){number, size, row->number ? row->added : model->clock};
}

static void check_snapshot(covey_dict *dict, const struct model *model)
{
    covey_dict_item *items;
    size_t count;
    assert_ok(covey_dict_snapshot(dict, &items, &count));
    assert_int_equal(count, model->count);
    uint64_t added = 0;
    for (size_t i = 0; i < count; i++) {
        assert_int_equal((uintptr_t)items[i].value % alignof(max_align_t), 0);
        assert_int_equal(((const char *)items[i].value)[items[i].value_size], 0);
        const struct row *row = &model->rows[number_of(items[i].key, items[i].key_size)];
        assert_int_equal(number_of(items[i].value, items[i].value_size), row->number);
        assert_true(row->added > added);
        added = row->added;
    }
    free(items);
}

static void compare_and_set_at_random(covey_dict *dict, struct model *model, uint64_t key,
                                      uint64_t *random)
{
    struct row *row = &model->rows[key];
    uint64_t guess = draw(random, 2) ? row->number : draw(random, 2);
    uint64_t number = draw(random, 3) ? model->clock : 0;
    size_t guess_size = !guess ? 0 : row->number ? row->size : 8;
    size_t size = number ? draw_size(random, KIB) : 0;
    void *expected = guess ? numbered_new(guess, guess_size) : NULL;
    void *value = number ? numbered_new(number, size) : NULL;
    assert_status(covey_dict_compare_and_set(dict, &key, sizeof key, expected,
                                             guess ? guess_size : COVEY_ABSENT, value,
                                             number ? size : COVEY_ABSENT),
                  guess == row->number ? COVEY_OK : COVEY_ECHANGED);
    if (guess == row->number)
        record(model, row, number, size);
    free(expected);
    free(value);
}

TEST(dict_behaves_as_a_table)
{
    uint64_t random = choose_seed();
    covey_dict *dict = new_dict();
    struct model model = {0};
    for (model.clock = 1; model.clock < 40000; model.clock++) {
        uint64_t key = draw(&random, KEYS);
        struct row *row = &model.rows[key];
        bool filling = model.clock / 5000 % 2 == 0;
        uint64_t choice = draw(&random, 10);
        if (filling && choice < 6) {
            size_t size = draw_size(&random, choice == 0 ? 200 * KIB : 2 * KIB);
            assert_ok(set_numbered(dict, key, model.clock, size));
            record(&model, row, model.clock, size);
        } else if (choice < 8) {
            assert_status(covey_dict_delete(dict, &key, sizeof key),
                          row->number ? COVEY_OK : COVEY_ENOTFOUND);
            record(&model, row, 0, 0);
        } else if (choice == 8) {
            compare_and_set_at_random(dict, &model, key, &random);
        }
        assert_int_equal(numbered_at(dict, key),
                         row->number ? (int64_t)row->number : COVEY_ENOTFOUND);
        assert_int_equal(covey_dict_count(dict), model.count);
        if (model.clock % 1000 == 0)
            check_snapshot(dict, &model);
    }
    covey_dict_free(dict);
}

TEST(dict_tells_empty_from_absent)
{
    covey_dict *dict = new_dict();
    assert_status(covey_dict_compare_and_set(dict, NULL, 0, "", 0, "x", 1), COVEY_ECHANGED);
    assert_ok(covey_dict_set(dict, NULL, 0, NULL, 0));
    assert_ok(covey_dict_get(dict, "", 0, NULL, NULL));
    assert_status(covey_dict_get(dict, "", 1, NULL, NULL), COVEY_ENOTFOUND);
    assert_status(covey_dict_compare_and_set(dict, "", 0, NULL, COVEY_ABSENT, "x", 1),
                  COVEY_ECHANGED);
    assert_ok(covey_dict_compare_and_set(dict, "", 0, NULL, 0, NULL, 0));
    assert_int_equal(covey_dict_count(dict), 1);
    assert_ok(covey_dict_compare_and_set(dict, "", 0, "", 0, NULL, COVEY_ABSENT));
    size_t count = 1;
    assert_ok(covey_dict_snapshot(dict, NULL, &count));
    assert_int_equal(count, 0);
    covey_dict_free(dict);
}

TEST(dict_reuses_space_across_sizes_and_returns_it)
{
    covey_dict *dict = new_dict();
    covey_locator locator;
    assert_ok(covey_dict_locate(dict, &locator));
    for (size_t size = 400; size < MIB; size *= 3) {
        for (uint64_t key = 0; key < 4 * MIB / size; key++)
            assert_ok(set_numbered(dict, key, key, size));
        for (uint64_t key = 0; key < 4 * MIB / size; key++)
            assert_ok(covey_dict_delete(dict, &key, sizeof key));
        assert_true(bytes_held(locator) < 7 * MIB);
    }
    assert_ok(set_numbered(dict, 1, 1, 30 * MIB));
    assert_ok(set_numbered(dict, 2, 2, 100));
    assert_true(bytes_held(locator) > 30 * MIB);
    assert_ok(set_numbered(dict, 1, 3, 100));
    assert_true(bytes_held(locator) < MIB);
    assert_int_equal(numbered_at(dict, 1), 3);
    assert_int_equal(numbered_at(dict, 2), 2);
    covey_dict_free(dict);
}

TEST(dict_that_cannot_grow_says_so_and_keeps_the_old_value)
{
    covey_dict *dict = new_dict();
    assert_ok(set_numbered(dict, 1, 1, KIB));
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, limit.rlim_max});
    int status = set_numbered(dict, 1, 2, 2 * MIB);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_refused(status, COVEY_ESYSTEM, "ulimit -f");
    assert_int_equal(numbered_at(dict, 1), 1);
    covey_dict_free(dict);
}

enum {
    ROUNDS = 2000
};

/* Adds to the counter under key 0, and makes a key of each value that it gave it. */
static void count_up(covey_dict *dict)
{
    const uint64_t key = 0;
    for (int won = 0; won < ROUNDS;) {
        uint64_t seen = (uint64_t)numbered_at(dict, key);
        uint64_t next = seen + 1;
        int status = covey_dict_compare_and_set(dict, &key, 8, &seen, 8, &next, 8);
        require(status == COVEY_OK || status == COVEY_ECHANGED);
        won += status == COVEY_OK && set_numbered(dict, next, next, 300) == COVEY_OK;
    }
}

static TASK(count_through_locator)
{
    covey_dict *dict;
    require(covey_dict_open(&dict, arg) == COVEY_OK);
    count_up(dict);
    covey_dict_free(dict);
    return 0;
}

static TASK(count_through_handle)
{
    count_up(*(covey_dict *const *)arg);
    return 0;
}

POOL_TEST(dict_loses_no_update_among_workers, LOCAL)
{
    covey_pool *pool = new_pool(3);
    covey_dict *dict = new_dict();
    covey_locator locator;
    assert_ok(covey_dict_locate(dict, &locator));
    assert_ok(set_numbered(dict, 0, 0, 8));
    covey_future *futures[3];
    for (size_t i = 0; i < COUNT(futures); i++) {
        futures[i] = backend->traits & SHARES_MEMORY
                         ? submit(pool, count_through_handle, &dict, sizeof(void *))
                         : submit(pool, count_through_locator, &locator, sizeof locator);
    }
    count_up(dict);
    for (size_t i = 0; i < COUNT(futures); i++)
        assert_succeeds(futures[i]);
    assert_int_equal(numbered_at(dict, 0), 4 * ROUNDS);
    for (uint64_t key = 1; key <= 4 * ROUNDS; key++)
        assert_int_equal(numbered_at(dict, key), key);
    covey_dict_free(dict);
    covey_pool_free(pool);
}

TEST(dict_refuses_bad_arguments)
{
    covey_dict *dict = new_dict();
    assert_refused(covey_dict_new(NULL), COVEY_EINVAL, "nowhere");
    assert_refused(covey_dict_set(NULL, "", 0, "", 0), COVEY_EINVAL, "dict is NULL");
    assert_refused(covey_dict_set(dict, NULL, 1, "", 0), COVEY_EINVAL, "a key");
    assert_refused(covey_dict_set(dict, "", 0, NULL, 1), COVEY_EINVAL, "a value");
    assert_refused(covey_dict_set(dict, "", 0, "", SIZE_MAX), COVEY_ETOOBIG, "memory");
    assert_refused(covey_dict_get(dict, NULL, 1, NULL, NULL), COVEY_EINVAL, "a key");
    assert_refused(covey_dict_compare_and_set(dict, "", 0, NULL, 1, "", 0), COVEY_EINVAL,
                   "an expected value");
    assert_int_equal(covey_dict_count(NULL), COVEY_EINVAL);
    assert_status(covey_dict_snapshot(NULL, NULL, NULL), COVEY_EINVAL);
    assert_status(covey_dict_locate(NULL, NULL), COVEY_EINVAL);
    assert_int_equal(covey_dict_count(dict), 0);
    covey_dict_free(NULL);
    covey_dict_free(dict);
}
