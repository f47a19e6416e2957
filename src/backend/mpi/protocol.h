/*
 * What the coordinator, which is the pool's back end on rank 0, and the agent on each rank send.
 *
 * The coordinator gives each task that it assigns to an agent a slot, and uses it again only after
 * ENDED or RETURNED. Records arrive in order, so a slot means the same task to both. All ranks run
 * one build, so bodies travel as they lie in memory.
 */
#ifndef COVEY_BACKEND_MPI_PROTOCOL_H
#define COVEY_BACKEND_MPI_PROTOCOL_H

#include "backend/mpi/transport.h"
#include "backend/run.h"

#include <covey.h>

/* An agent has so many slots for each of its workers. */
#define COVEY__SLOTS_PER_WORKER 1024

/* From the coordinator. The body and the payload, where there are any, are in brackets. */
enum covey__order_kind {
    COVEY__RUN,       /* [covey__assignment, the argument] */
    COVEY__FUNCTION,  /* [its key, a covey__symbol] before the first task that needs it */
    COVEY__SHARE,     /* [its key, the data] likewise */
    COVEY__UNSHARE,   /* [its key] */
    COVEY__SNAPSHOT,  /* [its key, the data] before the first LOCATOR that needs it */
    COVEY__RELEASE,   /* [the key of a snapshot] */
    COVEY__LOCATOR,   /* [covey__locator_site] in the payload of the next RUN, SHARE or SNAPSHOT */
    COVEY__NAME,      /* [none, text] of the next RUN, for the trace of a host's pool */
    COVEY__RECALL,    /* give back what has not started; then RECALLED */
    COVEY__CUT_CHUNK, /* give back the rest of a chunk; then RECALLED */
    COVEY__CREDIT,    /* [covey__credit] for a task that emits; it may have ended */
    COVEY__CANCEL,    /* these four get a REPLY each */
    COVEY__STOP,
    COVEY__STACK,   /* only for a host's workers */
    COVEY__INSPECT, /* the slot is the index of a worker */
    COVEY__GIVE_UP, /* [none, why the pool broke] the slot is a covey__mode; no RUN follows */
    COVEY__CLOSE,   /* let the workers leave; then CLOSED */
    COVEY__QUIT     /* [none, why there is no pool] the last; the slot is a negated status */
};

/* From an agent. After CLOSED it only replies. */
enum covey__report_kind {
    COVEY__STARTED,       /* left out for a task that has ended by the time it is seen */
    COVEY__VALUE,         /* [its `held`, the value] that a task has emitted */
    COVEY__ENDED,         /* [covey__task_outcome, the result or message] */
    COVEY__PROGRESSED,    /* [covey__chunk_progress] items past its count are cancelled */
    COVEY__REST_RETURNED, /* the same, but those are to run elsewhere */
    COVEY__RETURNED,
    COVEY__RECALLED,
    COVEY__REPLY,      /* [covey__inspection or none, a stack] the slot is a covey__reply */
    COVEY__COUNTS,     /* [covey__agent_counts] */
    COVEY__POOL_BROKE, /* [none, why its pool broke] before any task that this has ended */
    COVEY__CLOSED
};

enum covey__reply {
    COVEY__REFUSED,
    COVEY__GRANTED,
    COVEY__NOT_HERE /* an earlier report says what became of the task */
};

struct covey__assignment {
    uint64_t function; /* keys, or 0 for none */
    uint64_t shared;
    int64_t time_limit_ns;
    int64_t grace_ns;
    uint64_t memory_limit;
    uint32_t retries;
    uint32_t call;
    uint32_t first; /* these two are a chunk's: its items among those of the argument */
    uint32_t count;
};

/* Where the agent is to write the locator of its own copy of a snapshot. */
struct covey__locator_site {
    uint64_t snapshot; /* its key */
    uint64_t offset;
    uint64_t count; /* of the locators in that payload */
};

struct covey__task_outcome {
    int64_t age_ns; /* since its last attempt started: ranks share no clock */
    int64_t run_ns;
    int32_t code;
    int32_t pid;
    int16_t status;
    int16_t exit_code;
    uint16_t attempts;
    uint16_t signal;
    uint64_t backtrace_size; /* the payload's last bytes, behind the message's terminator */
    uint64_t
        kept_as; /* the key of a result that the agent keeps as a snapshot until RELEASE; or 0 */
};

/* The reply to INSPECT. */
struct covey__inspection {
    covey_worker_report report;
    int64_t running_ns;
    int32_t slot; /* of the task that the worker runs, or -1 */
    uint32_t is_starting;
};

struct covey__agent_counts {
    uint64_t retries;
    uint64_t restarts;
};

/* Puts an order whose body is a key. */
static inline void covey__send_key(struct covey__transport *orders, int rank, int kind,
                                   uint64_t key, struct covey__payload payload)
{
    *(uint64_t *)covey__transport_put(orders, rank, kind, 0, sizeof key, payload) = key;
}

#endif
