#include "replay/kernels.h"

#include "base/status.h"

#include <moorage/stream.h>

typedef struct lane {
    int device;
    void *native;
} lane;

static bool is_stand_in(const moor_stream *stream)
{
    return stream == MOOR_STREAM_IDLE || stream == MOOR_STREAM_UNKNOWN;
}

/* A block that is ready for any stream is written on the legacy one. */
static lane lane_of(const replay_layout *layout, const replay_block *block, uint16_t stream)
{
    const moor_stream *own = layout->streams[stream];
    if (own == NULL || is_stand_in(own))
        return (lane){layout->place_devices[block->allocation->place], MR_NATIVE_LEGACY};
    return (lane){layout->stream_devices[stream], moor_stream_native(own)};
}

static lane home_of(const replay_layout *layout, const replay_block *block)
{
    return lane_of(layout, block, block->allocation->stream);
}

moor_status replay_queue_write(mr_sim *sim, const replay_layout *layout, const replay_block *block)
{
    lane home = home_of(layout, block);
    return mr_sim_write(sim, home.device, home.native, (uintptr_t)block->pointer,
                        block->allocation->size, block->tag);
}

/* An application that reads on another stream orders that after its write itself. A trace does not
 * say whether a peer could reach the block, so on another device nothing is read. */
static moor_status queue_check(mr_sim *sim, lane home, lane reader, const replay_block *block)
{
    if (reader.device != home.device || reader.native != home.native)
        MR_TRY(mr_sim_wait(sim, reader.device, reader.native, home.device, home.native));
    if (reader.device != home.device)
        return MOOR_OK;
    return mr_sim_check(sim, reader.device, reader.native, (uintptr_t)block->pointer,
                        block->allocation->size, block->tag);
}

moor_status replay_queue_use(mr_sim *sim, const replay_layout *layout, replay_block *block,
                             uint16_t stream)
{
    if (is_stand_in(layout->streams[stream]))
        return MOOR_OK;
    block->shared = true;
    return queue_check(sim, home_of(layout, block), lane_of(layout, block, stream), block);
}

moor_status replay_queue_last(mr_sim *sim, const replay_layout *layout, const replay_block *block,
                              uint16_t stream)
{
    const moor_stream *given = layout->streams[stream];
    lane home = home_of(layout, block);
    MR_TRY(
        queue_check(sim, home, is_stand_in(given) ? home : lane_of(layout, block, stream), block));
    if (given != MOOR_STREAM_IDLE)
        return MOOR_OK;
    /* The application vouched that the work had finished, so it must have waited for it. */
    return block->shared ? mr_sim_sync_all(sim) : mr_sim_sync(sim, home.device, home.native);
}
