#include "share/fetch.h"

#include "base/lock.h"
#include "base/status.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* Within this file, MOOR_ERR_BUSY means that it is worth asking again, unless the exporter says it.
 */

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

static moor_status check_reply(const mr_wire_request *request, mr_parcel *parcel, bool whole)
{
    MR_TRY(mr_wire_check(parcel->reply.head, "the exporter's reply"));
    if (!whole || parcel->reply.count > request->most)
        return mr_wire_malformed();
    return mr_parcel_check(parcel);
}

static moor_status converse(int socket, mr_wire_request *request, uint64_t deadline,
                            mr_parcel *parcel)
{
    unsigned lost = 0;
    MR_TRY(dial(socket, &request->ticket));
    if (send(socket, request, sizeof *request, MSG_NOSIGNAL) < 0 ||
        !mr_wire_await(socket, POLLIN, deadline))
        return MOOR_ERR_BUSY;
    *parcel = (mr_parcel){0};
    ssize_t length =
        mr_wire_read(socket, &parcel->reply, sizeof parcel->reply, parcel, MSG_DONTWAIT, &lost);
    /* The broker hangs up once it has closed its own copy of the lock. Before that, an unimport
     * would not give the block back. */
    if (parcel->reply.locked != 0)
        (void)mr_wire_await(socket, POLLIN, deadline);
    bool cut = (lost & MR_LOST_DESCRIPTORS) != 0;
    if (length > 0 && !cut)
        return check_reply(request, parcel, length == sizeof parcel->reply && lost == 0);
    if (cut && request->most <= 1)
        return mr_wire_no_descriptor();
    /* A broker also hangs up when the kernel lets it send no more descriptors. */
    request->most = (request->most + 1) / 2;
    return MOOR_ERR_BUSY;
}

/* Gets a well-formed reply of MOOR_OK. May lower the request's `most`, when descriptors are scarce.
 */
static moor_status fetch(mr_wire_request *request, unsigned timeout_ms, mr_parcel *parcel)
{
    uint64_t deadline = mr_clock_ms() + timeout_ms;
    *parcel = (mr_parcel){0};
    do {
        int socket = mr_wire_socket();
        if (socket < 0)
            return mr_wire_failure("a Unix socket");
        moor_status status = converse(socket, request, deadline, parcel);
        (void)close(socket);
        if (status != MOOR_OK)
            mr_parcel_empty(parcel);
        if (status != MOOR_ERR_BUSY || parcel->reply.status == MOOR_ERR_BUSY)
            return status;
        (void)poll(NULL, 0, 1);
    } while (mr_clock_ms() < deadline);
    return mr_fail(MOOR_ERR_BUSY,
                   "exporting process %u did not answer in %u ms; it is stopped, or has no file "
                   "descriptor left",
                   request->ticket.process, timeout_ms);
}

typedef struct {
    mr_feed feed;
    mr_wire_request request;
    unsigned timeout_ms; /* for each question */
    uint32_t most;       /* pages for which there are descriptors */
} broker_feed;

static moor_status ask_for_pages(mr_feed *feed, size_t first, size_t wanted, mr_parcel *parcel)
{
    broker_feed *broker = MR_CONTAINER(feed, broker_feed, feed);
    broker->request.first = (uint32_t)first;
    uint32_t asked = broker->request.most = (uint32_t)mr_min(wanted, broker->most);
    MR_TRY(fetch(&broker->request, broker->timeout_ms, parcel));
    if (broker->request.most < asked)
        broker->most = broker->request.most;
    return MOOR_OK;
}

moor_status mr_fetch_block(mr_imports *imports, const moor_ticket *ticket, mr_device *device,
                           mr_imported *block)
{
    broker_feed broker = {
        .request.head = MR_WIRE_HEAD, .timeout_ms = imports->timeout_ms, .most = MR_WIRE_PAGES};
    const mr_ticket *fields = &broker.request.ticket;
    mr_parcel description;
    memcpy(&broker.request.ticket, ticket, sizeof *ticket);
    MR_TRY(mr_wire_check(fields->head, "the ticket"));
    /* Even for a block that is known here, since it may have been freed. */
    MR_TRY(fetch(&broker.request, broker.timeout_ms, &description));
    broker.feed = (mr_feed){&description, fields->secret, ask_for_pages, true};
    moor_status status = mr_imports_add(imports, &broker.feed, device, block);
    mr_parcel_empty(&description);
    return status;
}
