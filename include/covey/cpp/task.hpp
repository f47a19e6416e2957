/* Part of <covey.hpp>: what a running task can ask and do. */
#ifndef COVEY_CPP_TASK_HPP
#define COVEY_CPP_TASK_HPP

#include <covey/cpp/future.hpp>

namespace covey
{
namespace detail
{

/* It is visible to every shared library, so that all see the task that any of them has started. */
[[gnu::visibility("default")]] inline thread_local covey_task *current_task = nullptr;

/* Tasks nest, since a worker that waits may run another. */
class task_scope
{
  public:
    explicit task_scope(covey_task *task) noexcept : outer_(std::exchange(current_task, task))
    {
    }
    task_scope(const task_scope &) = delete;
    task_scope &operator=(const task_scope &) = delete;
    ~task_scope()
    {
        current_task = outer_;
    }

  private:
    covey_task *outer_;
};

} // namespace detail

namespace this_task
{

/** Whether the task was stopped or is past its time limit. A long task on a thread polls this. */
inline bool stopping() noexcept
{
    return covey_task_stopping(detail::current_task) != 0;
}

/** The slot of the worker that runs the task, from 0; or -1 outside a task. */
inline int worker() noexcept
{
    return detail::current_task ? covey_task_worker(detail::current_task) : -1;
}

/** The C task, or null outside one. Its result and its failure are this header's to set. */
inline covey_task *native_handle() noexcept
{
    return detail::current_task;
}

} // namespace this_task

} // namespace covey

#endif
