#include "share/wire.h"

#include "base/status.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(MR_WIRE_PAGES * sizeof(int))];
} control_room;

void mr_parcel_empty(mr_parcel *parcel)
{
    while (parcel->fd_count != 0)
        (void)close(parcel->fds[--parcel->fd_count]);
}

bool mr_parcel_send(int socket, const mr_parcel *parcel)
{
    control_room control = {0};
    size_t bytes = parcel->fd_count * sizeof(int);
    struct iovec body = {(void *)&parcel->reply, sizeof parcel->reply};
    struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};
    if (bytes != 0) {
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(bytes);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        rights->cmsg_len = CMSG_LEN(bytes);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), parcel->fds, bytes);
    }
    return sendmsg(socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t mr_parcel_receive(int socket, mr_parcel *parcel, bool *cut)
{
    control_room control;
    struct iovec body = {&parcel->reply, sizeof parcel->reply};
    /* Room for no more descriptors than the parcel holds: the kernel closes any further. */
    struct msghdr packet = {.msg_iov = &body,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof parcel->fds)};
    *parcel = (mr_parcel){0};
    ssize_t length = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = length >= 0 ? CMSG_FIRSTHDR(&packet) : NULL;
    if (rights != NULL && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        parcel->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(parcel->fds, CMSG_DATA(rights), parcel->fd_count * sizeof(int));
    }
    *cut = (packet.msg_flags & MSG_CTRUNC) != 0;
    return length;
}

moor_status mr_wire_check(mr_wire_head head, const char *what)
{
    if (head.magic != MR_WIRE_MAGIC)
        return mr_fail(MOOR_ERR_INVALID, "%s was not made by Moorage", what);
    if (head.version != MR_WIRE_VERSION)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "%s has version %u, not %d; use one release of Moorage on both sides", what,
                       head.version, MR_WIRE_VERSION);
    return MOOR_OK;
}

moor_status mr_wire_random(uint64_t words[2])
{
    for (;;) {
        ssize_t got = getrandom(words, 2 * sizeof *words, 0);
        if (got < 0 && errno != EINTR)
            return mr_wire_failure("getrandom");
        if (got == 2 * sizeof *words && words[0] != 0 && words[1] != 0)
            return MOOR_OK;
    }
}

int mr_wire_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

socklen_t mr_wire_address(const uint64_t broker[2], struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "moorage-%016" PRIx64 "%016" PRIx64, broker[0], broker[1]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool mr_wire_same_user(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

moor_status mr_wire_failure(const char *call)
{
    char text[64];
    int error = errno;
    bool exhausted = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
    return mr_fail(exhausted ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_UNSUPPORTED,
                   "sharing needs %s, which failed: %s (errno %d)", call,
                   strerror_r(error, text, sizeof text), error);
}
