/* The thread that answers importers, on a socket of its own. All zero is one that has not started.
 */
#ifndef MR_SHARE_BROKER_H
#define MR_SHARE_BROKER_H

#include "heap/allocator.h"

#include <poll.h>
#include <pthread.h>

/* A further client pushes out the one that has been silent longest. */
#define MR_BROKER_CLIENTS 16

typedef struct mr_broker {
    /* Guards starting. Taken before the next. */
    mr_mutex start_lock;
    mr_allocator *allocator; /* NULL until it runs */
    pthread_t thread;
    uint64_t name[2];

    /* Held from the opening or closing of a descriptor until it is noted here, and across a fork,
     * so that a child can close exactly these. Nothing under it blocks or allocates. */
    mr_mutex lock;
    size_t count;
    struct pollfd watched[2 + MR_BROKER_CLIENTS]; /* a bell, the listener, and clients by age */
    uint64_t deadlines[2 + MR_BROKER_CLIENTS];
} mr_broker;

/* May be repeated. Afterwards `name` can be read. */
moor_status mr_broker_start(mr_broker *broker, mr_allocator *allocator);

/* For good. */
void mr_broker_stop(mr_broker *broker);

/* Around a fork. In the child, the second closes the descriptors. */
void mr_broker_before_fork(mr_broker *broker);
void mr_broker_after_fork(mr_broker *broker, bool in_child);

#endif
