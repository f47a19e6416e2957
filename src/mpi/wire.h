/*
 * Ordered notes between ranks, gathered into few MPI messages.
 *
 * A note is a header, a body and a payload. A small payload travels in the batch. A large one goes
 * from where it lies, in pieces that MPI can count, and is received where it is wanted. Sends never
 * block, and a payload is sent along with its note, so two ranks that both wait for one get it.
 *
 * A wire belongs to one thread. MPI's errors end the job, so no call here fails.
 */
#ifndef COVEY_MPI_WIRE_H
#define COVEY_MPI_WIRE_H

#include "os/list.h"
#include "os/sync.h"

#include <mpi.h>
#include <string.h>

/* A payload up to this size travels in its batch. */
#define COVEY__SMALL_PAYLOAD ((size_t)16 << 10)

/* What a wire carries. It receives the other kind. */
enum covey__direction {
    COVEY__ORDERS,
    COVEY__REPORTS
};

struct covey__note {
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

struct covey__wire {
    MPI_Comm comm;
    int direction;

    struct covey__parcel **open; /* for each peer, the batch being filled, or NULL */
    struct covey__link staged;   /* parcels that MPI has yet to be given, in order */
    struct covey__link sent;     /* and those that it may still be reading */
    size_t large_sends;

    MPI_Request receive;
    unsigned char *batch; /* the latest to come in; then room for a piece that nobody wants */
    size_t batch_size;
    size_t read;
    int source;
};

/* Opens a wire to ranks 0 to `peers` - 1. */
void covey__wire_open(struct covey__wire *wire, MPI_Comm comm, int direction, int peers);

/* Waits until all that was put has been sent. No peer may have more to say. */
void covey__wire_close(struct covey__wire *wire);

/* Adds a note, and gives its body to fill in before the next flush. It sends nothing. */
void *covey__wire_put(struct covey__wire *wire, int peer, int kind, uint32_t slot, size_t body_size,
                      struct covey__payload payload);

/* Sends what was put. Returns whether there was any, or a large payload is still on its way. */
bool covey__wire_flush(struct covey__wire *wire);

/* Looks for a batch. If there is one, its sender is `source` and all its notes must be read. */
bool covey__wire_receive(struct covey__wire *wire);

/* The batch's next note, or NULL. */
const struct covey__note *covey__wire_next(struct covey__wire *wire);

/* Moves the note's payload to `place`, or drops it if that is NULL. A large one must be taken. */
void covey__wire_take(struct covey__wire *wire, const struct covey__note *note, void *place);

static inline const void *covey__note_body(const struct covey__note *note)
{
    return note + 1;
}

/* A payload that is known to be small, where it lies. */
static inline const char *covey__note_text(const struct covey__note *note)
{
    return (const char *)(note + 1) + note->body_size;
}

/* calloc() for the little that a rank needs to go on talking. Failure is an error of MPI's. */
void *covey__wire_new(MPI_Comm comm, size_t count, size_t size);
_Noreturn void covey__wire_out_of_memory(MPI_Comm comm);

#endif
