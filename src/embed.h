/*
 * All that a binding to another language may use, besides the public headers. The binding is the
 * *host*: it starts the workers itself, so that they have its interpreter, and it turns its objects
 * into bytes and back. The engine does the rest. Link the static library: none of this is exported,
 * and it may change with any release.
 *
 * A first binding needs four parts, and covey_submit() and the futures of covey.h.
 * tests/c/unit/hosted.c is one.
 *
 *   embed/pool.h            make a pool, and follow its life cycle
 *   embed/processes.h       start, reap and replace its worker processes
 *   embed/worker_process.h  the loop of such a process; worker_thread.h has that of a thread
 *   embed/task.h            the bytes of the task that a worker has claimed
 *
 * The other parts make a binding faster, and each can be left out:
 *
 *   embed/job.h             encode an argument straight into its job, or only when it is due
 *   embed/future.h          read an outcome with no checks, and wait in steps
 *   embed/map.h, run.h      maps with no object for each item, and many items in one job
 *   embed/snapshot.h        large data that is copied once
 *   embed/stream.h          values that a task emits, encoded in place
 *   embed/ipc.h             queues and dicts whose waits a signal can interrupt
 *   embed/mpi.h             pools on MPI; include it apart, since it needs mpi.h
 *
 * Pools, jobs, futures, tasks and groups are opaque. A call that returns an int returns a status as
 * in covey.h, but none checks its arguments. Any thread may make a call unless its comment says
 * otherwise. The engine's own threads never call the host, so they never need its lock.
 *
 * A host also gets the engine's small tools, which hold none of its state: the clock, lists,
 * an index of addresses, error messages, locks and events.
 */
#ifndef COVEY_EMBED_H
#define COVEY_EMBED_H

#include "base/address_index.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "embed/ipc.h"
#include "embed/map.h"
#include "embed/snapshot.h"
#include "embed/stream.h"
#include "embed/worker_process.h"
#include "embed/worker_thread.h"

#endif
