#include "share/broker.h"

#include "base/status.h"
#include "base/threads.h"
#include "share/export.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    BELL,
    LISTENER,
    FIRST_CLIENT
};

/* How long a client may stay silent. An importer that is dropped connects again. */
#define TIMEOUT_MS 5000

/* The next three need the lock. */

static bool watch(mr_broker *broker, int fd)
{
    if (fd < 0)
        return false;
    broker->deadlines[broker->count] = mr_clock_ms() + TIMEOUT_MS;
    broker->watched[broker->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    return true;
}

static void close_all(mr_broker *broker)
{
    while (broker->count != 0)
        (void)close(broker->watched[--broker->count].fd);
}

static moor_status open_descriptors(mr_broker *broker)
{
    struct sockaddr_un address;
    socklen_t length = mr_wire_address(broker->name, &address);
    if (!watch(broker, eventfd(0, EFD_CLOEXEC)))
        return mr_wire_failure("eventfd");
    if (!watch(broker, mr_wire_socket()) ||
        bind(broker->watched[LISTENER].fd, (struct sockaddr *)&address, length) != 0 ||
        listen(broker->watched[LISTENER].fd, SOMAXCONN) != 0)
        return mr_wire_failure("a listening Unix socket");
    return MOOR_OK;
}

static void dismiss(mr_broker *broker, size_t client)
{
    mr_mutex_lock(&broker->lock);
    (void)close(broker->watched[client].fd);
    broker->count--;
    for (size_t i = client; i < broker->count; i++) {
        broker->watched[i] = broker->watched[i + 1];
        broker->deadlines[i] = broker->deadlines[i + 1];
    }
    mr_mutex_unlock(&broker->lock);
}

/* Returns false if it has no room for the client, who goes on waiting. */
static bool admit(mr_broker *broker)
{
    if (broker->count == MR_COUNT(broker->watched))
        dismiss(broker, FIRST_CLIENT);
    mr_mutex_lock(&broker->lock);
    int fd = accept4(broker->watched[LISTENER].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool accepted = watch(broker, fd);
    mr_mutex_unlock(&broker->lock);
    if (accepted && !mr_wire_same_user(fd))
        dismiss(broker, broker->count - 1);
    return accepted;
}

static moor_status consider(mr_broker *broker, const mr_wire_request *request, ssize_t length,
                            mr_parcel *parcel)
{
    MR_TRY(mr_wire_check(request->head, "the request"));
    if (length != sizeof *request)
        return mr_fail(MOOR_ERR_INVALID, "the request has %zd bytes, not %zu", length,
                       sizeof *request);
    return mr_export_answer(broker->allocator, request, request->most == 0, parcel);
}

/* Descriptors that a client sends find no room here, so the kernel closes them. */
static void answer(mr_broker *broker, int fd)
{
    mr_wire_request request = {0};
    mr_parcel parcel = {0};
    ssize_t length = recv(fd, &request, sizeof request, MSG_TRUNC);
    if (length <= 0)
        return;
    mr_parcel_conclude(&parcel, consider(broker, &request, length, &parcel));
    (void)mr_parcel_send(fd, &parcel);
    mr_parcel_empty(&parcel);
}

static void attend(mr_broker *broker)
{
    uint64_t now = mr_clock_ms();
    for (size_t i = broker->count; i-- > FIRST_CLIENT;) {
        if (broker->watched[i].revents != 0)
            answer(broker, broker->watched[i].fd);
        if (broker->watched[i].revents != 0 || broker->deadlines[i] <= now)
            dismiss(broker, i);
    }
}

static void *serve(void *argument)
{
    mr_broker *broker = argument;
    for (;;) {
        int ready = mr_wire_poll(broker->watched, broker->count,
                                 broker->count > FIRST_CLIENT ? TIMEOUT_MS / 4 : -1);
        if (ready > 0 && broker->watched[BELL].revents != 0)
            return NULL;
        if (ready >= 0)
            attend(broker);
        if (ready >= 0 && (broker->watched[LISTENER].revents == 0 || admit(broker)))
            continue;
        /* The process is short of descriptors or memory, and asking again at once would spin. */
        struct pollfd bell = broker->watched[BELL];
        if (poll(&bell, 1, 10) > 0)
            return NULL;
    }
}

static void shut(mr_broker *broker)
{
    mr_mutex_lock(&broker->lock);
    close_all(broker);
    mr_mutex_unlock(&broker->lock);
    broker->allocator = NULL;
}

static moor_status start(mr_broker *broker, mr_allocator *allocator)
{
    MR_TRY(mr_wire_random(broker->name));
    mr_mutex_lock(&broker->lock);
    moor_status status = open_descriptors(broker);
    mr_mutex_unlock(&broker->lock);
    broker->allocator = allocator;
    if (status == MOOR_OK && !mr_thread_start(&broker->thread, serve, broker))
        status = mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no thread can be started to serve importers");
    if (status != MOOR_OK)
        shut(broker);
    return status;
}

moor_status mr_broker_start(mr_broker *broker, mr_allocator *allocator)
{
    mr_mutex_lock(&broker->start_lock);
    moor_status status = broker->allocator != NULL ? MOOR_OK : start(broker, allocator);
    mr_mutex_unlock(&broker->start_lock);
    return status;
}

void mr_broker_stop(mr_broker *broker)
{
    if (broker->allocator == NULL)
        return;
    (void)eventfd_write(broker->watched[BELL].fd, 1);
    (void)pthread_join(broker->thread, NULL);
    shut(broker);
}

void mr_broker_before_fork(mr_broker *broker)
{
    mr_mutex_lock(&broker->lock);
}

void mr_broker_after_fork(mr_broker *broker, bool in_child)
{
    if (in_child)
        close_all(broker);
    mr_mutex_unlock(&broker->lock);
}
