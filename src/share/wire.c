#include "share/wire.h"

#include "base/lock.h"
#include "base/status.h"
#include "track/import_lock.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* SCM_PIDFD, which older C libraries lack. */
#define PROCESS_DESCRIPTOR 4

/* A caller's socket may be set to add credentials, a security label and a process's descriptor. */
#define ROOM_FOR_OPTIONS 1024

/* These last about as long as the driver takes over a page, on either side. */
#define SPINS 300

/* Beside a busy thread, a yield loses a whole time slice, whereas a sleeper is woken at once. So
 * after such a yield, nobody spins for this long. */
#define NO_SPINS_MS 1000

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(MR_WIRE_FILES * sizeof(int)) + ROOM_FOR_OPTIONS];
} control_room;

void mr_parcel_empty(mr_parcel *parcel)
{
    while (parcel->fd_count != 0)
        (void)close(parcel->fds[--parcel->fd_count]);
}

void mr_parcel_conclude(mr_parcel *parcel, moor_status status)
{
    parcel->reply.head = MR_WIRE_HEAD;
    parcel->reply.status = status;
    if (status != MOOR_OK)
        (void)snprintf(parcel->reply.message, sizeof parcel->reply.message, "%s",
                       moor_error_message());
}

ssize_t mr_wire_write(int socket, const void *bytes, size_t size, const mr_parcel *parcel,
                      int flags)
{
    control_room control = {0};
    size_t length = parcel != NULL ? parcel->fd_count * sizeof(int) : 0;
    struct iovec body = {(void *)bytes, size};
    struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};
    if (length != 0) {
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(length);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        rights->cmsg_len = CMSG_LEN(length);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), parcel->fds, length);
    }
    return sendmsg(socket, &packet, flags | MSG_NOSIGNAL);
}

bool mr_parcel_send(int socket, const mr_parcel *parcel)
{
    return mr_wire_write(socket, &parcel->reply, sizeof parcel->reply, parcel, MSG_DONTWAIT) >= 0;
}

static void take_descriptors(const struct cmsghdr *item, mr_parcel *parcel, unsigned *lost)
{
    bool sent = item->cmsg_type == SCM_RIGHTS;
    if (item->cmsg_level != SOL_SOCKET || (!sent && item->cmsg_type != PROCESS_DESCRIPTOR))
        return;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= item->cmsg_len; at += sizeof(int)) {
        int fd;
        memcpy(&fd, CMSG_DATA(item) + at, sizeof fd);
        if (sent && parcel->fd_count < MR_WIRE_FILES) {
            parcel->fds[parcel->fd_count++] = fd;
        } else if (fd >= 0) {
            (void)close(fd);
            *lost |= sent ? MR_LOST_SURPLUS : 0;
        }
    }
}

ssize_t mr_wire_read(int socket, void *bytes, size_t size, mr_parcel *parcel, int flags,
                     unsigned *lost)
{
    control_room control;
    struct iovec body = {bytes, size};
    struct msghdr packet = {.msg_iov = &body,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    mr_import_lock_expect();
    ssize_t length = recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC);
    if (length < 0)
        return length;
    for (struct cmsghdr *item = CMSG_FIRSTHDR(&packet); item != NULL;
         item = CMSG_NXTHDR(&packet, item))
        take_descriptors(item, parcel, lost);
    *lost |= ((packet.msg_flags & MSG_TRUNC) != 0 ? MR_LOST_BYTES : 0) |
             ((packet.msg_flags & MSG_CTRUNC) != 0 ? MR_LOST_DESCRIPTORS : 0);
    return length;
}

int mr_wire_poll(struct pollfd *watched, size_t count, int timeout_ms)
{
    static uint64_t spin_from;
    uint64_t now = mr_clock_ms();
    for (int tries = 0; tries < SPINS && now >= MR_LOAD(spin_from); tries++) {
        int ready = poll(watched, count, 0);
        if (ready != 0)
            return ready;
        uint64_t before = now;
        (void)sched_yield();
        if ((now = mr_clock_ms()) > before + 1)
            MR_STORE(spin_from, now + NO_SPINS_MS);
    }
    return poll(watched, count, timeout_ms);
}

bool mr_wire_await(int socket, short events, uint64_t deadline)
{
    struct pollfd watched = {.fd = socket, .events = events};
    for (uint64_t now; (now = mr_clock_ms()) < deadline;) {
        if (mr_wire_poll(&watched, 1, (int)(deadline - now)) > 0)
            return true;
    }
    return false;
}

/* FNV-1a, in which a change of any one byte changes the result. */
#define EMPTY_SUM 0xcbf29ce484222325U

static uint64_t add_to_sum(uint64_t sum, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
    return sum;
}

uint64_t mr_wire_sum(const mr_wire_frame *frame)
{
    return add_to_sum(EMPTY_SUM, frame, offsetof(mr_wire_frame, sum));
}

uint64_t mr_wire_files(const int *fds, size_t count)
{
    uint64_t sum = EMPTY_SUM;
    for (size_t i = 0; i < count; i++) {
        struct stat file = {0};
        (void)fstat(fds[i], &file);
        sum = add_to_sum(sum, &file.st_dev, sizeof file.st_dev);
        sum = add_to_sum(sum, &file.st_ino, sizeof file.st_ino);
    }
    return sum;
}

moor_status mr_wire_malformed(void)
{
    return mr_fail(MOOR_ERR_INVALID, "the exporter's message is malformed");
}

moor_status mr_wire_no_descriptor(void)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no file descriptor is left; raise ulimit -n");
}

moor_status mr_parcel_check(mr_parcel *parcel)
{
    mr_wire_reply *reply = &parcel->reply;
    if (reply->count > MR_WIRE_PAGES || reply->locked > 1 ||
        reply->count + reply->locked != parcel->fd_count || reply->status > MOOR_ERR_FORKED)
        return mr_wire_malformed();
    reply->message[sizeof reply->message - 1] = '\0';
    reply->layout.backend[sizeof reply->layout.backend - 1] = '\0';
    if (reply->status != MOOR_OK)
        return mr_fail((moor_status)reply->status, "the exporter says: %s", reply->message);
    return MOOR_OK;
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
