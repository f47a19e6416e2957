/*
 * Marks: how a process with many views keeps their snapshots, at the price of one lock.
 *
 * Linux has one list of locks for a file, and walks it on each call. So such a process becomes a
 * holder. It takes a number by locking a range far past the store's end, whose length is random:
 * its token. The lock lasts as long as a mapping, like a view's. Each snapshot ends in a table with
 * an entry for each number. A mark is a token there, and counts for as long as its lock lasts.
 *
 *   M1. A view may give up its lock for a mark only if it saw the snapshot live under that lock.
 *       So no mark lands in an extent that is used again, and a released snapshot gets no new one.
 *   M2. After a fork, two processes have the token and the views, so neither may change its marks.
 *       The first time that it wants to, each marks its snapshots anew under a token of its own,
 *       and then lets the old one go.
 *   M3. The owner reads the table, looks for the tokens' locks, and reads the table again, since M2
 *       may have moved a mark meanwhile. Removing a mark leaves a value that is just as unique, so
 *       the two readings are equal only if nothing has changed.
 */
#ifndef COVEY_SNAPSHOT_MARKS_H
#define COVEY_SNAPSHOT_MARKS_H

#include "snapshot/locator.h"

#include <stdbool.h>

/* In all of these, `fd` is any descriptor of the snapshot's store. */

/* Marks the snapshot for one more view of this process. If it gives NULL, the lock has to stay. */
struct covey__mark *covey__mark_add(const struct covey__snapshot_locator *locator, int fd);

/* With a negative `fd`, the mark may stay until the process has no other in that store. */
void covey__mark_remove(struct covey__mark *mark, int fd);

/* Whether a released snapshot has a mark that counts, or may have. */
bool covey__is_marked(const struct covey__snapshot_locator *locator, int fd);

#endif
