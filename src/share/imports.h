/* The blocks that a context has imported, each a counted view and a foreign range. */
#ifndef MR_SHARE_IMPORTS_H
#define MR_SHARE_IMPORTS_H

#include "share/view.h"

typedef struct mr_imports {
    mr_allocator *allocator;
    unsigned timeout_ms; /* with an exporter */
    /* Guards the maps, the list and the counts. Taken before the tracker's lock, and never held
     * across a driver call or a question to an exporter. */
    mr_mutex lock;
    mr_range_map by_address;
    mr_range_map by_secret;
    struct mr_import *retired; /* unimported during a capture, and still mapped */
    mr_mirrors mirrors;
} mr_imports;

void mr_imports_init(mr_imports *imports, mr_allocator *allocator);
/* After mr_imports_clear. */
void mr_imports_destroy(mr_imports *imports);

typedef struct mr_imported {
    void *pointer;
    size_t size;
} mr_imported;

/* Takes no page from the feed if the block is imported already. */
moor_status mr_imports_add(mr_imports *imports, mr_feed *feed, mr_device *device,
                           mr_imported *block);

/* `registered`: the caller holds some of the block, so its last use must stay. During a capture the
 * unmapping is left to a later call. */
moor_status mr_imports_remove(mr_imports *imports, uintptr_t address, bool registered);

/* Does that unmapping, if there is any, after a wait for the devices. During a capture it succeeds
 * and does nothing. No lock may be held. */
moor_status mr_imports_settle(mr_imports *imports);

/* Grants or revokes the import that holds `address`. */
moor_status mr_imports_change_access(mr_imports *imports, uintptr_t address, uint64_t devices,
                                     bool allow);

/* Whether `address` is in an imported block. */
bool mr_imports_contain(mr_imports *imports, uintptr_t address);

/* Undoes all of one device's, or with NULL everybody's, once no work uses them. One with a pool
 * inside stays in the tracker. Adds their number to `count`. Goes on past a failure. */
moor_status mr_imports_clear(mr_imports *imports, const int *device, size_t *count);

#endif
