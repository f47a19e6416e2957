/* The whole life of a worker that runs C functions. */
#include "backend/process/worker/serve.h"

#include "backend/process/worker/worker.h"
#include "linux/process/child.h"
#include "linux/streams.h"
#include "linux/symbol.h"

#include <stdlib.h>

#define KNOWN_FUNCTIONS 61

struct known_function {
    uint64_t block_id;
    covey__code *code;
};

/* Gives NULL for the id 0. */
static int find_function(struct covey__worker *worker, uint64_t block_id, covey__code **code)
{
    *code = NULL;
    if (block_id == 0)
        return COVEY_OK;
    const struct covey__block *block = NULL;
    int status = covey__arena_view_block(&worker->view, block_id, &block);
    return status == COVEY_OK ? covey__symbol_find((const void *)block->data, code) : status;
}

/* Returns NULL, or why the pool breaks. */
static const char *initialize(struct covey__worker *worker, covey__code **fini,
                              char message[COVEY__MESSAGE_SIZE])
{
    covey__code *init = NULL;
    const struct covey__block *arg = NULL;
    if (find_function(worker, worker->header->init, &init) != COVEY_OK ||
        find_function(worker, worker->header->fini, fini) != COVEY_OK ||
        covey__arena_view_block(&worker->view, worker->header->init_arg, &arg) != COVEY_OK)
        return covey_last_error();
    int status = covey__task_initialize((covey_init_fn *)init, arg->data, (size_t)arg->size,
                                        worker->params.index, &worker->task.context, message);
    return status == COVEY_OK ? NULL : message;
}

static int run(struct covey__worker *worker, struct known_function known[KNOWN_FUNCTIONS])
{
    const struct covey__descriptor *descriptor = worker->descriptor;
    struct known_function *function = &known[descriptor->function % KNOWN_FUNCTIONS];
    if (function->block_id != descriptor->function) {
        int status = find_function(worker, descriptor->function, &function->code);
        function->block_id = status == COVEY_OK ? descriptor->function : 0;
        if (status != COVEY_OK)
            return covey_fail(&worker->task, status, "%s", covey_last_error());
    }
    return covey__task_call(&worker->task, (covey_fn *)function->code, (int)descriptor->call);
}

void covey__worker_main(const struct covey__worker_params *params, pid_t server)
{
    struct covey__worker *worker = NULL;
    if (covey__worker_attach(&worker, params) != COVEY_OK)
        covey__child_exit(EXIT_FAILURE);
    covey__worker_report_stacks(worker, -1, false, __builtin_return_address(0));
    covey__worker_name(worker->header->name, params->index);

    static char message[COVEY__MESSAGE_SIZE];
    covey__code *fini = NULL;
    const char *failure = initialize(worker, &fini, message);
    covey__child_die_with(server); /* again, since an initializer may drop privileges */
    covey__flush_streams();
    covey__worker_ready(worker, failure);
    if (failure)
        covey__child_exit(EXIT_FAILURE);

    struct known_function known[KNOWN_FUNCTIONS] = {{0}};
    covey_task *task;
    for (int status; (status = covey__worker_next(worker, true, &task)) != COVEY_EEND;) {
        if (status == COVEY_OK) {
            int returned = run(worker, known);
            /* What it wrote is out before its result, and safe from a later task's crash. */
            covey__flush_streams();
            covey__worker_finish(worker, returned);
        }
    }
    if (fini)
        ((covey_fini_fn *)fini)(worker->task.context);
    covey__child_exit(EXIT_SUCCESS);
}
