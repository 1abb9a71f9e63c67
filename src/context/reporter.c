/* How a flight recording reaches `moorage run --report`, which names its socket in the environment.
 */
#include "context/context.h"

#include "record/flight.h"
#include "record/record.h"
#include "share/wire.h"

#include <unistd.h>

/* Read once, since the program may change its environment while another thread allocates. */
static uint64_t reporter[2];

static void find_reporter(void)
{
    const char *text = secure_getenv("MOORAGE_REPORT_TO");
    char *rest;
    if (text == NULL)
        return;
    reporter[0] = strtoull(text, &rest, 16);
    reporter[1] = strtoull(rest + (*rest == ':'), NULL, 16);
}

static bool deliver(int fd)
{
    struct sockaddr_un address;
    socklen_t length = mr_wire_address(reporter, &address);
    int socket = mr_wire_socket();
    if (socket < 0)
        return false;
    bool sent = connect(socket, (struct sockaddr *)&address, length) == 0 &&
                mr_wire_same_user(socket) &&
                mr_wire_write(socket, "", 1, &(mr_parcel){.fd_count = fd >= 0, .fds = {fd}},
                              MSG_DONTWAIT) == 1;
    (void)close(socket);
    return sent;
}

void mr_context_join_reporter(moor_context *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, find_reporter);
    if (reporter[0] == 0)
        return;
    context->allocator.in_flight_as = mr_flight_join(deliver);
    (void)__atomic_or_fetch(&mr_recorders, MR_RECORDER_FLIGHT, __ATOMIC_RELEASE);
}
