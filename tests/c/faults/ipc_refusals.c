/* Each allocation and system call of the primitives fails in turn: no crash, leak or lost item. */
#include "faults/common.h"
#include "faults/sweep.h"

#include <covey/ipc.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGE 300000

static const size_t sizes[] = {8, 5000, LARGE};
static unsigned char bytes[LARGE];

/* What a call handed out must be the first `wanted` of `bytes`. It is freed. */
static void check_copy(void *data, size_t size, size_t wanted)
{
    require(size == wanted && memcmp(data, bytes, size) == 0);
    free(data);
}

static void use_a_pipe(void)
{
    int ends[2];
    if (!worked(covey_pipe_new(ends, COVEY_ONE_WAY)))
        return;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        void *data;
        size_t size;
        if (!worked(covey_pipe_send(ends[1], bytes, sizes[i], PATIENCE))) {
            int status = covey_pipe_receive(ends[0], 0, NULL, NULL);
            require(status == COVEY_ETIMEDOUT || !worked(status));
        } else if (worked(covey_pipe_receive(ends[0], PATIENCE, &data, &size)) ||
                   worked(covey_pipe_receive(ends[0], 0, &data, &size))) {
            check_copy(data, size, sizes[i]);
        } else {
            break;
        }
    }
    close(ends[0]);
    close(ends[1]);
}

static void pass_items(covey_queue *producer, covey_queue *consumer)
{
    for (size_t i = 0; i < COUNT(sizes); i++) {
        bool put = worked(covey_queue_put(producer, bytes, sizes[i], 0));
        require(covey_queue_count(producer) == put);
        void *data;
        size_t size;
        if (put && !worked(covey_queue_get(consumer, 0, &data, &size))) {
            require(covey_queue_count(producer) == 1);
            return;
        }
        if (put)
            check_copy(data, size, sizes[i]);
    }
}

static void use_a_queue(void)
{
    covey_queue *queue, *other;
    if (!worked(covey_queue_new(&queue, 0)))
        return;
    covey_locator locator;
    require(covey_queue_locate(queue, &locator) == COVEY_OK);
    if (worked(covey_queue_open(&other, &locator))) {
        pass_items(queue, other);
        covey_queue_free(other);
    }
    covey_queue_free(queue);
}

static void pass_values(covey_dict *writer, covey_dict *reader)
{
    size_t stored = COVEY_ABSENT;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (worked(covey_dict_set(writer, "key", 3, bytes, sizes[i])))
            stored = sizes[i];
        void *data;
        size_t size;
        int status = covey_dict_get(reader, "key", 3, &data, &size);
        if (status == COVEY_ENOTFOUND)
            require(stored == COVEY_ABSENT);
        else if (worked(status))
            check_copy(data, size, stored);
    }
    covey_dict_item *items;
    size_t count;
    if (worked(covey_dict_snapshot(reader, &items, &count))) {
        require(count == (stored != COVEY_ABSENT));
        free(items);
    }
}

static void use_a_dict(void)
{
    covey_dict *dict, *other;
    if (!worked(covey_dict_new(&dict)))
        return;
    covey_locator locator;
    require(covey_dict_locate(dict, &locator) == COVEY_OK);
    if (worked(covey_dict_open(&other, &locator))) {
        pass_values(dict, other);
        covey_dict_free(other);
    }
    covey_dict_free(dict);
}

/* The process must succeed with `output`, or else fail because that could not be kept. */
static void expect_output(covey_future *future, const char *output)
{
    int status = covey_future_result(future, PATIENCE, NULL, NULL);
    covey_process_report report = COVEY_PROCESS_REPORT_INIT;
    if (status == COVEY_OK) {
        require(covey_process_info(future, &report) == COVEY_OK);
        require(strcmp(report.output, output) == 0);
    } else {
        int code = report_of(future).code;
        require(status == COVEY_EFAILED && (code == COVEY_ENOMEM || code == COVEY_ESYSTEM));
    }
    covey_future_free(future);
}

static int exit_at_once(UNUSED void *context)
{
    return 0;
}

static void run_processes(void)
{
    covey_future *future;
    if (worked(covey_process_start(exit_at_once, NULL, NULL, &future)))
        expect_output(future, "");
    covey_command command = COVEY_COMMAND_INIT;
    command.argv = (const char *[]){"cat", NULL};
    command.input = "there and back";
    command.input_size = strlen(command.input);
    if (worked(covey_command_start(&command, &future)))
        expect_output(future, command.input);
    void *packed;
    if (worked(covey_command_pack(&command, &packed, NULL)))
        free(packed);
}

/*
 * A queue or dict asks fstat() whether a descriptor is still its own, and takes a failure for no.
 */
#define TELLS_WHOSE "fstat64"

static void sweep(void (*work)(void), const char *spared)
{
    fill_pattern(bytes, sizeof bytes, 1);
    assert_true(refuse_each_in_turn(work, false, spared) > 5);
    assert_true(refuse_each_in_turn(work, true, spared) > 5);
}

TEST(any_call_of_a_pipe_may_fail)
{
    sweep(use_a_pipe, NULL);
}

TEST(any_call_of_a_queue_may_fail)
{
    sweep(use_a_queue, TELLS_WHOSE);
}

TEST(any_call_of_a_dict_may_fail)
{
    sweep(use_a_dict, TELLS_WHOSE);
}

TEST(any_call_of_a_process_may_fail)
{
    sweep(run_processes, NULL);
}
