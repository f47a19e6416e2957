/* Putting snapshots in the place of large buffers: see repeats.h. */
#include "ext/codec/repeats.h"

/* Other threads are let in while so many bytes are read. */
#define LONG_READ ((size_t)4 << 20)
/*
 * After a comparison of so many bytes has found no change, the calls that follow at once are held.
 */
#define LONG_COMPARISON ((size_t)64 << 20)
#define AT_ONCE_NS COVEY_MS(5)
/* Copies that are made for one call all equal one snapshot, and must not pile up here. */
#define MOST_FOR_ONE_SNAPSHOT 2

struct checked_buffer {
    Py_buffer view;
    uint64_t serial; /* of the snapshot that it was equal to */
    int64_t checked_ns;
};

static bool is_large(const struct piece *piece)
{
    return piece->kind == PIECE_BUFFER && !piece->needs_own_copy &&
           (size_t)piece->view.len >= COVEY__LEAST_SNAPSHOT;
}

/* Called under the lock, as are the next two. */
static struct checked_buffer *find(struct repeats *repeats, const Py_buffer *view)
{
    for (size_t i = 0; i < repeats->count; i++) {
        struct checked_buffer *buffer = &repeats->buffers[i];
        if (buffer->view.buf == view->buf && buffer->view.len == view->len)
            return buffer;
    }
    return NULL;
}

/* An entry to overwrite, or NULL if there is no memory. */
static struct checked_buffer *make_room(struct repeats *repeats, uint64_t serial)
{
    struct checked_buffer *oldest = NULL;
    int found = 0;
    for (size_t i = 0; i < repeats->count; i++) {
        struct checked_buffer *buffer = &repeats->buffers[i];
        if (buffer->serial == serial && (found++ == 0 || buffer->checked_ns < oldest->checked_ns))
            oldest = buffer;
    }
    if (found >= MOST_FOR_ONE_SNAPSHOT)
        return oldest;
    if (repeats->count == repeats->room) {
        size_t room = 2 * repeats->room + 4;
        struct checked_buffer *buffers = realloc(repeats->buffers, room * sizeof *buffers);
        if (!buffers)
            return NULL;
        repeats->buffers = buffers;
        repeats->room = room;
    }
    struct checked_buffer *added = &repeats->buffers[repeats->count++];
    added->view = (Py_buffer){0};
    return added;
}

/* Takes the piece's export, which it needs no more, and leaves it any that this displaces. */
static void remember(struct repeats *repeats, struct piece *piece, int64_t checked_ns)
{
    uint64_t serial = covey__snapshot_locator(piece->snapshot)->serial;
    struct checked_buffer *buffer = find(repeats, &piece->view);
    if (!buffer)
        buffer = make_room(repeats, serial);
    if (buffer) {
        Py_buffer displaced = buffer->view;
        *buffer = (struct checked_buffer){piece->view, serial, checked_ns};
        piece->view = displaced;
    }
}

void repeats_forget(struct repeats *repeats, int64_t made_ns)
{
    for (size_t i = 0; repeats->count > 0;) {
        Py_buffer view = {0};
        covey__lock(&repeats->lock);
        while (i < repeats->count && repeats->buffers[i].checked_ns > made_ns)
            i++;
        bool is_found = i < repeats->count;
        if (is_found) {
            view = repeats->buffers[i].view;
            repeats->buffers[i] = repeats->buffers[--repeats->count];
        }
        if (repeats->count == 0) {
            free(repeats->buffers);
            repeats->buffers = NULL;
            repeats->room = 0;
        }
        covey__unlock(&repeats->lock);
        if (!is_found)
            return;
        PyBuffer_Release(&view);
    }
}

/* Returns how many bytes may have to be read. */
static size_t ask(struct repeats *repeats, const struct message *message, int64_t made_ns,
                  struct covey__snapshot_request *request)
{
    size_t unknown = 0;
    covey__lock(&repeats->lock);
    for (size_t i = 0; i < message->piece_count; i++) {
        if (!is_large(&message->pieces[i]))
            continue;
        const Py_buffer *view = &message->pieces[i].view;
        const struct checked_buffer *buffer = find(repeats, view);
        *request = (struct covey__snapshot_request){.data = view->buf, .size = (size_t)view->len};
        if (buffer && buffer->checked_ns > made_ns)
            request->equal_to = buffer->serial;
        else
            unknown += request->size;
        request++;
    }
    covey__unlock(&repeats->lock);
    return unknown;
}

/* Returns how many bytes were read. */
static size_t take_answers(struct repeats *repeats, struct message *message, int64_t made_ns,
                           int64_t checked_ns, const struct covey__snapshot_request *next)
{
    size_t read = 0;
    size_t equal = 0;
    covey__lock(&repeats->lock);
    for (size_t i = 0; i < message->piece_count; i++) {
        struct piece *piece = &message->pieces[i];
        const struct covey__snapshot_request *request = is_large(piece) ? next++ : NULL;
        if (!request || !request->snapshot)
            continue;
        piece->kind = PIECE_VIEW;
        piece->snapshot = request->snapshot;
        read += request->was_read ? request->size : 0;
        equal += request->was_equal ? request->size : 0;
        if (request->was_read && made_ns != MADE_NOW)
            remember(repeats, piece, checked_ns);
    }
    covey__unlock(&repeats->lock);
    if (equal >= LONG_COMPARISON && made_ns == MADE_NOW)
        atomic_store(&repeats->hold_until, covey__deadline(AT_ONCE_NS));
    return read;
}

/* A buffer that came as a result, and has not been written to since, has its snapshot already. */
static void replace_results(struct message *message)
{
    for (size_t i = 0; i < message->piece_count; i++) {
        struct piece *piece = &message->pieces[i];
        if (!is_large(piece))
            continue;
        piece->snapshot = covey__result_find(piece->view.buf, piece->size, &piece->offset);
        if (piece->snapshot) {
            piece->kind = PIECE_VIEW;
            message_measure(message);
        }
    }
}

size_t repeats_replace(struct repeats *repeats, struct covey__snapshot_cache *cache,
                       struct message *message, int64_t made_ns, bool for_many)
{
    replace_results(message);
    size_t count = 0;
    for (size_t i = 0; i < message->piece_count; i++)
        count += is_large(&message->pieces[i]);
    struct covey__snapshot_request *requests = count ? calloc(count, sizeof *requests) : NULL;
    if (!requests)
        return 0;
    if (made_ns != MADE_NOW)
        repeats_forget(repeats, made_ns);
    size_t unknown = ask(repeats, message, made_ns, requests);
    int64_t checked_ns = covey__now();
    if (unknown >= LONG_READ ||
        !covey__snapshot_cache_find(cache, requests, count, for_many, false)) {
        PyThreadState *thread = PyEval_SaveThread();
        covey__snapshot_cache_find(cache, requests, count, for_many, true);
        PyEval_RestoreThread(thread);
    }
    size_t read = take_answers(repeats, message, made_ns, checked_ns, requests);
    free(requests);
    message_measure(message);
    return read;
}

bool repeats_suggest_holding(struct repeats *repeats)
{
    /* Relaxed: it is a hint, and is read for every call. */
    int64_t until = atomic_load_explicit(&repeats->hold_until, memory_order_relaxed);
    return until != 0 && (!covey__passed(until) ||
                          !atomic_compare_exchange_strong(&repeats->hold_until, &until, 0));
}
