/* Calling a job's function, in the way that its signature needs. */
#include "backend/task.h"

#include "backend/loop_job.h"
#include "backend/packed.h"
#include "base/clock.h"
#include "base/inlining.h"

#include <string.h>

/* The job's work, with the worker's own pointers. `result` has room for the output. */
static struct covey__loop_work local_work(const struct covey__loop_job *job, char *result)
{
    struct covey__loop_work work = job->work;
    char *argument = (char *)job;
    if (job->context_size > 0)
        work.context = argument + sizeof *job;
    if (job->identity_size > 0)
        work.identity = argument + covey__loop_job_identity_offset(job);
    if (job->in_bytes > 0)
        work.in = argument + covey__loop_job_input_offset(job);
    if (job->out_bytes > 0)
        work.out = result;
    if (job->in_bytes > 0 && job->out_bytes > 0 && job->work.in == job->work.out)
        work.in = memcpy(result, work.in, job->out_bytes);
    return work;
}

static int run_ranges(covey_task *task, covey_range_fn *fn, struct covey__array_views *mapped)
{
    const struct covey__loop_job *job = task->arg;
    size_t done = 0;
    char *result = covey_return_buffer(task, job->out_bytes + sizeof done);
    if (!result)
        return task->code;
    struct covey__loop_work work = local_work(job, result);
    if (job->in_buffer.buffer.serial != 0)
        work.in = covey__buffer_array_map(&job->in_buffer, task, mapped);
    if (job->out_buffer.buffer.serial != 0)
        work.out = covey__buffer_array_map(&job->out_buffer, task, mapped);
    if (task->failed)
        return task->code;
    work.fn = fn;
    task->loop_context = work.context;
    int64_t hand_back_at = covey__deadline(job->quantum_ns);
    int code;
    do {
        size_t length = covey__range_limit(&work, done);
        size_t first = work.first_step + done;
        done = length < job->steps - done ? done + length : job->steps;
        code = covey__loop_call(task, &work, (struct covey__steps){first, work.first_step + done});
    } while (code == 0 && done < job->steps && !covey__passed(hand_back_at));
    task->loop_context = NULL;
    if (code != 0)
        return code;
    size_t written = job->out_bytes > 0 ? done * work.out_size : 0;
    memcpy(result + written, &done, sizeof done);
    task->payload_size = written + sizeof done;
    return 0;
}

COVEY__OUT_OF_LINE static int call_ranges(covey_task *task, covey_range_fn *fn)
{
    struct covey__array_views mapped = {0};
    int returned = run_ranges(task, fn, &mapped);
    covey__array_views_close(&mapped);
    return returned;
}

COVEY__OUT_OF_LINE static int call_packed(covey_task *task, covey_fn *fn)
{
    int status = covey__task_open_inputs(task);
    int returned = status == COVEY_OK ? fn(task, task->arg, task->size)
                                      : covey_fail(task, status, "%s", covey_last_error());
    covey__task_close_inputs(task);
    return returned;
}

int covey__task_call(covey_task *task, covey_fn *fn, int call)
{
    task->call = call;
    if (call == COVEY__CALL_PACKED)
        return call_packed(task, fn);
    if (call == COVEY__CALL_RANGE)
        return call_ranges(task, (covey_range_fn *)(void (*)(void))fn);
    return fn(task, task->arg, task->size);
}
