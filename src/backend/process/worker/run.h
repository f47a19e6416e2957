/* A worker's way through a run of items: see runs.md. */
#ifndef COVEY_BACKEND_PROCESS_WORKER_RUN_H
#define COVEY_BACKEND_PROCESS_WORKER_RUN_H

#include "backend/run.h"

struct covey__worker;

struct covey__worker_run {
    unsigned count; /* of its items; 0 while the task is no run */
    unsigned reached;
    const void *arguments; /* NULL if they cannot be mapped */
    size_t next_argument;
    unsigned part_items; /* in the open part */
    size_t part_size;
    int64_t part_started;
    bool result_is_small; /* the present item's payload is in `small` */
    alignas(max_align_t) unsigned char small[COVEY__LARGEST_LISTED_RESULT];
};

/* R6 */
void covey__worker_ask_for_watch(struct covey__worker *worker);

/* Makes the first item of the run that it has claimed the worker's task. */
int covey__worker_run_begin(struct covey__worker *worker);

/* A task's `reserve`, for an item. */
void *covey__worker_run_reserve(struct covey__worker *worker, size_t size);

/* Adds the item's result to the open part and starts the next item, if it can do both. */
bool covey__worker_run_append(struct covey__worker *worker);

/* Otherwise: makes way for the item's own record, and puts its payload there. */
void covey__worker_run_close_part(struct covey__worker *worker);

/* After that record: starts the next item, or returns false if the run is over. */
bool covey__worker_run_advance(struct covey__worker *worker);

#endif
