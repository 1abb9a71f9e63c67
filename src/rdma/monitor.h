/* Learns from userfaultfd that host memory was unmapped, moved or discarded. The process has one,
 * since the kernel lets only one watch a mapping.
 *
 * The kernel holds the thread that unmaps until its event is read. That thread may have any lock,
 * malloc's or a NIC's, so the monitor's own takes none and allocates nothing: it only writes
 * events into a ring, which each NIC reads when it next needs to. */
#ifndef MR_RDMA_MONITOR_H
#define MR_RDMA_MONITOR_H

#include <moorage/moorage.h>

#include <stdbool.h>

/* UFFD_USER_MODE_ONLY, which needs no privilege, and which older headers lack. */
#define MR_USER_MODE_ONLY 1

/* Starts it for the first user. Sets `events_seen` to the number of events so far. */
moor_status mr_monitor_join(uint64_t *events_seen);
void mr_monitor_leave(void);

/* Around fork. A child must not keep the descriptor: the parent's threads would wait for ever for
 * events that nobody reads once the parent has closed its own. */
void mr_monitor_before_fork(void);
void mr_monitor_after_fork(bool in_child);

/* The rest is for those who have joined. */

/* False unless the range is private anonymous memory: a file's pages can go with no event. */
bool mr_monitor_watch(uintptr_t start, uintptr_t end);

/* Whether every change that any thread can have seen is among the first `events_seen` events. Makes
 * one system call: addresses can be mapped anew before the event of their unmapping is even queued.
 */
bool mr_monitor_quiet(uint64_t events_seen);

/* Waits a little for all such changes to be in the ring, and returns whether they are. */
bool mr_monitor_settle(void);

/* Steps `events_seen` past one event and gives its range, which is everything if some were lost. */
bool mr_monitor_next(uint64_t *events_seen, uintptr_t *start, uintptr_t *end);

#endif
