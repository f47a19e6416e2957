/*
 * The inputs of submit_after(): see covey/_inputs.py.
 *
 * A handle is a capsule with a reference to a future of the engine's. A future has only one, whose
 * context is the lease of its result (leases.h), or NULL. The last of the `arguments`
 * of a task that has inputs is a tuple of them: tasks of the same core, and links.
 *
 * A task of a process pool that is an input, or was made by submit_after(), keeps its result
 * encoded until somebody asks for it. Its `value` is until then a tuple of a handle and the
 * function.
 */
#ifndef COVEY_EXT_INPUTS_H
#define COVEY_EXT_INPUTS_H

#include "task.h"

/* Methods of Submitter. */
PyObject *handle_of(struct submitter *self, PyObject *future);
PyObject *new_promise(struct submitter *self, PyObject *unused);
PyObject *keep_promise(struct submitter *self, PyObject *args);
PyObject *break_promise(struct submitter *self, PyObject *args);

/* The futures of a tuple of handles, for PyMem_Free(); or NULL with an exception set. */
covey_future **futures_of(PyObject *handles);

/*
 * For a task that is about to get an outcome by hand. Its dependents wait for its job, and must get
 * that outcome instead. If the job has ended meanwhile, this leaves the task with the job's.
 */
int task_redirect_dependents(struct task *task);

/* job_outcome() for a claimed task. It may leave the result encoded. */
enum outcome task_outcome(struct task *task, PyObject **value);

/* Makes the `value` of a task that has an outcome final. Gives -1 if that is interrupted. */
int task_decode(struct task *task);

/* In a worker process: puts the results of an unpacked task's inputs into its call. */
int fill_inputs(struct state *state, const covey_task *task, struct call *call);

#endif
