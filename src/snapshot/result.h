/*
 * Large results, each of which is a snapshot.
 *
 * The owner makes the snapshot, and whoever has the bytes writes them through a mapping that it
 * then gives up. From there on nothing changes the snapshot. The owner reads it through a private
 * view, and dependents through theirs. A buffer in the owner's view that has not been written to
 * still equals the snapshot, so a later call can name that in the place of the bytes.
 */
#ifndef COVEY_SNAPSHOT_RESULT_H
#define COVEY_SNAPSHOT_RESULT_H

#include "snapshot/snapshot.h"

/* A smaller result is copied through warm memory in less time than it takes to map it twice. */
#define COVEY__LEAST_MAPPED_RESULT ((size_t)8 << 20)

/*
 * Whether a worker should write a result of that size in a snapshot. Small pages take so long to
 * map that it asks for four times the least, once it has found that the system has no huge ones.
 */
bool covey__result_is_worth_mapping(size_t size);

/*
 * The writer's side, in a process that has the snapshot's store as `fd`. It gives the data's
 * memory, all of which has its pages, or NULL. A forked child has no such mapping.
 */
void *covey__result_begin_writing(const struct covey__snapshot_locator *locator, int fd);
void covey__result_end_writing(void *data, size_t size);

/*
 * The owner's side. Maps a private view of a snapshot that has been written, and gives its data,
 * or NULL. The view holds a reference, and a forked child has it too.
 */
struct covey__result_view;
void *covey__result_view_open(struct covey__result_view **view, struct covey__snapshot *snapshot);
void covey__result_view_close(struct covey__result_view *view);

#endif
