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

/* A run of `size` bytes, not 0, in every row of two arrays, such as one layer's keys in a paged
 * cache. `to` and `from` point to that of row 0, and the strides are the bytes from one row to the
 * next. */
typedef struct moor_plane {
    void *to;
    const void *from;
    size_t to_stride;
    size_t from_stride;
    size_t size;
} moor_plane;

/* Chooses rows of one side. */
typedef struct moor_index {
    size_t struct_size;
    size_t rows;       /* that each plane has on this side; under 2^31 */
    const void *items; /* signed integers in host or device memory. NULL: 0, 1, 2 and so on */
    size_t item_size;  /* 4 or 8 */
    size_t step;       /* the bytes from one item to the next. Default: item_size */
} moor_index;
#define MOOR_INDEX_INIT MOOR_STRUCT_INIT(moor_index)

/* For each i under `count`, and in every plane, queues a copy of row from[i] to row to[i]. As in a
 * batch, no pair may write what another reads or writes; a row may be copied to itself. All the
 * rows of a plane must lie within their block. `options` may be NULL.
 *
 * An index in host memory is read before the call returns. If it is out of range, the result is
 * MOOR_ERR_OUT_OF_RANGE and nothing is queued. Within one array, a row that is both read and
 * written gives MOOR_ERR_OVERLAP. An index in device memory is read in the stream's order.
 * A pair that is out of range there is skipped. Once that has happened, the context's next
 * moor_copy_blocks or moor_copy_blocks_check does nothing but return MOOR_ERR_OUT_OF_RANGE.
 *
 * The host waits for the stream to read a device's index only where the kernel cannot do the
 * copies. Under capture that is MOOR_ERR_BUSY, as is the kernel's first use on a device. */
MOOR_API moor_status moor_copy_blocks(moor_context *context, const moor_plane *planes,
                                      size_t plane_count, const moor_index *to,
                                      const moor_index *from, size_t count, moor_stream *stream,
                                      const moor_batch_options *options);

/* Says whether the copies that have run so far skipped a pair. It waits for none. */
MOOR_API moor_status moor_copy_blocks_check(moor_context *context);

#ifdef __cplusplus
}
#endif
#endif
