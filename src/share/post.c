#include "share/post.h"

#include "base/status.h"
#include "share/export.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

/* One block's passage through the socket. */
typedef struct {
    int socket;
    bool packets;
    unsigned timeout_ms; /* for each frame */
    bool begun;          /* a byte has passed, so the socket's own way of waiting is over */
} line;

static int option_of(int socket, int name)
{
    int value = -1;
    socklen_t size = sizeof value;
    (void)getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
}

static moor_status open_line(line *to)
{
    struct sockaddr_un peer = {0};
    socklen_t size = sizeof peer;
    int type = option_of(to->socket, SO_TYPE);
    if ((type != SOCK_STREAM && type != SOCK_SEQPACKET) ||
        getpeername(to->socket, (struct sockaddr *)&peer, &size) != 0 || peer.sun_family != AF_UNIX)
        return mr_fail(MOOR_ERR_INVALID,
                       "descriptor %d is no connected Unix socket of type SOCK_STREAM or "
                       "SOCK_SEQPACKET",
                       to->socket);
    if (!mr_wire_same_user(to->socket))
        return mr_fail(MOOR_ERR_INVALID, "the other end of the socket belongs to another user");
    to->packets = type == SOCK_SEQPACKET;
    return MOOR_OK;
}

static int flags_for(const line *on)
{
    return on->begun ? MSG_DONTWAIT : 0;
}

static moor_status hung_up(const line *on)
{
    return mr_fail(MOOR_ERR_DISCONNECTED, "the other end of the socket has closed it%s",
                   on->begun ? " in the middle of a block" : "");
}

/* After a call that failed with errno. MOOR_OK means that it is worth making again. */
static moor_status recover(const line *on, short events, uint64_t deadline)
{
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN)
        return hung_up(on);
    /* The user has as many descriptors in flight as the process may open. No event tells when
     * some have been received. */
    if (errno == ETOOMANYREFS) {
        (void)poll(NULL, 0, 1);
        return mr_clock_ms() < deadline
                   ? MOOR_OK
                   : mr_fail(on->begun ? MOOR_ERR_DISCONNECTED : MOOR_ERR_OUT_OF_MEMORY,
                             "too many descriptors wait to be received; raise ulimit -n");
    }
    if (errno != EAGAIN && errno != EINTR)
        return mr_wire_failure(events == POLLIN ? "recvmsg" : "sendmsg");
    if (!on->begun)
        return mr_fail(MOOR_ERR_BUSY, "the socket is not ready, and nothing has passed");
    if (!mr_wire_await(on->socket, events, deadline))
        return mr_fail(MOOR_ERR_DISCONNECTED,
                       "the other end of the socket was silent for %u ms in the middle of a block",
                       on->timeout_ms);
    return MOOR_OK;
}

/* ---- Sending ---- */

static moor_status write_frame(line *to, mr_wire_frame *frame, const mr_parcel *parcel)
{
    uint64_t deadline = mr_clock_ms() + to->timeout_ms;
    frame->reply = parcel->reply;
    frame->files = mr_wire_files(parcel->fds, parcel->fd_count);
    frame->sum = mr_wire_sum(frame);
    for (size_t done = 0; done < sizeof *frame;) {
        ssize_t length = mr_wire_write(to->socket, (char *)frame + done, sizeof *frame - done,
                                       done == 0 ? parcel : NULL, flags_for(to));
        if (length < 0) {
            MR_TRY(recover(to, POLLOUT, deadline));
            continue;
        }
        done += (size_t)length;
        to->begun = true;
    }
    return MOOR_OK;
}

/* No lock is held while the socket is waited for, so the block may be freed between two frames. A
 * failure after the first goes to the receiver too, who would otherwise wait. */
static moor_status send_frames(mr_allocator *allocator, mr_wire_request *request, line *to)
{
    mr_wire_frame frame = {.secret = {request->ticket.secret[0], request->ticket.secret[1]}};
    for (uint64_t sent = 0; frame.last == 0;) {
        mr_parcel parcel = {0};
        moor_status status = mr_export_answer(allocator, request, !to->begun, &parcel);
        if (status != MOOR_OK && !to->begun) {
            mr_parcel_empty(&parcel);
            return status;
        }
        mr_parcel_conclude(&parcel, status);
        for (size_t i = 0; i < parcel.reply.count; i++)
            sent += parcel.reply.pages[i].size;
        frame.first = request->first;
        frame.last =
            status != MOOR_OK || parcel.reply.count == 0 || sent == parcel.reply.layout.span;
        request->first += parcel.reply.count;
        moor_status written = write_frame(to, &frame, &parcel);
        mr_parcel_empty(&parcel);
        MR_TRY(written);
        MR_TRY(status);
    }
    return MOOR_OK;
}

moor_status mr_post_send(mr_allocator *allocator, uintptr_t address, int socket,
                         unsigned timeout_ms)
{
    line to = {.socket = socket, .timeout_ms = timeout_ms};
    mr_wire_request request = {.head = MR_WIRE_HEAD, .most = MR_WIRE_PAGES};
    MR_TRY(open_line(&to));
    MR_TRY(mr_export_check(allocator, address));
    MR_TRY(mr_export_mark(allocator, address, &request.ticket));
    return send_frames(allocator, &request, &to);
}

/* ---- Receiving ---- */

typedef struct {
    mr_feed feed;
    line from;
    mr_wire_frame opening;
    mr_parcel held; /* the opening frame's, until its pages are asked for */
    uint32_t pages; /* in the frames so far */
    bool over;      /* the last frame has come, or the socket is out of step */
} socket_feed;

/* Reads no byte past the frame: that may be the caller's. */
static moor_status read_bytes(line *from, mr_wire_frame *frame, mr_parcel *parcel, unsigned *lost)
{
    uint64_t deadline = mr_clock_ms() + from->timeout_ms;
    for (size_t done = 0; done < sizeof *frame;) {
        ssize_t length = mr_wire_read(from->socket, (char *)frame + done, sizeof *frame - done,
                                      parcel, flags_for(from), lost);
        if (length < 0) {
            MR_TRY(recover(from, POLLIN, deadline));
            continue;
        }
        if (length == 0)
            return hung_up(from);
        if (!from->begun)
            deadline = mr_clock_ms() + from->timeout_ms;
        done += (size_t)length;
        from->begun = true;
        /* At once, since what is not ours may be too short ever to fill a frame. */
        if (done >= sizeof frame->reply.head)
            MR_TRY(mr_wire_check(frame->reply.head, "the message on the socket"));
        if (from->packets && (done != sizeof *frame || (*lost & MR_LOST_BYTES) != 0))
            return mr_wire_malformed();
    }
    return MOOR_OK;
}

static moor_status read_checked(socket_feed *own, mr_wire_frame *frame, mr_parcel *parcel)
{
    unsigned lost = 0;
    own->over = true;
    MR_TRY(read_bytes(&own->from, frame, parcel, &lost));
    if (frame->sum != mr_wire_sum(frame) || frame->first != own->pages ||
        memcmp(frame->secret, own->opening.secret, sizeof frame->secret) != 0)
        return mr_wire_malformed();
    own->over = frame->last != 0;
    own->pages += frame->reply.count;
    if (lost == MR_LOST_DESCRIPTORS)
        return mr_wire_no_descriptor();
    if (lost != 0 || frame->files != mr_wire_files(parcel->fds, parcel->fd_count))
        return mr_fail(MOOR_ERR_INVALID, "the descriptors are not those that the exporter sent");
    parcel->reply = frame->reply;
    moor_status status = mr_parcel_check(parcel);
    /* From the exporter that means asleep, but from here it would mean that nothing was read. */
    return status == MOOR_ERR_BUSY ? MOOR_ERR_UNKNOWN_POINTER : status;
}

static moor_status read_frame(socket_feed *own, mr_wire_frame *frame, mr_parcel *parcel)
{
    parcel->fd_count = 0;
    moor_status status = read_checked(own, frame, parcel);
    if (status != MOOR_OK)
        mr_parcel_empty(parcel);
    return status;
}

static moor_status next_pages(mr_feed *feed, size_t first, size_t wanted, mr_parcel *parcel)
{
    (void)wanted;
    socket_feed *own = MR_CONTAINER(feed, socket_feed, feed);
    mr_wire_frame frame;
    if (first != 0)
        return own->over ? mr_wire_malformed() : read_frame(own, &frame, parcel);
    *parcel = own->held;
    own->held.fd_count = 0;
    return MOOR_OK;
}

/* Leaves the socket at the next message, and the thread's error message as it is. */
static void skip_the_rest(socket_feed *own)
{
    char message[MR_MESSAGE_SIZE];
    mr_wire_frame frame;
    (void)snprintf(message, sizeof message, "%s", moor_error_message());
    mr_parcel_empty(&own->held);
    while (!own->over) {
        (void)read_frame(own, &frame, &own->held);
        mr_parcel_empty(&own->held);
    }
    mr_set_message("%s", message);
}

moor_status mr_post_receive(mr_imports *imports, int socket, mr_device *device, mr_imported *block)
{
    socket_feed own = {.from = {.socket = socket, .timeout_ms = imports->timeout_ms}};
    own.feed = (mr_feed){&own.held, own.opening.secret, next_pages, false};
    MR_TRY(open_line(&own.from));
    moor_status status = read_frame(&own, &own.opening, &own.held);
    if (status == MOOR_OK)
        status = mr_imports_add(imports, &own.feed, device, block);
    skip_the_rest(&own);
    return status;
}
