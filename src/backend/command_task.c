/* The task that runs a command in a worker. */
#include "ipc/command.h"

#include <signal.h>
#include <stdbool.h>

/* A worker thread cannot be told to stop its task, so it asks this often. */
#define ASK_STOPPING_NS COVEY_MS(50)

/* A thread has SIGTERM blocked already, and stops its command. A pool of processes does that. */
static void await_command(covey_task *task, covey_future *future, const sigset_t *mask)
{
    while (covey_future_result(future, ASK_STOPPING_NS, NULL, NULL) == COVEY_ETIMEDOUT) {
        sigset_t pending;
        sigpending(&pending);
        bool stopping = covey_task_stopping(task);
        if (stopping && sigismember(mask, SIGTERM))
            covey_future_stop(future);
        else if (!stopping && sigismember(&pending, SIGTERM))
            pthread_sigmask(SIG_SETMASK, mask, NULL);
    }
}

/*
 * A command dies with its worker. So the worker blocks the SIGTERM that begins a grace, and the
 * command gets its time to finish.
 */
int covey_command_task(covey_task *task, const void *arg, size_t size)
{
    covey_future *future = NULL;
    sigset_t sigterm;
    sigset_t mask;
    sigemptyset(&sigterm);
    sigaddset(&sigterm, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &sigterm, &mask);
    int status = covey__command_start_packed(arg, size, &future);
    if (status == COVEY_OK)
        await_command(task, future, &mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (status != COVEY_OK)
        return covey_fail(task, status, "%s", covey_last_error());
    const void *result;
    status = covey_future_result(future, 0, &result, &size);
    covey_future_report report = COVEY_FUTURE_REPORT_INIT;
    covey_future_info(future, &report);
    int returned = status == COVEY_OK
                       ? covey_return(task, result, size)
                       : covey_fail(task, status == COVEY_EFAILED ? report.code : status, "%s",
                                    covey_future_message(future));
    covey_future_free(future);
    return returned;
}
