/* Streams and graph capture. The rules at the top of moorage.h apply. */
#ifndef MOORAGE_STREAM_H
#define MOORAGE_STREAM_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Wraps a native stream of `device`: the fast path. You promise to detach it before destroying it.
 * Each call asks the driver whether it is capturing, and treats a capture that was not announced as
 * one on a raw handle. Attaching a stream again gives the same object, counted.
 * The legacy and per-thread default streams have their own constants and are refused. */
MOOR_API moor_status moor_stream_attach(moor_context *context, int device, void *native,
                                        moor_stream **stream);

/* Makes a non-blocking native stream and attaches it. The last detach destroys it. */
MOOR_API moor_status moor_stream_create(moor_context *context, int device, moor_stream **stream);

/* Undoes one attach or create. Queued work may still be running and blocks may still be live.
 * Work queued after the last detach is another stream's, even if the handle is attached again: if
 * it uses those blocks, declare that with moor_use. Returns MOOR_ERR_BUSY during a capture. */
MOOR_API moor_status moor_stream_detach(moor_stream *stream);

/* Waits for the work queued so far on an attached stream. MOOR_ERR_BUSY during its capture. */
MOOR_API moor_status moor_stream_sync(moor_stream *stream);

/* The same, but MOOR_ERR_BUSY if that work is still unfinished after `timeout_ms`. */
MOOR_API moor_status moor_stream_sync_within(moor_stream *stream, unsigned timeout_ms);

/* The native handle of an attached stream. */
MOOR_API void *moor_stream_native(const moor_stream *stream);

/* Stands for a native handle about which you promise nothing, in any call that takes a stream
 * beside a pool or a block. It must belong to that memory's device. Each call asks the driver about
 * it, and each free records an event; the handle is never used outside such a call. What is
 * allocated under capture stays the graph's until the driver has destroyed the graph and every
 * executable made from it. */
MOOR_API moor_stream *moor_stream_raw(void *native);

/* Makes later work on `stream` come after that queued so far on `leader`. Both are of `device`. If
 * `stream` is MOOR_STREAM_IDLE the host waits, so all streams come after. MOOR_STREAM_UNKNOWN is
 * refused. Returns MOOR_ERR_BUSY where it would touch a capture. */
MOOR_API moor_status moor_stream_follow(moor_context *context, int device, moor_stream *stream,
                                        moor_stream *leader);

/* Makes a private pool: memory for graphs, drawn from `parent` and counted in its limit. Its pages
 * are lent to nobody until its count, which starts at 1, falls to 0. Nor do they move, except
 * within a tagged pool that was made after moor_set_captures_announced, until the first capture.
 * Graphs that share one must be replayed one at a time. You may also allocate from it directly;
 * such a block may be scratch memory of its graphs, so order its use against their replays. */
MOOR_API moor_status moor_private_pool_create(moor_pool *parent, moor_pool **pool);
MOOR_API moor_status moor_private_pool_retain(moor_pool *pool);

/* Call when a graph will be launched no more; launches already queued may still be running. Blocks
 * still live stay valid, and may from then on be reported as the parent's. The last release is like
 * a free of its memory with MOOR_STREAM_UNKNOWN. */
MOOR_API moor_status moor_private_pool_release(moor_pool *pool);

/* A nonzero `announced` promises that every capture in the process is announced to this context, by
 * the calls below. Attached streams then skip their question to the driver. And on a device that
 * has been given no raw handle, an event over the whole device, which would ruin any other capture,
 * takes the place of the wait that moor_free describes. */
MOOR_API moor_status moor_set_captures_announced(moor_context *context, int announced);

/* The same promise for one attached stream, by a library that shares the process with others. It
 * saves only that stream's question, and ends with its last detach. */
MOOR_API moor_status moor_stream_set_captures_announced(moor_stream *stream, int announced);

/* Announces a capture. Call it before the driver's begin, for each attached stream that will take
 * part. Until moor_capture_end, allocations on this stream from the private pool's parent come
 * from the private pool, and other pools refuse them. An older block freed on this stream stays
 * with the private pool too, since the graph may use it. If another thread's call is waiting for
 * the whole device, this waits until that is over. */
MOOR_API moor_status moor_capture_begin(moor_stream *stream, moor_pool *private_pool);

/* Call after the driver's end, whether or not the capture succeeded. */
MOOR_API moor_status moor_capture_end(moor_stream *stream);

/* Announces a capture that any of the device's streams may join, for a caller who cannot name them.
 * It routes nothing: allocate the graph's memory from a private pool yourself, and keep older
 * blocks for as long as the graph uses them. Until the end, the attached and default streams get no
 * events or waits, so memory that they free meanwhile serves no other stream. Calls are counted. */
MOOR_API moor_status moor_device_capture_begin(moor_context *context, int device);
MOOR_API moor_status moor_device_capture_end(moor_context *context, int device);

#ifdef __cplusplus
}
#endif
#endif
