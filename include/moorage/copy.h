/* Copies and fills between any pointers. The rules at the top of moorage.h apply.
 *
 * What a pointer is comes from the tracker, else from the driver. Bytes that pass the end of their
 * block or tracked range are refused with MOOR_ERR_OUT_OF_RANGE, a source that overlaps its
 * destination with MOOR_ERR_OVERLAP, and a read-only destination with MOOR_ERR_INVALID. Memory that
 * is asleep gives MOOR_ERR_BUSY, and a sparse buffer's uncommitted part MOOR_ERR_UNKNOWN_POINTER. A
 * size of 0 succeeds. Memory must stay registered until the copies on it have finished. Except in a
 * batch, pinned memory may be named by a device's address for it. Managed memory counts as device
 * memory that a stream of any device may copy.
 *
 * A stream is an attached one, or else a constant or raw handle on the device of the destination,
 * or failing that of the source; in a batch, the first transfer with device memory decides. Only a
 * copy between devices may be on another device's stream. Work on a stream declares that use of the
 * pools' blocks, as moor_use does. MOOR_STREAM_IDLE and MOOR_STREAM_UNKNOWN are no streams to queue
 * on. Under graph capture, what the host itself would have to do returns MOOR_ERR_BUSY. */
#ifndef MOORAGE_COPY_H
#define MOORAGE_COPY_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These come after the work queued on the default stream, and wait until they have finished. */
MOOR_API moor_status moor_copy(moor_context *context, void *to, const void *from, size_t size);
MOOR_API moor_status moor_fill(moor_context *context, void *to, int byte, size_t size);

/* These are queued on `stream`. Pageable memory is read or written before the call returns, and so
 * is host memory when no device memory takes part; for that the host may wait for the stream. */
MOOR_API moor_status moor_copy_async(moor_context *context, void *to, const void *from, size_t size,
                                     moor_stream *stream);
MOOR_API moor_status moor_fill_async(moor_context *context, void *to, int byte, size_t size,
                                     moor_stream *stream);

typedef struct moor_transfer {
    void *to;
    const void *from;
    size_t size;
} moor_transfer;

typedef enum moor_batch_method {
    MOOR_BATCH_DEFAULT = 0, /* whichever is faster for each transfer */
    MOOR_BATCH_KERNEL = 1,  /* the kernel wherever it can reach both sides */
    MOOR_BATCH_DRIVER = 2,  /* the driver's own copies */
    MOOR_BATCH_FORCE_32_BITS = 0x7fffffff
} moor_batch_method;

typedef struct moor_batch_options {
    size_t struct_size;
    moor_batch_method method;
    uint32_t width; /* most thread blocks of the kernel. Default: enough to fill the link */
} moor_batch_options;
#define MOOR_BATCH_OPTIONS_INIT MOOR_STRUCT_INIT(moor_batch_options)

/* Queues many copies, of any size, alignment and direction, in no order among themselves: none may
 * write what another reads or writes. The list is read before the call returns. `options` may be
 * NULL. If a transfer is refused, the message names it, and others may have been queued.
 *
 * A device's first use of the kernel loads it, for which the driver may wait for the device. An
 * empty batch on an attached stream does just that. With hundreds of batches unfinished, the host
 * may wait for one. Under capture the driver does all copies. If it cannot compile the kernel,
 * MOOR_BATCH_KERNEL returns MOOR_ERR_UNSUPPORTED. */
MOOR_API moor_status moor_copy_batch(moor_context *context, const moor_transfer *transfers,
                                     size_t count, moor_stream *stream,
                                     const moor_batch_options *options);

#ifdef __cplusplus
}
#endif
#endif
