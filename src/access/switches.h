/* Peer access to plain allocations. A driver has one switch for each pair of devices, for the whole
 * process, so the heaps and imports that need one are counted across contexts. */
#ifndef MR_ACCESS_SWITCHES_H
#define MR_ACCESS_SWITCHES_H

#include "heap/allocator.h"

/* One user of the switches that open the memory of `owner`. */
typedef struct mr_switch_user {
    mr_allocator *allocator;
    int owner;
    uint64_t *enabled; /* a bit for each device whose switch it needs */
} mr_switch_user;

/* All or nothing. */
moor_status mr_switches_change(mr_switch_user user, uint64_t devices, bool on);

/* Drops the user's share in the switches, and leaves them as they are. */
void mr_switches_forget(mr_switch_user user);

/* In a child of fork, which has none of the parent's switches. */
void mr_switches_reset_in_child(void);

#endif
