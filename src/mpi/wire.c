/* Ordered notes between ranks, gathered into few MPI messages. */
#include "mpi/wire.h"

#include "mpi/pace.h"
#include "os/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_SIZE ((size_t)60 << 10)
#define PIECE_SIZE ((size_t)16 << 20)

/* One MPI message: a batch, whose bytes follow, or a piece of a large payload. */
struct covey__parcel {
    struct covey__link link;
    MPI_Request request;
    int peer;
    bool is_piece;
    struct covey__payload load; /* of a payload's pieces, the last has the `release` */
    alignas(uint64_t) unsigned char bytes[];
};

static int tag(int direction, bool is_piece)
{
    return 2 * direction + is_piece;
}

static struct covey__parcel *first_of(struct covey__link *list)
{
    return COVEY__CONTAINER(list->next, struct covey__parcel, link);
}

static size_t next_piece(size_t left)
{
    return left < PIECE_SIZE ? left : PIECE_SIZE;
}

static size_t length_in_batch(size_t body_size, size_t payload_size)
{
    size_t carried = payload_size <= COVEY__SMALL_PAYLOAD ? payload_size : 0;
    return sizeof(struct covey__note) + body_size + covey__round_up(carried, sizeof(uint64_t));
}

void covey__wire_out_of_memory(MPI_Comm comm)
{
    for (;;)
        MPI_Comm_call_errhandler(comm, MPI_ERR_NO_MEM);
}

static void *checked(MPI_Comm comm, void *memory)
{
    if (!memory)
        covey__wire_out_of_memory(comm);
    return memory;
}

void *covey__wire_new(MPI_Comm comm, size_t count, size_t size)
{
    return checked(comm, calloc(count > 0 ? count : 1, size));
}

void covey__wire_open(struct covey__wire *wire, MPI_Comm comm, int direction, int peers)
{
    *wire = (struct covey__wire){.comm = comm, .direction = direction, .receive = MPI_REQUEST_NULL};
    wire->open = covey__wire_new(comm, (size_t)peers, sizeof(struct covey__parcel *));
    wire->batch = checked(comm, malloc(BATCH_SIZE + PIECE_SIZE));
    covey__list_init(&wire->staged);
    covey__list_init(&wire->sent);
}

void covey__wire_close(struct covey__wire *wire)
{
    struct covey__pace pace = {0};
    for (bool active = true; active || !covey__list_empty(&wire->sent);) {
        active = covey__wire_flush(wire);
        covey__pace_rest(&pace, active, NULL);
    }
    if (wire->receive != MPI_REQUEST_NULL) {
        MPI_Cancel(&wire->receive);
        covey__pace_await(&wire->receive);
    }
    free(wire->open);
    free(wire->batch);
}

static struct covey__parcel *stage(struct covey__wire *wire, int peer, size_t room)
{
    struct covey__parcel *parcel = checked(wire->comm, malloc(sizeof *parcel + room));
    *parcel = (struct covey__parcel){.peer = peer, .is_piece = room == 0};
    parcel->load.data = parcel->bytes;
    covey__list_insert(&wire->staged, &parcel->link);
    return parcel;
}

static void stage_pieces(struct covey__wire *wire, int peer, struct covey__payload rest)
{
    while (rest.size > PIECE_SIZE) {
        stage(wire, peer, 0)->load = (struct covey__payload){.data = rest.data, .size = PIECE_SIZE};
        rest.data = (const char *)rest.data + PIECE_SIZE;
        rest.size -= PIECE_SIZE;
    }
    stage(wire, peer, 0)->load = rest;
}

void *covey__wire_put(struct covey__wire *wire, int peer, int kind, uint32_t slot, size_t body_size,
                      struct covey__payload payload)
{
    size_t length = length_in_batch(body_size, payload.size);
    struct covey__parcel *batch = wire->open[peer];
    if (!batch || batch->load.size + length > BATCH_SIZE)
        batch = wire->open[peer] = stage(wire, peer, BATCH_SIZE);
    struct covey__note *note = (void *)(batch->bytes + batch->load.size);
    batch->load.size += length;
    /* The padding, if there is any, is in the last word. */
    memset(batch->bytes + batch->load.size - sizeof(uint64_t), 0, sizeof(uint64_t));
    *note = (struct covey__note){(uint16_t)kind, (uint16_t)body_size, slot, payload.size};
    if (payload.size > COVEY__SMALL_PAYLOAD) {
        stage_pieces(wire, peer, payload);
        return note + 1;
    }
    if (payload.size > 0)
        memcpy((char *)(note + 1) + body_size, payload.data, payload.size);
    if (payload.release)
        payload.release(payload.owner);
    return note + 1;
}

/* In order, so that a payload is released only after all of its pieces. */
static void free_sent(struct covey__wire *wire)
{
    for (struct covey__link *next, *link = wire->sent.next; link != &wire->sent; link = next) {
        next = link->next;
        struct covey__parcel *parcel = COVEY__CONTAINER(link, struct covey__parcel, link);
        int done = 0;
        MPI_Test(&parcel->request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return;
        wire->large_sends -= parcel->is_piece;
        if (parcel->load.release)
            parcel->load.release(parcel->load.owner);
        covey__list_remove(link);
        free(parcel);
    }
}

bool covey__wire_flush(struct covey__wire *wire)
{
    bool any = !covey__list_empty(&wire->staged);
    while (!covey__list_empty(&wire->staged)) {
        struct covey__parcel *parcel = first_of(&wire->staged);
        covey__list_remove(&parcel->link);
        covey__list_insert(&wire->sent, &parcel->link);
        wire->open[parcel->peer] = NULL;
        wire->large_sends += parcel->is_piece;
        MPI_Isend(parcel->load.data, (int)parcel->load.size, MPI_BYTE, parcel->peer,
                  tag(wire->direction, parcel->is_piece), wire->comm, &parcel->request);
    }
    free_sent(wire);
    return any || wire->large_sends > 0;
}

bool covey__wire_receive(struct covey__wire *wire)
{
    if (wire->receive == MPI_REQUEST_NULL)
        MPI_Irecv(wire->batch, (int)BATCH_SIZE, MPI_BYTE, MPI_ANY_SOURCE,
                  tag(!wire->direction, false), wire->comm, &wire->receive);
    int done = 0;
    MPI_Status status;
    MPI_Test(&wire->receive, &done, &status);
    if (!done)
        return false;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    wire->batch_size = (size_t)size;
    wire->read = 0;
    wire->source = status.MPI_SOURCE;
    return true;
}

const struct covey__note *covey__wire_next(struct covey__wire *wire)
{
    if (wire->read == wire->batch_size)
        return NULL;
    const struct covey__note *note = (const void *)(wire->batch + wire->read);
    wire->read += length_in_batch(note->body_size, (size_t)note->payload_size);
    return note;
}

void covey__wire_take(struct covey__wire *wire, const struct covey__note *note, void *place)
{
    size_t size = (size_t)note->payload_size;
    if (size <= COVEY__SMALL_PAYLOAD) {
        if (place && size > 0)
            memcpy(place, covey__note_text(note), size);
        return;
    }
    for (size_t at = 0; at < size; at += PIECE_SIZE)
        MPI_Recv(place ? (unsigned char *)place + at : wire->batch + BATCH_SIZE,
                 (int)next_piece(size - at), MPI_BYTE, wire->source, tag(!wire->direction, true),
                 wire->comm, MPI_STATUS_IGNORE);
}
