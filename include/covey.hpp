/*
 * covey for C++17: typed tasks, lambdas and exceptions, on threads or on crash-isolated processes.
 * It is header-only over <covey.h>, whose rules hold here too. A call that fails throws.
 *
 * Its parts, in covey/cpp, are the reference:
 *
 *     pool.hpp      thread_pool and process_pool
 *     options.hpp   the options of pools, tasks and maps
 *     future.hpp    future and shared_future
 *     map.hpp       the ranges that maps give
 *     task.hpp      this_task, for use inside a task
 *     join.hpp      join, for recursion
 *     codec.hpp     how values reach a worker process, and how to add a type
 *     error.hpp     error
 *
 * Include only this header. Nothing in covey::detail is for programs.
 */
#ifndef COVEY_HPP
#define COVEY_HPP

#if !defined(__cplusplus) || __cplusplus < 201703L
#error "covey.hpp needs C++17 or later; C programs include covey.h"
#endif

#include <covey/cpp/join.hpp>
#include <covey/cpp/pool.hpp>

#endif
