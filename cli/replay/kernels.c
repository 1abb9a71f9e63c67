#include "replay/kernels.h"

#include "base/status.h"

#include <moorage/stream.h>

typedef struct device_stream {
    int device;
    void *native;
} device_stream;

static bool is_sentinel(const moor_stream *stream)
{
    return stream == MOOR_STREAM_IDLE || stream == MOOR_STREAM_UNKNOWN;
}

/* A block that is ready for any stream is written on the legacy one. */
static device_stream stream_of(const replay_handles *handles, const replay_block *block,
                               uint16_t stream)
{
    const moor_stream *own = handles->streams[stream];
    if (own == NULL || is_sentinel(own))
        return (device_stream){handles->place_devices[block->allocation->place], MR_NATIVE_LEGACY};
    return (device_stream){handles->stream_devices[stream], moor_stream_native(own)};
}

static device_stream allocation_stream_of(const replay_handles *handles, const replay_block *block)
{
    return stream_of(handles, block, block->allocation->stream);
}

static size_t touched(const replay_block *block)
{
    return block->tag != 0 ? block->allocation->size : 0;
}

moor_status replay_queue_write(mr_sim *sim, const replay_handles *handles,
                               const replay_block *block)
{
    device_stream writer = allocation_stream_of(handles, block);
    return mr_sim_write(sim, writer.device, writer.native, (uintptr_t)block->pointer,
                        touched(block), block->tag);
}

/* An application that reads on another stream orders that after its write itself. A trace does not
 * say whether a peer could reach the block, so on another device nothing is read. */
static moor_status queue_check(mr_sim *sim, device_stream writer, device_stream reader,
                               const replay_block *block)
{
    if (reader.device != writer.device || reader.native != writer.native)
        MR_TRY(mr_sim_wait(sim, reader.device, reader.native, writer.device, writer.native));
    if (reader.device != writer.device)
        return MOOR_OK;
    return mr_sim_check(sim, reader.device, reader.native, (uintptr_t)block->pointer,
                        touched(block), block->tag);
}

moor_status replay_queue_use(mr_sim *sim, const replay_handles *handles, replay_block *block,
                             uint16_t stream)
{
    if (is_sentinel(handles->streams[stream]))
        return MOOR_OK;
    block->shared = true;
    return queue_check(sim, allocation_stream_of(handles, block), stream_of(handles, block, stream),
                       block);
}

moor_status replay_queue_last(mr_sim *sim, const replay_handles *handles, const replay_block *block,
                              uint16_t stream)
{
    const moor_stream *given = handles->streams[stream];
    device_stream writer = allocation_stream_of(handles, block);
    MR_TRY(queue_check(sim, writer, is_sentinel(given) ? writer : stream_of(handles, block, stream),
                       block));
    if (given != MOOR_STREAM_IDLE)
        return MOOR_OK;
    /* The application vouched that the work had finished, so it must have waited for it. */
    return block->shared ? mr_sim_sync_all(sim) : mr_sim_sync(sim, writer.device, writer.native);
}
