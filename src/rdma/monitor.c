#include "rdma/monitor.h"

#include "base/lock.h"
#include "base/status.h"
#include "base/threads.h"
#include "pin/caller.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RING 1024
#define SETTLE_MS 20

/* Watching part of a mapping cuts it, and a process may have only so many. */
#define WATCH_UNIT (2 * MR_MIB)

static struct {
    mr_mutex lock; /* guards starting and stopping; innermost, and held across a fork */
    size_t users;
    pthread_t thread;
    int events;
    int stop;
    /* Written by the thread alone. */
    bool reading; /* an event may have been read, and not be in the ring yet */
    uint64_t count;
    struct {
        uintptr_t start;
        uintptr_t end;
    } ring[RING];
} monitor;

static void note(uintptr_t start, uintptr_t end)
{
    MR_STORE(monitor.ring[monitor.count % RING].start, start);
    MR_STORE(monitor.ring[monitor.count % RING].end, end);
    MR_STORE(monitor.count, monitor.count + 1);
}

static void read_event(void)
{
    struct uffd_msg message;
    __atomic_store_n(&monitor.reading, true, __ATOMIC_SEQ_CST);
    if (read(monitor.events, &message, sizeof message) == sizeof message) {
        if (message.event == UFFD_EVENT_REMAP)
            note(message.arg.remap.from, message.arg.remap.from + message.arg.remap.len);
        else
            note(message.arg.remove.start, message.arg.remove.end);
    }
    MR_STORE(monitor.reading, false);
}

static void *listen_for_events(void *unused)
{
    struct pollfd waits[] = {{monitor.events, POLLIN, 0}, {monitor.stop, POLLIN, 0}};
    while (waits[1].revents == 0) {
        if (poll(waits, MR_COUNT(waits), -1) > 0 && waits[0].revents != 0)
            read_event();
    }
    /* Here, since a thread's exit discards its stack, which may lie in a watched mapping. */
    (void)close(monitor.events);
    return unused;
}

static moor_status open_events(void)
{
    /* No page is ever protected; that mode is merely the one in which no fault comes here. */
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | MR_USER_MODE_ONLY);
    if (fd < 0 && errno == EINVAL)
        fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0) {
        monitor.events = fd;
        return MOOR_OK;
    }
    int code = errno;
    if (fd >= 0)
        (void)close(fd);
    return mr_fail(MOOR_ERR_UNSUPPORTED,
                   "MOOR_NIC_WATCH_FOREIGN needs userfaultfd with write protection, which failed "
                   "with errno %d; use MOOR_NIC_KEEP_FOREIGN and moor_rdma_invalidate",
                   code);
}

static moor_status start_thread(void)
{
    MR_TRY(open_events());
    monitor.stop = eventfd(0, EFD_CLOEXEC);
    if (monitor.stop >= 0 && mr_thread_start(&monitor.thread, listen_for_events, NULL))
        return MOOR_OK;
    if (monitor.stop >= 0)
        (void)close(monitor.stop);
    (void)close(monitor.events);
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "the thread that watches memory cannot be started");
}

moor_status mr_monitor_join(uint64_t *events_seen)
{
    mr_mutex_lock(&monitor.lock);
    moor_status status = monitor.users == 0 ? start_thread() : MOOR_OK;
    monitor.users += status == MOOR_OK;
    *events_seen = MR_LOAD(monitor.count);
    mr_mutex_unlock(&monitor.lock);
    return status;
}

void mr_monitor_leave(void)
{
    mr_mutex_lock(&monitor.lock);
    if (--monitor.users == 0) {
        (void)eventfd_write(monitor.stop, 1);
        (void)pthread_join(monitor.thread, NULL);
        (void)close(monitor.stop);
    }
    mr_mutex_unlock(&monitor.lock);
}

void mr_monitor_before_fork(void)
{
    mr_mutex_lock(&monitor.lock);
}

void mr_monitor_after_fork(bool in_child)
{
    if (in_child && monitor.users != 0) {
        (void)close(monitor.events);
        (void)close(monitor.stop);
        monitor.users = 0;
        monitor.reading = false;
    }
    mr_mutex_unlock(&monitor.lock);
}

static bool watch_pages(uintptr_t start, uintptr_t end)
{
    struct uffdio_register range = {.range = {start, end - start}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(monitor.events, UFFDIO_REGISTER, &range) == 0;
}

bool mr_monitor_watch(uintptr_t start, uintptr_t end)
{
    uintptr_t from;
    uintptr_t to;
    return mr_private_memory_around(start, end, &from, &to) &&
           watch_pages(mr_max(from, mr_align_down(start, WATCH_UNIT)),
                       mr_min(to, mr_align_up(end, WATCH_UNIT)));
}

/* From before a mapping changes until its event has been read, the kernel answers EAGAIN to this
 * request, without looking at its range. An empty one is otherwise invalid. */
static bool settled(void)
{
    struct uffdio_writeprotect nothing = {0};
    return ioctl(monitor.events, UFFDIO_WRITEPROTECT, &nothing) != 0 && errno != EAGAIN &&
           !__atomic_load_n(&monitor.reading, __ATOMIC_SEQ_CST);
}

bool mr_monitor_quiet(uint64_t events_seen)
{
    return settled() && MR_LOAD(monitor.count) == events_seen;
}

bool mr_monitor_settle(void)
{
    uint64_t deadline = mr_clock_ms() + SETTLE_MS;
    for (unsigned tries = 0; !settled(); mr_backoff(&tries)) {
        if (mr_clock_ms() > deadline)
            return false;
    }
    return true;
}

bool mr_monitor_next(uint64_t *events_seen, uintptr_t *start, uintptr_t *end)
{
    if (MR_LOAD(monitor.count) == *events_seen)
        return false;
    *start = MR_LOAD(monitor.ring[*events_seen % RING].start);
    *end = MR_LOAD(monitor.ring[*events_seen % RING].end);
    uint64_t count = MR_LOAD(monitor.count);
    if (count - *events_seen < RING) {
        ++*events_seen;
        return true;
    }
    *start = 0;
    *end = UINTPTR_MAX;
    *events_seen = count;
    return true;
}
