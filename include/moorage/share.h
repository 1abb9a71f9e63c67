/* Memory for another process of the same user on this machine. The rules at the top of moorage.h
 * apply.
 *
 * A block with MOOR_TRAIT_EXPORT can be exported while it is awake: the backend's own device
 * memory, and host memory from a pool with MOOR_POOL_SHAREABLE. An importer can reach all of each
 * page, segment or fixed pool that the block touches: its neighbours, and what earlier blocks left
 * there. MOOR_ALLOC_OWN_PAGES prevents that.
 *
 * Nothing orders the work of the two processes. An importer's must come after what was queued on
 * the block's stream, also before the block was allocated. A block may be freed while it is
 * imported. It is then pending: its contents stay, and it is reused only after this process's work
 * has finished and every importer has called moor_unimport, closed its context or died. */
#ifndef MOORAGE_SHARE_H
#define MOORAGE_SHARE_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Over a socket of yours ----
 * It is a connected Unix socket of type SOCK_STREAM or SOCK_SEQPACKET, whose other end is the same
 * user's. Nobody else may use that direction of it during the call; between calls it can carry your
 * own messages. Its flags and options stay as they are, and no SIGPIPE is raised.
 *
 * For the first byte, a call waits as the socket does. MOOR_ERR_BUSY means that nothing has passed:
 * the socket does not block, its timeout ran out or a signal came. After the first byte, the call
 * waits for the other side, and gives up if that is silent for 30 seconds. That, or a closed
 * socket, is MOOR_ERR_DISCONNECTED. */

/* Sends the whole block that holds `pointer`. It awaits no answer, and starts no thread. The
 * message counts as an import until it is read, or the receiving socket is closed. */
MOOR_API moor_status moor_export_to(moor_context *context, const void *pointer, int socket);

/* Receives one block, and is otherwise like moor_import. Bytes or descriptors that are not what was
 * sent give MOOR_ERR_INVALID; close the socket then. Any other block that cannot be mapped is read
 * to its end and dropped. */
MOOR_API moor_status moor_import_from(moor_context *context, int socket, int device, void **pointer,
                                      size_t *size);

/* ---- By ticket ---- */

/* Plain bytes, to be sent by any means. Whoever has them, and is the same user, can import. */
typedef struct moor_ticket {
    unsigned char bytes[96];
} moor_ticket;

/* A ticket for the whole block that holds `pointer`, good until that is freed; each export of a
 * block gives the same. The first starts a thread that answers importers over a Unix socket. */
MOOR_API moor_status moor_export(moor_context *context, const void *pointer, moor_ticket *ticket);

/* Maps the block for `device`, and tracks it as a foreign range. `size` may be NULL. Importing one
 * block again for that device gives the same address, counted. Of device memory, only a paged
 * pool's block can be imported by the process that exported it.
 *
 * Pinned memory is pinned here too, for `device`. With MOOR_NO_DEVICE it is MOOR_HOST, and like
 * that can be pinned with moor_host_register.
 *
 * moor_grant and moor_revoke (pool.h) take an imported block as they do a pool's. A grant lasts
 * until the last moor_unimport.
 *
 * Returns MOOR_ERR_UNKNOWN_POINTER if the block is freed or the exporter is gone, and MOOR_ERR_BUSY
 * if the block is asleep or the exporter is silent for 30 seconds. */
MOOR_API moor_status moor_import(moor_context *context, const moor_ticket *ticket, int device,
                                 void **pointer, size_t *size);

/* Undoes one import, given its pointer, after waiting for the devices; NULL succeeds. The last
 * returns MOOR_ERR_BUSY while a pool, a registered range or a lease (rdma.h) lies inside the block.
 * moor_close and moor_device_reset undo imports too.
 *
 * During an announced capture it succeeds without waiting. The block is then no longer tracked, and
 * the graph must not use it, but it stays mapped and imported until the call that ends the
 * capture, which then waits. */
MOOR_API moor_status moor_unimport(moor_context *context, void *pointer);

/* ---- For a transport of your own ---- */

/* A dma-buf of the host pages around `length` bytes of device memory, in one block, tracked range
 * or fixed pool. The bytes begin at `offset` in it. Close `fd` yourself, before the memory is
 * freed. Like a pointer, it does not keep a freed block from being reused. The block cannot
 * sleep from then on. MOOR_ERR_UNSUPPORTED without MOOR_TRAIT_DMABUF.
 */
MOOR_API moor_status moor_export_dmabuf(moor_context *context, const void *pointer, size_t length,
                                        int *fd, uint64_t *offset);

#ifdef __cplusplus
}
#endif
#endif
