/* A context: the pools' commons, and what only the public calls need. */
#ifndef MR_CONTEXT_CONTEXT_H
#define MR_CONTEXT_CONTEXT_H

#include "base/kind.h"
#include "pin/holds.h"
#include "pool/heap.h"

struct moor_context {
    mr_commons commons;
    bool owns_backend;
    /* Guards the making of default pools, which are read without it. Outermost. */
    mr_mutex defaults_lock;
    moor_pool *defaults[MR_KINDS][MR_MAX_DEVICES + 1]; /* MOOR_NO_DEVICE first */
    /* Guards writing to the holds. Taken before the tracker's lock and the ledger's, and not held
     * while the host waits for a device. */
    mr_mutex holds_lock;
    mr_holds holds;
};

/* host.c */

/* Releases all holds, or those of one device, and adds their number to `count`. */
moor_status mr_context_release_holds(moor_context *context, const int *device, size_t *count);

/* The devices that its holds concern. */
uint64_t mr_context_held_devices(moor_context *context);

/* For closing, once the devices are quiet. Goes on past a failure. */
moor_status mr_context_abandon_holds(moor_context *context);

/* Of the holds for `device` on memory that the tracker does not count. */
size_t mr_context_held_bytes(moor_context *context, int device);

/* host_lookup.c. Leaves the message alone if there is no hold. */
moor_status mr_context_lookup_held(moor_context *context, uintptr_t address, size_t length,
                                   moor_info *info);

#endif
