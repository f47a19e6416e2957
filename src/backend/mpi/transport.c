/* Ordered records between ranks, gathered into few MPI messages. */
#include "backend/mpi/transport.h"

#include "embed/mpi.h"
#include "linux/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_SIZE ((size_t)60 << 10)
#define PIECE_SIZE ((size_t)16 << 20)

/* One MPI message: a batch, whose bytes follow, or a piece of a large payload. */
struct covey__outgoing {
    struct covey__link link;
    MPI_Request request;
    int peer;
    bool is_piece;
    struct covey__payload payload; /* of a payload's pieces, the last has the `release` */
    alignas(uint64_t) unsigned char bytes[];
};

static int tag(int direction, bool is_piece)
{
    return 2 * direction + is_piece;
}

static struct covey__outgoing *first_of(struct covey__link *list)
{
    return COVEY__CONTAINER(list->next, struct covey__outgoing, link);
}

static size_t next_piece(size_t left)
{
    return left < PIECE_SIZE ? left : PIECE_SIZE;
}

static size_t length_in_batch(size_t body_size, size_t payload_size)
{
    size_t carried = payload_size <= COVEY__SMALL_PAYLOAD ? payload_size : 0;
    return sizeof(struct covey__mpi_record) + body_size +
           covey__round_up(carried, sizeof(uint64_t));
}

void covey__transport_out_of_memory(MPI_Comm comm)
{
    for (;;)
        MPI_Comm_call_errhandler(comm, MPI_ERR_NO_MEM);
}

static void *checked(MPI_Comm comm, void *memory)
{
    if (!memory)
        covey__transport_out_of_memory(comm);
    return memory;
}

void *covey__transport_calloc(MPI_Comm comm, size_t count, size_t size)
{
    return checked(comm, calloc(count > 0 ? count : 1, size));
}

void covey__transport_open(struct covey__transport *transport, MPI_Comm comm, int direction,
                           int peers)
{
    *transport = (struct covey__transport){
        .comm = comm, .direction = direction, .receive = MPI_REQUEST_NULL};
    transport->open =
        covey__transport_calloc(comm, (size_t)peers, sizeof(struct covey__outgoing *));
    transport->batch = checked(comm, malloc(BATCH_SIZE + PIECE_SIZE));
    covey__list_init(&transport->unsent);
    covey__list_init(&transport->sent);
}

void covey__transport_close(struct covey__transport *transport)
{
    struct covey__polling polling = {0};
    for (bool active = true; active || !covey__list_empty(&transport->sent);) {
        active = covey__transport_flush(transport);
        covey__polling_pause(&polling, active, NULL);
    }
    if (transport->receive != MPI_REQUEST_NULL) {
        MPI_Cancel(&transport->receive);
        covey__polling_await(&transport->receive);
    }
    free(transport->open);
    free(transport->batch);
}

static struct covey__outgoing *queue_message(struct covey__transport *transport, int peer,
                                             size_t room)
{
    struct covey__outgoing *outgoing = checked(transport->comm, malloc(sizeof *outgoing + room));
    *outgoing = (struct covey__outgoing){.peer = peer, .is_piece = room == 0};
    outgoing->payload.data = outgoing->bytes;
    covey__list_insert(&transport->unsent, &outgoing->link);
    return outgoing;
}

static void queue_pieces(struct covey__transport *transport, int peer, struct covey__payload rest)
{
    while (rest.size > PIECE_SIZE) {
        queue_message(transport, peer, 0)->payload =
            (struct covey__payload){.data = rest.data, .size = PIECE_SIZE};
        rest.data = (const char *)rest.data + PIECE_SIZE;
        rest.size -= PIECE_SIZE;
    }
    queue_message(transport, peer, 0)->payload = rest;
}

void *covey__transport_put(struct covey__transport *transport, int peer, int kind, uint32_t slot,
                           size_t body_size, struct covey__payload payload)
{
    size_t length = length_in_batch(body_size, payload.size);
    struct covey__outgoing *batch = transport->open[peer];
    if (!batch || batch->payload.size + length > BATCH_SIZE)
        batch = transport->open[peer] = queue_message(transport, peer, BATCH_SIZE);
    struct covey__mpi_record *record = (void *)(batch->bytes + batch->payload.size);
    batch->payload.size += length;
    /* The padding, if there is any, is in the last word. */
    memset(batch->bytes + batch->payload.size - sizeof(uint64_t), 0, sizeof(uint64_t));
    *record = (struct covey__mpi_record){(uint16_t)kind, (uint16_t)body_size, slot, payload.size};
    if (payload.size > COVEY__SMALL_PAYLOAD) {
        queue_pieces(transport, peer, payload);
        return record + 1;
    }
    if (payload.size > 0)
        memcpy((char *)(record + 1) + body_size, payload.data, payload.size);
    if (payload.release)
        payload.release(payload.owner);
    return record + 1;
}

/* In order, so that a payload is released only after all of its pieces. */
static void free_sent(struct covey__transport *transport)
{
    for (struct covey__link *next, *link = transport->sent.next; link != &transport->sent;
         link = next) {
        next = link->next;
        struct covey__outgoing *outgoing = COVEY__CONTAINER(link, struct covey__outgoing, link);
        int done = 0;
        MPI_Test(&outgoing->request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return;
        transport->large_sends -= outgoing->is_piece;
        if (outgoing->payload.release)
            outgoing->payload.release(outgoing->payload.owner);
        covey__list_remove(link);
        free(outgoing);
    }
}

bool covey__transport_flush(struct covey__transport *transport)
{
    bool any = !covey__list_empty(&transport->unsent);
    while (!covey__list_empty(&transport->unsent)) {
        struct covey__outgoing *outgoing = first_of(&transport->unsent);
        covey__list_remove(&outgoing->link);
        covey__list_insert(&transport->sent, &outgoing->link);
        transport->open[outgoing->peer] = NULL;
        transport->large_sends += outgoing->is_piece;
        MPI_Isend(outgoing->payload.data, (int)outgoing->payload.size, MPI_BYTE, outgoing->peer,
                  tag(transport->direction, outgoing->is_piece), transport->comm,
                  &outgoing->request);
    }
    free_sent(transport);
    return any || transport->large_sends > 0;
}

bool covey__transport_receive(struct covey__transport *transport)
{
    if (transport->receive == MPI_REQUEST_NULL)
        MPI_Irecv(transport->batch, (int)BATCH_SIZE, MPI_BYTE, MPI_ANY_SOURCE,
                  tag(!transport->direction, false), transport->comm, &transport->receive);
    int done = 0;
    MPI_Status status;
    MPI_Test(&transport->receive, &done, &status);
    if (!done)
        return false;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    transport->batch_size = (size_t)size;
    transport->read = 0;
    transport->source = status.MPI_SOURCE;
    return true;
}

const struct covey__mpi_record *covey__transport_next(struct covey__transport *transport)
{
    if (transport->read == transport->batch_size)
        return NULL;
    const struct covey__mpi_record *record = (const void *)(transport->batch + transport->read);
    transport->read += length_in_batch(record->body_size, (size_t)record->payload_size);
    return record;
}

void covey__transport_take(struct covey__transport *transport,
                           const struct covey__mpi_record *record, void *destination)
{
    size_t size = (size_t)record->payload_size;
    if (size <= COVEY__SMALL_PAYLOAD) {
        if (destination && size > 0)
            memcpy(destination, covey__mpi_record_text(record), size);
        return;
    }
    for (size_t at = 0; at < size; at += PIECE_SIZE)
        MPI_Recv(destination ? (unsigned char *)destination + at : transport->batch + BATCH_SIZE,
                 (int)next_piece(size - at), MPI_BYTE, transport->source,
                 tag(!transport->direction, true), transport->comm, MPI_STATUS_IGNORE);
}
