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

/* A ticket for the whole block that holds `pointer`, good until that is freed. The context's first
 * export starts a thread that hands out the pages' descriptors over a Unix socket. An importer can
 * reach all of each page or segment that the block touches, so its neighbours too. Keep the block
 * until the importers have finished with it: their work is not waited for. */
MOOR_API moor_status moor_export(moor_context *context, const void *pointer, moor_ticket *ticket);

/* Maps the block for `device`, and tracks it as a foreign range. The exporter must still be
 * running. `size` may be NULL. Importing one ticket again may give the same address, counted. */
MOOR_API moor_status moor_import(moor_context *context, const moor_ticket *ticket, int device,
                                 void **pointer, size_t *size);

/* Undoes one import, given its pointer. Waits for the device first. */
MOOR_API moor_status moor_unimport(moor_context *context, void *pointer);

#ifdef __cplusplus
}
#endif
#endif
