/* The blocks that a context has imported, each a counted view and a foreign range. */
#ifndef MR_SHARE_IMPORTS_H
#define MR_SHARE_IMPORTS_H

#include "share/view.h"

typedef struct mr_imports {
    mr_commons *commons;
    unsigned patience_ms; /* with an exporter */
    /* Guards the list and its counts. Taken before the tracker's lock, and never held across a
     * driver call or a question to an exporter. */
    mr_mutex lock;
    struct mr_import *list;
} mr_imports;

void mr_imports_init(mr_imports *imports, mr_commons *commons);

typedef struct mr_imported {
    void *pointer;
    size_t size;
} mr_imported;

/* Takes no page from the feed if the block is imported already. */
moor_status mr_imports_add(mr_imports *imports, mr_feed *feed, mr_device *device,
                           mr_imported *block);

/* `registered`: the caller holds some of the block, so its last use must stay. */
moor_status mr_imports_remove(mr_imports *imports, uintptr_t address, bool registered);

/* Whether `address` is in an imported block. */
bool mr_imports_hold(mr_imports *imports, uintptr_t address);

/* Undoes all of one device's, or with NULL everybody's, once no work uses them. One with a pool
 * inside stays in the tracker. Adds their number to `count`. Goes on past a failure. */
moor_status mr_imports_clear(mr_imports *imports, const int *device, size_t *count);

#endif
