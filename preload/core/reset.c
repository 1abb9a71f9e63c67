#include "preload/core/reset.h"

#include "preload/core/handles.h"
#include "preload/core/zeros.h"

#include <moorage/tracker.h>

typedef struct sweep {
    const pre_device *device;
    pre_service spared;
    bool others; /* there is memory that the preload did not make */
} sweep;

static int end_block(void *user, const moor_info *info)
{
    sweep *state = user;
    pre_block block;
    if (info->device != state->device->index)
        return 0;
    if (pre_block_find((uintptr_t)info->base, &block) != PRE_OURS)
        state->others = true;
    else if (block.service == PRE_IMPORT)
        while (pre_import_close(block.base)) {
        }
    else if (block.service != state->spared)
        (void)pre_block_free(&block, MOOR_STREAM_IDLE);
    return 0;
}

bool pre_reset_blocks(pre_device *device, pre_service spared)
{
    sweep state = {.device = device, .spared = spared};
    pre_zeros_close(device);
    (void)moor_walk(pre_context, end_block, &state);
    return state.others;
}
