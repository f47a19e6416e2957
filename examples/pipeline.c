/* Three producers and three consumers, each a process, on a queue that holds 40 items. */
#include <covey/ipc.h>

#include <stdio.h>
#include <stdlib.h>

enum {
    PEERS = 3,
    ITEMS = 10000
};

struct line {
    covey_queue *numbers;
    covey_queue *sums;
};

static int produce(void *context)
{
    const struct line *line = context;
    for (long number = 1; number <= ITEMS; number++) {
        if (covey_queue_put(line->numbers, &number, sizeof number, COVEY_FOREVER) != COVEY_OK)
            return 1;
    }
    return 0;
}

/* Adds up a queue's numbers until it is closed and empty. */
static long add_up(covey_queue *queue)
{
    long sum = 0;
    for (void *item; covey_queue_get(queue, COVEY_FOREVER, &item, NULL) == COVEY_OK; free(item))
        sum += *(long *)item;
    return sum;
}

static int consume(void *context)
{
    const struct line *line = context;
    long sum = add_up(line->numbers);
    return covey_queue_put(line->sums, &sum, sizeof sum, COVEY_FOREVER) != COVEY_OK;
}

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "%s\n", covey_last_error());
        exit(1);
    }
}

static void join_all(covey_future *processes[PEERS])
{
    for (int i = 0; i < PEERS; i++) {
        if (covey_future_result(processes[i], COVEY_FOREVER, NULL, NULL) != COVEY_OK)
            fprintf(stderr, "%s\n", covey_future_message(processes[i]));
        covey_future_free(processes[i]);
    }
}

int main(void)
{
    struct line line;
    check(covey_queue_new(&line.numbers, 40));
    check(covey_queue_new(&line.sums, 0));

    covey_future *producers[PEERS];
    covey_future *consumers[PEERS];
    for (int i = 0; i < PEERS; i++) {
        check(covey_process_start(produce, &line, NULL, &producers[i]));
        check(covey_process_start(consume, &line, NULL, &consumers[i]));
    }
    join_all(producers);
    check(covey_queue_shutdown(line.numbers));
    join_all(consumers);
    check(covey_queue_shutdown(line.sums));

    printf("the consumers' sums add up to %ld\n", add_up(line.sums));
    covey_queue_free(line.numbers);
    covey_queue_free(line.sums);
    return 0;
}
