/* Gathering the bytes of a message, and writing them out: see message.h. */
#include "ext/codec/message.h"

#include "ext/codec/snapshot.h"

PyObject *reader_fail(void)
{
    PyErr_SetString(PyExc_ValueError, "the message from another process is damaged");
    return NULL;
}

bool message_grow(struct message *message, size_t size)
{
    bool is_first = message->head == message->first_head;
    size_t room = 2 * (message->head_size + size);
    unsigned char *head = PyMem_Realloc(is_first ? NULL : message->head, room);
    if (!head)
        return false;
    if (is_first)
        memcpy(head, message->first_head, message->head_size);
    message->head = head;
    message->head_room = room;
    return true;
}

static size_t frame_size(size_t offset)
{
    return covey__round_up(offset + sizeof(uint64_t), BUFFER_ALIGNMENT) - offset;
}

/* Frames follow all of the head, so only their sizes depend on where they start. */
static size_t piece_size(const struct piece *piece, size_t offset)
{
    if (piece->kind == PIECE_VIEW || piece->kind == PIECE_SNAPSHOT)
        return sizeof(uint64_t) + LOCATOR_ROOM;
    return (piece->kind == PIECE_BUFFER ? frame_size(offset) : 0) + (size_t)piece->view.len;
}

bool message_add_piece(struct message *message, Py_buffer *view, enum piece_kind kind)
{
    if (message->piece_count == message->piece_room) {
        size_t room = 2 * message->piece_room + 4;
        struct piece *pieces = PyMem_Realloc(message->pieces, room * sizeof *pieces);
        if (!pieces) {
            PyBuffer_Release(view);
            return false;
        }
        message->pieces = pieces;
        message->piece_room = room;
    }
    struct piece *piece = &message->pieces[message->piece_count++];
    *piece = (struct piece){
        .view = *view, .position = message->head_size, .kind = kind, .size = (size_t)view->len};
    if (kind == PIECE_BUFFER && is_snapshot(view->obj)) {
        struct covey__snapshot *own = ((struct snapshot *)view->obj)->own;
        piece->kind = PIECE_SNAPSHOT;
        piece->snapshot = own ? covey__snapshot_ref(own) : NULL;
    }
    message->size += piece_size(piece, message->size);
    return true;
}

bool message_replace_end(struct message *message, const void *end, size_t size,
                         unsigned replacement)
{
    struct piece *last =
        message->piece_count > 0 ? &message->pieces[message->piece_count - 1] : NULL;
    bool ends_in_piece = last && last->position == message->head_size;
    const unsigned char *data = ends_in_piece ? last->view.buf : message->head;
    size_t length = ends_in_piece ? (size_t)last->view.len : message->head_size;
    if (length < size || memcmp(data + length - size, end, size) != 0 ||
        !message_add_byte(message, replacement))
        return false;
    if (ends_in_piece) {
        last->view.len -= (Py_ssize_t)size;
    } else {
        message->head_size -= size;
        message->head[message->head_size - 1] = (unsigned char)replacement;
    }
    message->size -= size;
    return true;
}

void message_rewind(struct message *message, size_t size)
{
    message->size = message->head_size = size;
    while (message->piece_count > 0) {
        struct piece *piece = &message->pieces[--message->piece_count];
        covey__snapshot_release(piece->snapshot);
        PyBuffer_Release(&piece->view);
    }
}

void message_free_memory(struct message *message)
{
    message_rewind(message, 0);
    PyMem_Free(message->pieces);
    if (message->head != message->first_head)
        PyMem_Free(message->head);
}

void message_measure(struct message *message)
{
    message->size = message->head_size;
    for (size_t i = 0; i < message->piece_count; i++)
        message->size += piece_size(&message->pieces[i], message->size);
}

typedef int put_fn(void *destination, size_t offset, const void *data, size_t size);

static uint64_t first_word(const struct piece *frame)
{
    if (frame->kind == PIECE_BUFFER)
        return (uint64_t)frame->view.len | (frame->is_bytes ? LENGTH_OF_BYTES : 0);
    if (frame->kind == PIECE_SNAPSHOT)
        return FRAME_SNAPSHOT;
    return frame->is_bytes ? FRAME_BYTES : FRAME_VIEW;
}

static int put_piece(const struct piece *piece, size_t offset, put_fn *put, void *destination)
{
    size_t length = (size_t)piece->view.len;
    if (piece->kind == PIECE_INLINE)
        return put(destination, offset, piece->view.buf, length);
    uint64_t word = first_word(piece);
    int status = put(destination, offset, &word, sizeof word);
    if (status != COVEY_OK)
        return status;
    if (piece->kind == PIECE_BUFFER)
        return put(destination, offset + frame_size(offset), piece->view.buf, length);
    const void *locator =
        piece->kind == PIECE_VIEW ? covey__snapshot_locator(piece->snapshot) : piece->view.buf;
    struct snapshot_part part = {.offset = piece->offset, .size = piece->size};
    memcpy(&part.locator, locator, sizeof part.locator);
    return put(destination, offset + sizeof word, &part, sizeof part);
}

static inline int put_all(const struct message *message, put_fn *put, void *destination)
{
    size_t offset = 0;
    size_t written = 0; /* of the head */
    for (size_t i = 0; i < message->piece_count; i++) {
        const struct piece *piece = &message->pieces[i];
        int status = put(destination, offset, message->head + written, piece->position - written);
        offset += piece->position - written;
        written = piece->position;
        if (status == COVEY_OK)
            status = put_piece(piece, offset, put, destination);
        if (status != COVEY_OK)
            return status;
        offset += piece_size(piece, offset);
    }
    return put(destination, offset, message->head + written, message->head_size - written);
}

static int put_in_memory(void *destination, size_t offset, const void *data, size_t size)
{
    memcpy((unsigned char *)destination + offset, data, size);
    return COVEY_OK;
}

void message_write_pieces(const struct message *message, void *destination)
{
    put_all(message, put_in_memory, destination);
}

PyObject *message_to_bytes(const struct message *message)
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)message->size);
    if (bytes)
        message_write(message, PyBytes_AS_STRING(bytes));
    return bytes;
}

int message_list_snapshots(const struct message *message, struct covey__snapshot_list **list)
{
    *list = NULL;
    size_t pieces_size = 0;
    for (size_t i = 0; i < message->piece_count; i++) {
        const struct piece *piece = &message->pieces[i];
        size_t offset = piece->position + pieces_size;
        pieces_size += piece_size(piece, offset);
        if (!piece->snapshot)
            continue;
        if (!*list)
            *list = calloc(1, sizeof **list + (message->piece_count - i) * sizeof *(*list)->items);
        if (!*list)
            return covey__system_error(ENOMEM, "make a task");
        (*list)->items[(*list)->count++] = (struct covey__snapshot_use){
            covey__snapshot_ref(piece->snapshot), offset + sizeof(uint64_t)};
    }
    return COVEY_OK;
}

static int put_in_snapshot(void *snapshot, size_t offset, const void *data, size_t size)
{
    return covey__snapshot_write(snapshot, offset, data, size);
}

int message_to_snapshot(const struct message *message, struct covey__snapshot **snapshot)
{
    int status = covey__snapshot_new(snapshot, message->size);
    struct covey__snapshot_list *named = NULL;
    if (status == COVEY_OK)
        status = message_list_snapshots(message, &named);
    if (named)
        covey__snapshot_hold_snapshots(*snapshot, named);
    if (status == COVEY_OK)
        status = put_all(message, put_in_snapshot, *snapshot);
    if (status != COVEY_OK) {
        covey__snapshot_release(*snapshot);
        *snapshot = NULL;
    }
    return status;
}
