#include "share/fetch.h"

#include "base/lock.h"
#include "base/status.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

moor_status mr_fetch_malformed(const mr_ticket *ticket)
{
    return mr_fail(MOOR_ERR_INVALID, "the reply of exporting process %u is malformed",
                   ticket->process);
}

/* Within this file, MOOR_ERR_BUSY means that it is worth asking again. */

static moor_status dial(int socket, const mr_ticket *ticket)
{
    struct sockaddr_un address;
    socklen_t length = mr_wire_address(ticket->broker, &address);
    if (connect(socket, (struct sockaddr *)&address, length) != 0) {
        if (errno == EAGAIN || errno == EINTR)
            return MOOR_ERR_BUSY;
        if (errno != ECONNREFUSED)
            return mr_wire_failure("connect");
        return mr_fail(MOOR_ERR_UNKNOWN_POINTER,
                       "exporting process %u is gone, has closed its context, or is in another "
                       "network namespace",
                       ticket->process);
    }
    /* Before the secret is sent: anybody can take the name of a broker that has gone. */
    if (!mr_wire_same_user(socket))
        return mr_fail(MOOR_ERR_INVALID, "the ticket's socket belongs to another user");
    return MOOR_OK;
}

static bool await_reply(int socket, uint64_t deadline)
{
    struct pollfd reply = {.fd = socket, .events = POLLIN};
    for (uint64_t now; (now = mr_clock_ms()) < deadline;) {
        if (poll(&reply, 1, (int)(deadline - now)) > 0)
            return true;
    }
    return false;
}

static moor_status check_reply(const mr_wire_request *request, mr_parcel *parcel, ssize_t length)
{
    mr_wire_reply *reply = &parcel->reply;
    MR_TRY(mr_wire_check(reply->head, "the exporter's reply"));
    if (length != sizeof *reply || reply->count != parcel->fd_count ||
        reply->count > request->most || reply->status > MOOR_ERR_FORKED)
        return mr_fetch_malformed(&request->ticket);
    reply->message[sizeof reply->message - 1] = '\0';
    reply->layout.backend[sizeof reply->layout.backend - 1] = '\0';
    if (reply->status != MOOR_OK)
        return mr_fail((moor_status)reply->status, "exporting process %u says: %s",
                       request->ticket.process, reply->message);
    return MOOR_OK;
}

static moor_status converse(int socket, mr_wire_request *request, uint64_t deadline,
                            mr_parcel *parcel)
{
    bool cut = false;
    MR_TRY(dial(socket, &request->ticket));
    if (send(socket, request, sizeof *request, MSG_NOSIGNAL) < 0 || !await_reply(socket, deadline))
        return MOOR_ERR_BUSY;
    ssize_t length = mr_parcel_receive(socket, parcel, &cut);
    if (length > 0 && !cut)
        return check_reply(request, parcel, length);
    if (cut && request->most <= 1)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no file descriptor is left; raise ulimit -n");
    /* A broker also hangs up when the kernel lets it send no more descriptors. */
    request->most = (request->most + 1) / 2;
    return MOOR_ERR_BUSY;
}

moor_status mr_fetch(mr_wire_request *request, unsigned patience_ms, mr_parcel *parcel)
{
    uint64_t deadline = mr_clock_ms() + patience_ms;
    parcel->fd_count = 0;
    do {
        int socket = mr_wire_socket();
        if (socket < 0)
            return mr_wire_failure("a Unix socket");
        moor_status status = converse(socket, request, deadline, parcel);
        (void)close(socket);
        if (status != MOOR_OK)
            mr_parcel_empty(parcel);
        if (status != MOOR_ERR_BUSY)
            return status;
        (void)poll(NULL, 0, 1);
    } while (mr_clock_ms() < deadline);
    return mr_fail(MOOR_ERR_BUSY,
                   "exporting process %u did not answer in %u ms; it is stopped, or has no file "
                   "descriptor left",
                   request->ticket.process, patience_ms);
}
