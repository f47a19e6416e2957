/* Objects that a future owns: each is destroyed once, at the promised time, and under no lock. */
#include "support/test.h"

#include <stdatomic.h>
#include <string.h>

#define CHAIN 2000

struct object {
    covey_attachment attachment;
    atomic_int destructions;
    covey_future *to_cancel; /* by the destructor, which takes the locks of that future's pool */
};

static void count_destruction(covey_attachment *attachment)
{
    struct object *object = (struct object *)attachment;
    if (object->to_cancel)
        require(covey_future_cancel(object->to_cancel) == COVEY_OK);
    object->destructions++;
}

static struct object new_object(void)
{
    return (struct object){.attachment.destroy = count_destruction};
}

static covey_submit_options owning(struct object *object)
{
    covey_submit_options options = COVEY_SUBMIT_OPTIONS_INIT;
    options.attachment = &object->attachment;
    return options;
}

static covey_future *submit_owning(covey_pool *pool, struct object *object, covey_future *input)
{
    covey_submit_options options = owning(object);
    options.after = &input;
    options.after_count = input != NULL;
    return submit_with(pool, task_nothing, NULL, 0, &options);
}

static TASK(attach_and_fail)
{
    struct object *object = *(struct object *const *)arg;
    covey_return(task, "sixteen bytes...", 16);
    require(covey_task_attach(task, &object->attachment) == COVEY_OK);
    require(covey_task_attach(task, &object->attachment) == COVEY_EINVAL);
    return covey_fail(task, 1, "twelve bytes");
}

static TASK(try_to_attach)
{
    struct object object = new_object();
    return return_number(task, covey_task_attach(task, &object.attachment));
}

POOL_TEST(an_attachment_lasts_as_long_as_its_future, ANY_POOL)
{
    covey_pool *pool = new_pool(1);
    const char bytes[] = "a result of any size";
    for (size_t size = 0; size < sizeof bytes; size++) {
        struct object object = new_object();
        covey_submit_options options = owning(&object);
        covey_future *future = submit_with(pool, task_echo, bytes, size, &options);
        assert_gives(covey_future_ref(future), bytes, size);
        assert_ptr_equal(covey_future_attachment(future), &object.attachment);
        assert_int_equal(object.destructions, 0);
        covey_future_free(future);
        eventually(object.destructions == 1);
    }
    struct object unwatched = new_object();
    covey_submit_options options = owning(&unwatched);
    assert_ok(covey_submit_with(pool, task_nothing, NULL, 0, &options, COVEY_FOREVER, NULL));
    covey_pool_free(pool);
    assert_int_equal(unwatched.destructions, 1);
}

POOL_TEST(an_attachment_ends_with_a_task_that_never_starts, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate gate = occupy(pool);
    struct object objects[4] = {new_object(), new_object(), new_object(), new_object()};
    covey_future *first = submit_owning(pool, &objects[0], NULL);
    objects[0].to_cancel = submit_owning(pool, &objects[1], NULL);
    covey_future *last = submit_owning(pool, &objects[2], NULL);
    assert_ok(covey_future_cancel(first));
    assert_int_equal(objects[0].destructions, 1);
    assert_int_equal(objects[1].destructions, 1);
    assert_null(covey_future_attachment(first));

    assert_status(covey_pool_shutdown(pool, COVEY_SHUTDOWN_CANCEL, 0), COVEY_ETIMEDOUT);
    eventually(objects[2].destructions == 1);
    covey_submit_options options = owning(&objects[3]);
    assert_status(covey_submit_with(pool, task_nothing, NULL, 0, &options, 0, NULL), COVEY_ECLOSED);
    gate_open(gate);
    covey_pool_free(pool);
    covey_future_free(first);
    covey_future_free(objects[0].to_cancel);
    covey_future_free(last);
    for (size_t i = 0; i < COUNT(objects); i++)
        assert_int_equal(objects[i].destructions, i < 3);
}

POOL_TEST(a_failed_inputs_attachment_reaches_its_dependents, SHARES_MEMORY)
{
    static struct object own[CHAIN];
    covey_pool *pool = new_pool(1);
    struct gate gate = occupy(pool);
    struct object cause = new_object();
    covey_future *future = submit(pool, attach_and_fail, &(void *){&cause}, sizeof(void *));
    for (size_t i = 0; i < CHAIN; i++) {
        own[i] = new_object();
        covey_future *input = future;
        future = submit_owning(pool, &own[i], input);
        covey_future_free(input);
    }
    gate_open(gate);
    covey_pool_free(pool);
    for (size_t i = 0; i < CHAIN; i++)
        assert_int_equal(own[i].destructions, 1);
    assert_ptr_equal(covey_future_attachment(future), &cause.attachment);
    assert_int_equal(cause.destructions, 0);
    assert_ends(future, COVEY_EFAILED, "twelve bytes");
    assert_int_equal(cause.destructions, 1);
}

POOL_TEST(attachments_are_refused_where_no_future_could_own_them, ISOLATES)
{
    covey_pool *pool = new_pool(1);
    assert_int_equal(take_number(submit(pool, try_to_attach, NULL, 0)), COVEY_ENOTSUP);
    struct object object = new_object();
    covey_submit_options each = owning(&object);
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.submit = &each;
    covey_map *map;
    assert_refused(covey_map_array(&map, pool, task_nothing, NULL, 1, 0, &options), COVEY_ENOTSUP,
                   "attachment");
    object.attachment.destroy = NULL;
    assert_refused(covey_submit_with(pool, task_nothing, NULL, 0, &each, 0, NULL), COVEY_EINVAL,
                   "destroy");
    covey_pool_free(pool);
}
