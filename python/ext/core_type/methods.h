/* The methods and attributes of Core that type.c lists. python/covey/_covey.pyi describes them. */
#ifndef COVEY_EXT_CORE_TYPE_METHODS_H
#define COVEY_EXT_CORE_TYPE_METHODS_H

#include "ext/pool/core.h"

/* shutdown.c */
PyObject *shut_down_method(struct core *core, PyObject *argument);
PyObject *close_with_method(struct core *core, PyObject *owner);
PyObject *cancel_waiting_method(struct core *core, PyObject *unused);
PyObject *break_pool_method(struct core *core, PyObject *args);
PyObject *prepare_to_wait_method(struct core *core, PyObject *unused);
PyObject *await_end_method(struct core *core, PyObject *args);
PyObject *core_get_broken(struct core *core, void *closure);
PyObject *advance_cleanup_method(struct core *core, PyObject *argument);
PyObject *core_get_closed(struct core *core, void *closure);
PyObject *core_get_finished(struct core *core, void *closure);

/* stats.c */
PyObject *pending_tasks_method(struct core *core, PyObject *unused);
PyObject *pending_maps_method(struct core *core, PyObject *unused);
PyObject *pool_counts_method(struct core *core, PyObject *unused);
PyObject *worker_counts_method(struct core *core, PyObject *args);
PyObject *totals_method(struct core *core, PyObject *unused);

/* activity.c */
PyObject *worker_activity_method(struct core *core, PyObject *args);
PyObject *start_all_method(struct core *core, PyObject *unused);
PyObject *limit_initializers_method(struct core *core, PyObject *args);

/* reaper.c */
PyObject *next_event_method(struct core *core, PyObject *unused);
PyObject *start_process_method(struct core *core, PyObject *unused);
PyObject *reaped_method(struct core *core, PyObject *args);
PyObject *keep_state_method(struct core *core, PyObject *unused);

#endif
