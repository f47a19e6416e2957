/* A libuv loop that takes results through a set's descriptor, and goes on with its timers
 * meanwhile. */
#include <covey.h>
#include <uv.h>

#include <err.h>
#include <stdbool.h>
#include <stdio.h>

#define REQUESTS 10
#define SPAN 100000

struct server {
    covey_pool *pool;
    covey_set *set;
    uv_timer_t requests; /* stands in for clients */
    uv_poll_t results;
    long starts[REQUESTS];
    int asked;
    int answered;
    long primes;
};

static bool is_prime(long number)
{
    for (long divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0)
            return false;
    }
    return number >= 2;
}

static int count_primes(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    long start = *(const long *)arg;
    long count = 0;
    for (long number = start; number < start + SPAN; number++)
        count += is_prime(number);
    return covey_return(task, &count, sizeof count);
}

static int check(int status)
{
    if (status < 0)
        errx(1, "%s", covey_last_error());
    return status;
}

static void on_request(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    long *start = &server->starts[server->asked];
    *start = (long)server->asked * SPAN;
    covey_future *future;
    check(covey_submit(server->pool, count_primes, start, sizeof *start, &future));
    check(covey_set_add(server->set, future, start));
    covey_future_free(future);
    if (++server->asked == REQUESTS)
        uv_close((uv_handle_t *)timer, NULL);
}

/* A wait of 0 never blocks the loop. */
static void on_results(uv_poll_t *poll, int status, int events)
{
    (void)events;
    if (status < 0)
        errx(1, "%s", uv_strerror(status));
    struct server *server = poll->loop->data;
    covey_future *future;
    void *start;
    while (covey_set_next(server->set, 0, &future, &start) == COVEY_OK) {
        const void *count;
        if (covey_future_result(future, 0, &count, NULL) != COVEY_OK)
            errx(1, "%s", covey_future_message(future));
        printf("from %ld: %ld primes\n", *(long *)start, *(const long *)count);
        server->primes += *(const long *)count;
        server->answered++;
        covey_future_free(future);
    }
    if (server->answered == REQUESTS)
        uv_close((uv_handle_t *)poll, NULL);
}

int main(void)
{
    covey_main();
    struct server server = {0};
    check(covey_pool_new(&server.pool, NULL));
    check(covey_set_new(&server.set));

    uv_loop_t loop = {.data = &server};
    int status = uv_loop_init(&loop);
    if (status == 0)
        status = uv_poll_init(&loop, &server.results, check(covey_set_fd(server.set)));
    if (status < 0)
        errx(1, "%s", uv_strerror(status));
    uv_poll_start(&server.results, UV_READABLE, on_results);
    uv_timer_init(&loop, &server.requests);
    uv_timer_start(&server.requests, on_request, 0, 5);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);

    printf("%ld primes below %d\n", server.primes, REQUESTS * SPAN);
    covey_set_free(server.set);
    covey_pool_free(server.pool);
    return 0;
}
