/*
 * Ending a process together with the programs that it started.
 *
 * Workers stay in the host's process group, so a group signal cannot do this. Descendants are
 * found by their parents in /proc. Those whose parent has gone, as after `sh -c 'job &'` or the
 * worker's own crash, are found by a mark that they inherit across fork and exec: the soft value
 * of RLIMIT_LOCKS, a limit that Linux keeps for each process but no longer enforces. Under
 * gVisor it is that of RLIMIT_RSS.
 */
#ifndef COVEY_LINUX_PROCESS_PROCESS_TREE_H
#define COVEY_LINUX_PROCESS_PROCESS_TREE_H

#include "linux/proc.h"

/* A mark that no other living tree has. */
uint64_t covey__process_tree_new_mark(void);

/* False if the process is gone, or could have taken the mark and does not have it. */
bool covey__process_may_have_mark(pid_t pid, uint64_t mark);

/* Marks the calling process and all that it starts from now on. Async-signal-safe. */
void covey__process_tree_mark(uint64_t mark);

/*
 * Kills `head`, which may have ended, with its descendants, and the orphans with its mark that
 * started at the monotonic time `since` or later. Each is stopped first, so that none forks away.
 * If `head` is the caller, it is spared.
 */
void covey__process_tree_kill(const struct covey__proc *head, uint64_t mark, int64_t since);

/* The arguments of covey__process_tree_kill(). */
struct covey__process_tree {
    struct covey__proc head;
    uint64_t mark;
    int64_t since;
};

/* The same for several trees, at the cost of one search of /proc. */
void covey__process_trees_kill(const struct covey__process_tree *trees, size_t count);

/* Sends them SIGTERM instead, and SIGCONT so that they can act on it. */
void covey__process_trees_terminate(const struct covey__process_tree *trees, size_t count);

/* How often to ask the next call, which reads all of /proc. */
#define COVEY__ORPHAN_POLL_NS COVEY_MS(20)

/* Whether anything with the mark is still alive, once the head has ended. */
bool covey__process_tree_has_orphans(const struct covey__process_tree *tree);

#endif
