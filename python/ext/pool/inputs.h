/*
 * The inputs of submit_after(): see covey/_api/_inputs.py.
 *
 * The last of the `arguments` of a task that has inputs is a tuple of handles: tasks of the same
 * core, and links.
 *
 * A task of a process pool that is an input, or was made by submit_after(), keeps its result
 * encoded until somebody asks for it. Its `value` is until then a tuple of a handle and the
 * function.
 */
#ifndef COVEY_EXT_POOL_INPUTS_H
#define COVEY_EXT_POOL_INPUTS_H

#include "ext/pool/handle.h"
#include "ext/pool/task.h"

/* Methods of Submitter. */
PyObject *handle_of(struct submitter *self, PyObject *future);
PyObject *new_promise(struct submitter *self, PyObject *unused);
PyObject *keep_promise(struct submitter *self, PyObject *args);
PyObject *break_promise(struct submitter *self, PyObject *args);

/*
 * For a task that is about to get an outcome by hand. Its dependents wait for its job, and must get
 * that outcome instead. If the job has ended meanwhile, this leaves the task with the job's.
 */
int task_redirect_dependents(struct task *task);

/* Makes the `value` of a task that has an outcome final. Gives -1 if that is interrupted. */
int task_decode(struct task *task);

#endif
