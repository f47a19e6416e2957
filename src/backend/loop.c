/* Loops and reductions, as every back end runs them: see loop.h. */
#include "backend/loop.h"

#include "backend/task.h"
#include "base/copy.h"

#include <stdio.h>
#include <stdlib.h>

static const char *input_of(const struct covey__loop_work *work, size_t first_item)
{
    if (work->in_size == 0)
        return NULL;
    return work->in + (first_item - covey__loop_item(work, work->first_step)) * work->in_size;
}

static char *output_of(const struct covey__loop_work *work, size_t step)
{
    return work->out_size > 0 ? work->out + (step - work->first_step) * work->out_size : NULL;
}

void covey__loop_advance_input(struct covey__loop_work *work, size_t step)
{
    work->in = input_of(work, covey__loop_item(work, step));
    work->first_step = step;
}

struct covey__loop_work covey__loop_from(const struct covey__loop_work *work, size_t step)
{
    struct covey__loop_work later = *work;
    covey__loop_advance_input(&later, step);
    later.out = output_of(work, step);
    return later;
}

/* In a worker process the task's result holds the output, so the body must leave it alone. */
static int call_body(covey_task *task, const struct covey__loop_work *work, size_t first,
                     size_t count, const void *in, void *out)
{
    const void *result = task->payload;
    size_t size = task->payload_size;
    int returned = work->fn(task, first, count, in, out);
    if (returned != 0 || task->failed) {
        covey__task_conclude(task, returned);
        return task->code;
    }
    if (task->payload_size != size || (size > 0 && task->payload != result))
        return covey_fail(task, COVEY_EINVAL, "the body of a loop must not set a result");
    return 0;
}

static int fold_blocks(covey_task *task, const struct covey__loop_work *work,
                       struct covey__steps range)
{
    size_t first = covey__loop_item(work, range.first);
    const char *in = input_of(work, first);
    int code = 0;
    for (size_t block = range.first; block < range.end && code == 0; block++) {
        size_t count = work->block_items + (block < work->longer_blocks);
        void *partial = work->out + (block - work->first_step) * work->out_size;
        covey__copy(partial, work->identity, work->out_size);
        code = call_body(task, work, first, count, in, partial);
        first += count;
        in = in ? in + count * work->in_size : NULL;
    }
    return code;
}

int covey__loop_call(covey_task *task, const struct covey__loop_work *work,
                     struct covey__steps range)
{
    if (work->blocks > 0)
        return fold_blocks(task, work, range);
    return call_body(task, work, range.first, range.end - range.first, input_of(work, range.first),
                     output_of(work, range.first));
}

void *covey_task_loop_context(const covey_task *task)
{
    return task ? task->loop_context : NULL;
}

bool covey__loop_fail(struct covey__loop *loop, int status, const char *why)
{
    int none = COVEY_OK;
    if (!atomic_compare_exchange_strong(&loop->status, &none, status))
        return false;
    snprintf(loop->why, sizeof loop->why, "%s", *why ? why : covey_strerror(status));
    return true;
}

void covey__loop_interrupt(struct covey__loop *loop, int status)
{
    covey__loop_fail(loop, status,
                     status == COVEY_EOVERTIME ? "the loop's task ran past its time limit"
                                               : "the loop's task was stopped");
}

static bool make_room(struct covey__loop *loop)
{
    if (loop->left_count < loop->left_room)
        return true;
    size_t room = 2 * loop->left_room + 16;
    struct covey__steps *left = realloc(loop->left, room * sizeof *left);
    if (!left)
        return false;
    loop->left = left;
    loop->left_room = room;
    return true;
}

void covey__loop_leave(struct covey__loop *loop, struct covey__steps steps)
{
    covey__lock(&loop->lock);
    if (loop->left_count > 0 && loop->left[loop->left_count - 1].end == steps.first) {
        loop->left[loop->left_count - 1].end = steps.end;
    } else if (make_room(loop)) {
        loop->left[loop->left_count++] = steps;
    } else {
        int status = covey__system_error(ENOMEM, "divide a loop");
        covey__loop_fail(loop, status, covey_last_error());
    }
    covey__unlock(&loop->lock);
}

bool covey__loop_take(struct covey__loop *loop, size_t most, struct covey__steps *steps)
{
    covey__lock(&loop->lock);
    bool has_any = loop->left_count > 0;
    if (has_any) {
        struct covey__steps *top = &loop->left[loop->left_count - 1];
        *steps = *top;
        if (top->end - top->first > most)
            top->first = steps->end = top->first + most;
        else
            loop->left_count--;
    }
    covey__unlock(&loop->lock);
    return has_any;
}
