/* IPC handles that hold a ticket of Moorage's. A driver's own would stand for a whole segment, and
 * there is none for mapped pages. */
#ifndef PRELOAD_CORE_HANDLES_H
#define PRELOAD_CORE_HANDLES_H

#include "preload/core/blocks.h"

#define PRE_PROCESS_BITS 27

/* A driver refuses these bytes as a handle of its own. */
typedef struct pre_handle {
    uint64_t mark : 16;
    uint64_t process : PRE_PROCESS_BITS;
    uint64_t rounding : 21;   /* what Moorage's block has beyond the program's, less than a page */
    unsigned char ticket[56]; /* the rest of a ticket is zero */
} pre_handle;

/* Writes a pre_handle for the block to `out`, and says whether it could. */
bool pre_handle_make(const pre_block *block, void *out);

/* One of the driver's may begin with the mark too. Its import is then MOOR_ERR_INVALID. */
bool pre_handle_marked(const pre_handle *given);
bool pre_handle_from_here(const pre_handle *given);

/* Opens it on the device in `block`, and sets the base there. */
moor_status pre_import_open(const pre_handle *given, pre_block *block);

/* Undoes one opening of an imported block, and says whether it could. */
bool pre_import_close(uintptr_t base);

#endif
