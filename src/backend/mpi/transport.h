/*
 * Ordered records between ranks, gathered into few MPI messages.
 *
 * A record is a header, a body and a payload. A small payload travels in the batch. A large one
 * goes from where it lies, in pieces that MPI can count, and is received where it is wanted. Sends
 * never block, and a payload is sent along with its record, so two ranks that both wait for one get
 * it.
 *
 * A transport belongs to one thread. MPI's errors end the job, so no call here fails.
 */
#ifndef COVEY_BACKEND_MPI_TRANSPORT_H
#define COVEY_BACKEND_MPI_TRANSPORT_H

#include "base/list.h"
#include "embed/mpi.h"
#include "linux/sync.h"

#include <mpi.h>
#include <string.h>

/* A payload up to this size travels in its batch. */
#define COVEY__SMALL_PAYLOAD ((size_t)16 << 10)

/* What a transport carries. It receives the other kind. */
enum covey__direction {
    COVEY__ORDERS,
    COVEY__REPORTS
};

struct covey__mpi_record {
    uint16_t kind;
    uint16_t body_size; /* a multiple of 8; the body follows */
    uint32_t slot;
    uint64_t payload_size;
};

/* Bytes to send. `release` gets `owner` when they are no longer needed; small ones need none. */
struct covey__payload {
    const void *data;
    size_t size;
    void (*release)(void *owner);
    void *owner;
};

#define COVEY__NO_PAYLOAD ((struct covey__payload){0})

/* A message, with its terminator. It is always small. */
static inline struct covey__payload covey__text_payload(const char *text)
{
    return (struct covey__payload){.data = text, .size = strlen(text) + 1};
}

struct covey__transport {
    MPI_Comm comm;
    int direction;

    struct covey__outgoing **open; /* for each peer, the batch being filled, or NULL */
    struct covey__link unsent;     /* messages that MPI has yet to be given, in order */
    struct covey__link sent;       /* and those that it may still be reading */
    size_t large_sends;

    MPI_Request receive;
    unsigned char *batch; /* the latest to come in; then room for a piece that nobody wants */
    size_t batch_size;
    size_t read;
    int source;
};

/* Opens a transport to ranks 0 to `peers` - 1. */
void covey__transport_open(struct covey__transport *transport, MPI_Comm comm, int direction,
                           int peers);

/* Waits until all that was put has been sent. No peer may have more to say. */
void covey__transport_close(struct covey__transport *transport);

/* Adds a record, and gives its body to fill in before the next flush. It sends nothing. */
void *covey__transport_put(struct covey__transport *transport, int peer, int kind, uint32_t slot,
                           size_t body_size, struct covey__payload payload);

/* Sends what was put. Returns whether there was any, or a large payload is still on its way. */
bool covey__transport_flush(struct covey__transport *transport);

/* Looks for a batch. If there is one, its sender is `source` and all its records must be read. */
bool covey__transport_receive(struct covey__transport *transport);

/* The batch's next record, or NULL. */
const struct covey__mpi_record *covey__transport_next(struct covey__transport *transport);

/* Moves the record's payload to `destination`, or drops it if that is NULL. A large one must be
 * taken. */
void covey__transport_take(struct covey__transport *transport,
                           const struct covey__mpi_record *record, void *destination);

static inline const void *covey__mpi_record_body(const struct covey__mpi_record *record)
{
    return record + 1;
}

/* A payload that is known to be small, where it lies. */
static inline const char *covey__mpi_record_text(const struct covey__mpi_record *record)
{
    return (const char *)(record + 1) + record->body_size;
}

/* calloc() for the little that a rank needs to go on talking. Failure is an error of MPI's. */
void *covey__transport_calloc(MPI_Comm comm, size_t count, size_t size);

#endif
