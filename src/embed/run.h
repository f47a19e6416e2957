/*
 * A run: one job for several items of a map. The engine splits it when a worker would otherwise
 * idle, and ends each piece as a job of its own.
 *
 * In a run of entries, the arguments and the results of a piece are lists. An entry is a 32-bit
 * size and that many bytes, which are aligned for any type.
 *
 * A chunk is a run whose arguments, and whose results, are one message that only the host can take
 * apart. It stops at its first failure, which is then the outcome of the whole job.
 */
#ifndef COVEY_EMBED_RUN_H
#define COVEY_EMBED_RUN_H

#include "base/copy.h"
#include "embed/job.h"

#define COVEY__LONGEST_RUN 2048
#define COVEY__LONGEST_CHUNK INT32_MAX
/* The largest entries of a list. */
#define COVEY__LARGEST_LISTED_ARGUMENT 4092
#define COVEY__LARGEST_LISTED_RESULT 1020

#define COVEY__ENTRY_ALIGNMENT 16
/* The offset of a list's first entry. */
#define COVEY__FIRST_ENTRY (COVEY__ENTRY_ALIGNMENT - sizeof(uint32_t))

static inline size_t covey__entry_length(size_t size)
{
    return covey__round_up(sizeof(uint32_t) + size, COVEY__ENTRY_ALIGNMENT);
}

/* Starts an entry at `*offset`, and moves that past it. Returns where its bytes go. */
static inline void *covey__entry_add(void *list, size_t *offset, size_t size)
{
    unsigned char *entry = (unsigned char *)list + *offset;
    memcpy(entry, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    *offset += covey__entry_length(size);
    return entry + sizeof(uint32_t);
}

/* The bytes of the entry at `*offset`, which it moves past them. It checks nothing. */
static inline const void *covey__entry_next(const void *list, size_t *offset, size_t *size)
{
    const unsigned char *entry = (const unsigned char *)list + *offset;
    uint32_t stored;
    memcpy(&stored, entry, sizeof stored);
    *size = stored;
    *offset += covey__entry_length(stored);
    return entry + sizeof stored;
}

/*
 * A run of entries that is being filled. Its maker sets the first two fields, and the rest start as
 * zero. Only one thread fills it, but another may take the items that are in it so far.
 */
struct covey__run_writer {
    size_t most;      /* items */
    size_t item_size; /* a likely one */
    struct covey__job *job;
    void *list;
    size_t capacity;
    size_t end;
    atomic_size_t count; /* of the entries that are whole */
    size_t taken;        /* entries that covey__run_take() has taken; its callers hold one lock */
    atomic_bool is_late; /* the filling is to end with the next item */
};

/*
 * Starts a run of a group. It needs no room. Returns false if the spec's options, or a shortage,
 * call for a job for each item instead.
 */
bool covey__run_begin(struct covey__run_writer *writer, covey_pool *pool,
                      struct covey__job_spec spec);

/* For the thread that fills it. */
static inline size_t covey__run_count(const struct covey__run_writer *writer)
{
    return atomic_load_explicit(&writer->count, memory_order_relaxed);
}

/* Relaxed: the flag carries no data. */
static inline bool covey__run_is_full(const struct covey__run_writer *writer)
{
    return covey__run_count(writer) == writer->most ||
           atomic_load_explicit(&writer->is_late, memory_order_relaxed);
}

static inline bool covey__run_fits(const struct covey__run_writer *writer, size_t size)
{
    return size <= COVEY__LARGEST_LISTED_ARGUMENT &&
           writer->end + covey__entry_length(size) <= writer->capacity;
}

/* Where the next item's argument goes, which must fit. Once it is there, commit it. */
static inline void *covey__run_add(struct covey__run_writer *writer, size_t size)
{
    return covey__entry_add(writer->list, &writer->end, size);
}

/* Release pairs with the load in covey__run_take(). */
static inline void covey__run_commit(struct covey__run_writer *writer)
{
    atomic_store_explicit(&writer->count, covey__run_count(writer) + 1, memory_order_release);
}

/*
 * Makes a chunk of a group. The caller fills in `spec.arg_size` bytes at covey__job_data(), and
 * must take room for one job itself. After COVEY__EFULL, try again when another job has ended.
 */
int covey__chunk_make(struct covey__job **made, covey_pool *pool, struct covey__job_spec spec,
                      size_t count, bool may_cut);

/* Has a chunk that has not been submitted keep the snapshots that its message refers to. */
void covey__chunk_hold_snapshots(struct covey__job *job, struct covey__snapshot_list *snapshots);

bool covey__job_is_run(struct covey__job *job); /* of either kind */
bool covey__job_is_chunk(struct covey__job *job);

/* What has become of the items of a run that has ended. */
struct covey__run_items {
    size_t count;
    size_t first;    /* the position, in the run as it was made, of the next one to be received */
    size_t finished; /* of a chunk: those before the one at which it has failed */
};

struct covey__run_items covey__run_items(struct covey__job *job);

#endif
