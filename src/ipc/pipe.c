/*
 * Whole messages over a pair of packet sockets.
 *
 * Each message is one packet, which the kernel passes entirely or not at all, so neither a time-out
 * nor a death can leave half of one, and an end needs no state. A packet holds the message's size
 * and its first bytes; any more travel in a memory file attached to it. That packet is a full one,
 * so the socket's buffer admits only a few such files at a time.
 */
#include "base/clock.h"
#include "ipc/byte_file.h"
#include "ipc/sink.h"
#include "linux/descriptor.h"
#include "linux/sizes.h"

#include <covey/ipc.h>

#include <poll.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

#define MOST_INLINE ((size_t)64 << 10)

struct packet {
    uint64_t size;
    struct iovec parts[2];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void lay_out(struct packet *packet, const void *data, size_t size)
{
    *packet = (struct packet){
        .size = size,
        .parts = {{&packet->size, sizeof packet->size},
                  {(void *)data, size < MOST_INLINE ? size : MOST_INLINE}},
        .message = {.msg_iov = packet->parts,
                    .msg_iovlen = 2,
                    .msg_control = packet->control,
                    .msg_controllen = sizeof packet->control},
    };
}

static int failure(int end, const char *what)
{
    if (errno == EBADF || errno == ENOTSOCK)
        return covey__error(COVEY_EINVAL, "descriptor %d is not an open end of a pipe", end);
    return covey__system_error(errno, what);
}

/* Returns false once the deadline has passed; otherwise it is worth trying again. */
static bool await(int end, short event, int64_t deadline)
{
    if (covey__passed(deadline))
        return false;
    poll(&(struct pollfd){.fd = end, .events = event}, 1, covey__remaining_ms(deadline));
    return true;
}

int covey_pipe_new(int ends[2], int direction)
{
    if (!ends)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the pipe");
    ends[0] = ends[1] = -1;
    if (direction != COVEY_BOTH_WAYS && direction != COVEY_ONE_WAY)
        return covey__error(COVEY_EINVAL, "%d is not a covey_direction", direction);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return covey__system_error(errno, "make a pipe");
    for (int i = 0; i < 2; i++)
        ends[i] = covey__own_fd(pair[i]);
    if (ends[0] >= 0 && ends[1] >= 0 &&
        (direction == COVEY_BOTH_WAYS || shutdown(ends[0], SHUT_WR) == 0))
        return COVEY_OK;
    covey__close(&ends[0]);
    covey__close(&ends[1]);
    return covey__system_error(errno, "make a pipe");
}

static int send_packet(int end, const struct packet *packet, int64_t deadline)
{
    while (sendmsg(end, &packet->message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            return covey__error(COVEY_ECLOSED, "nobody receives from this end of the pipe");
        if (errno != EAGAIN && errno != EINTR)
            return failure(end, "send a message");
        if (!await(end, POLLOUT, deadline))
            return COVEY_ETIMEDOUT;
    }
    return COVEY_OK;
}

int covey_pipe_send(int end, const void *data, size_t size, int64_t timeout_ns)
{
    int64_t deadline = covey__deadline(timeout_ns);
    int status = covey__check_bytes(data, size, "a message");
    if (status != COVEY_OK)
        return status;
    struct packet packet;
    lay_out(&packet, data, size);
    if (size <= MOST_INLINE) {
        packet.message.msg_controllen = 0;
        return send_packet(end, &packet, deadline);
    }
    int file = covey__byte_file_new((const char *)data + MOST_INLINE, size - MOST_INLINE);
    if (file < 0)
        return file;
    struct cmsghdr *rights = (struct cmsghdr *)(void *)packet.control;
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    status = send_packet(end, &packet, deadline);
    covey__close(&file);
    return status;
}

/* Reads or peeks at a packet without waiting. The caller closes `*file`, which may be -1. */
static int read_packet(int end, struct packet *packet, int flags, int *file)
{
    *file = -1;
    ssize_t length;
    /* A peer that left with messages unread causes one reset, ahead of those that it sent. Under
     * gVisor resets come after them, instead of the end of file. */
    int resets = 0;
    do
        length = recvmsg(end, &packet->message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    while (length < 0 && (errno == EINTR || (errno == ECONNRESET && ++resets < 2)));
    if (resets == 2)
        return COVEY_EEND;
    if (length < 0)
        return errno == EAGAIN ? COVEY_ETIMEDOUT : failure(end, "receive a message");
    if (length == 0)
        return COVEY_EEND;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet->message);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof *file))
        memcpy(file, CMSG_DATA(rights), sizeof *file);
    if (packet->message.msg_flags & MSG_CTRUNC)
        return covey__system_error(EMFILE, "receive a large message");
    bool whole = flags & MSG_PEEK || packet->size > MOST_INLINE ||
                 packet->size == (size_t)length - sizeof packet->size;
    if ((size_t)length < sizeof packet->size || !whole ||
        (packet->size > MOST_INLINE) != (*file >= 0))
        return covey__error(COVEY_EINVAL, "what came on descriptor %d is not a message", end);
    return COVEY_OK;
}

/* Makes sure of the memory and the descriptor for the next message while it can still wait. */
static int prepare(int end, struct covey__sink *sink)
{
    struct packet packet;
    int file;
    lay_out(&packet, NULL, 0);
    int status = read_packet(end, &packet, MSG_PEEK, &file);
    covey__close(&file);
    if (status != COVEY_OK)
        return status;
    return covey__sink_reserve(sink, packet.size > MOST_INLINE ? (size_t)packet.size : MOST_INLINE);
}

/* Fits the sink to a message, which is not the one prepared for if another receiver took that. */
static int fit(struct covey__sink *sink, size_t size)
{
    char *fitted = realloc(sink->data, size + 1);
    if (!fitted && size > sink->size)
        return covey__system_error(ENOMEM, "receive a large message");
    if (fitted)
        sink->data = fitted;
    sink->size = size;
    ((char *)sink->data)[size] = '\0';
    return COVEY_OK;
}

static int take_message(int end, struct covey__sink *sink)
{
    int status = prepare(end, sink);
    if (status != COVEY_OK)
        return status;
    struct packet packet;
    int file;
    lay_out(&packet, sink->data, MOST_INLINE);
    status = read_packet(end, &packet, 0, &file);
    if (status == COVEY_OK)
        status = fit(sink, (size_t)packet.size);
    if (status == COVEY_OK && file >= 0)
        status =
            covey__byte_file_read(file, (char *)sink->data + MOST_INLINE, sink->size - MOST_INLINE);
    covey__close(&file);
    return status;
}

int covey_pipe_receive(int end, int64_t timeout_ns, void **data, size_t *size)
{
    int64_t deadline = covey__deadline(timeout_ns);
    for (;;) {
        struct covey__sink sink = {0};
        int status = take_message(end, &sink);
        /* The kernel tests for an empty socket and then for a closed one, and so can miss a last
         * message that arrives between the two. */
        if (status == COVEY_EEND && !sink.data)
            status = take_message(end, &sink);
        covey__sink_hand_out(&sink, status, data, size);
        if (status != COVEY_ETIMEDOUT || !await(end, POLLIN, deadline))
            return status;
    }
}
