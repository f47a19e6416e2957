/* A batch of external programs, two at a time, with the CPU time and memory of each. */
#include <covey/ipc.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const batch[][6] = {
    {"sort"},
    {"wc", "-l"},
    {"dd", "if=/dev/zero", "of=/dev/null", "bs=50M", "count=4"},
    {"grep", "pheasant"},
    {"sleep", "60"},
    {"no-such-program"},
};

static const char birds[] = "quail\ngrouse\npartridge\n";

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "%s\n", covey_last_error());
        exit(1);
    }
}

static covey_future *submit(covey_pool *pool, const char *const *argv)
{
    covey_command command = COVEY_COMMAND_INIT;
    command.argv = argv;
    command.input = birds;
    command.input_size = strlen(birds);
    command.time_limit_ns = strcmp(argv[0], "sleep") == 0 ? COVEY_MS(200) : COVEY_SECONDS(60);
    command.unchecked = 1; /* a report is wanted even from a program that fails */
    void *arg;
    size_t size;
    covey_future *future;
    check(covey_command_pack(&command, &arg, &size));
    check(covey_submit(pool, covey_command_task, arg, size, &future));
    free(arg);
    return future;
}

/* Prints a line about a command, and returns whether it succeeded. */
static int show(const char *name, covey_future *future)
{
    if (covey_future_result(future, COVEY_FOREVER, NULL, NULL) != COVEY_OK) {
        printf("%s\n", covey_future_message(future));
        return 0;
    }
    covey_process_report report = COVEY_PROCESS_REPORT_INIT;
    check(covey_process_info(future, &report));
    printf("%-6s %6.1f ms of CPU %6.1f MB  %-33s %.*s\n", name, (double)report.cpu_ns / 1e6,
           (double)report.peak_resident / 1e6, covey_strerror(report.status),
           (int)strcspn(report.output, "\n"), report.output);
    return report.status == COVEY_OK;
}

int main(void)
{
    covey_main();
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.workers = 2;
    covey_pool *pool;
    check(covey_pool_new(&pool, &options));

    enum {
        COUNT = sizeof batch / sizeof *batch
    };
    covey_future *futures[COUNT];
    for (int i = 0; i < COUNT; i++)
        futures[i] = submit(pool, batch[i]);
    int succeeded = 0;
    for (int i = 0; i < COUNT; i++) {
        succeeded += show(batch[i][0], futures[i]);
        covey_future_free(futures[i]);
    }
    printf("%d of %d commands succeeded\n", succeeded, COUNT);
    covey_pool_free(pool);
    return 0;
}
