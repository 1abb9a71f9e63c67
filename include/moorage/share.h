/* Device memory for another process of the same user on this machine. The rules at the top of
 * moorage.h apply. */
#ifndef MOORAGE_SHARE_H
#define MOORAGE_SHARE_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Plain bytes, to be sent by any means. Whoever has them, and is the same user, can import. */
typedef struct moor_ticket {
    unsigned char bytes[96];
} moor_ticket;

/* A ticket for the whole block that holds `pointer`, good until that is freed; each export of a
 * block gives the same. It must be device memory from the backend itself, and awake. The first
 * export starts a thread that answers importers over a Unix socket. An importer can reach all of
 * each page, segment or fixed pool that the block touches, so its neighbours too.
 *
 * Nothing orders the work of the two processes. An importer's must come after what was queued on
 * the block's stream, also before the block was allocated. Keep the block until every importer has
 * called moor_unimport. Once freed, it is reused only after this process's work has finished. */
MOOR_API moor_status moor_export(moor_context *context, const void *pointer, moor_ticket *ticket);

/* Maps the block for `device`, and tracks it as a foreign range. `size` may be NULL. Importing one
 * ticket again for that device gives the same address, counted. Only a paged pool's block can be
 * imported by the process that exported it.
 *
 * Returns MOOR_ERR_UNKNOWN_POINTER if the block is freed or the exporter is gone, and MOOR_ERR_BUSY
 * if the exporter is silent for 30 seconds. */
MOOR_API moor_status moor_import(moor_context *context, const moor_ticket *ticket, int device,
                                 void **pointer, size_t *size);

/* Undoes one import, given its pointer; NULL succeeds. Waits for the devices first, so it must not
 * be called during a capture. moor_close and moor_device_reset undo imports too. */
MOOR_API moor_status moor_unimport(moor_context *context, void *pointer);

#ifdef __cplusplus
}
#endif
#endif
