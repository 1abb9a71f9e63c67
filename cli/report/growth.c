/* The first quarter is left out, since every program grows while it starts. */
#include "report/growth.h"

#include "base/bytes.h"
#include "base/util.h"

#define LEAST_POINTS 40

/* A program frees its leak too as it ends, so what follows this moment does not count. */
static uint32_t last_moment(const history *past)
{
    if (past->failure_count != 0)
        return past->keys[HISTORY_LAST_FAILURE].moment;
    return past->block_count != 0 ? past->blocks[past->block_count - 1].birth : 0;
}

static bool lows_rise(history *past, uint32_t end, uint64_t least)
{
    uint64_t lows[4] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    size_t count = end / past->stride;
    for (size_t i = 0; i < count; i++) {
        uint64_t *low = &lows[i * 4 / count];
        *low = mr_min(*low, past->points[i].high - past->points[i].spread);
    }
    if (count < LEAST_POINTS || lows[2] - mr_min(lows[2], lows[1]) < least ||
        lows[3] - mr_min(lows[3], lows[2]) < least)
        return false;
    (void)snprintf(
        past->growth, sizeof past->growth,
        "Its low point rose from %s in the second quarter of the trace to %s in the last.",
        MR_BYTES(lows[1]), MR_BYTES(lows[3]));
    return true;
}

/* A slow leak hardly shows in the last events of a long run, but its older blocks are kept. */
static bool old_blocks_stay(history *past, uint32_t end, uint64_t least)
{
    uint64_t bytes[4] = {0};
    for (size_t i = 0; i < past->block_count; i++) {
        if (history_is_live(&past->blocks[i], end))
            bytes[past->source->blocks[i].quarter] += past->blocks[i].size;
    }
    if (bytes[1] < least || bytes[2] < least)
        return false;
    (void)snprintf(past->growth, sizeof past->growth,
                   "%s from the second quarter of the run and %s from the third stay live.",
                   MR_BYTES(bytes[1]), MR_BYTES(bytes[2]));
    return true;
}

void growth_find(history *past)
{
    uint32_t end = last_moment(past);
    uint64_t least = past->keys[HISTORY_PEAK].high / 50 + 1;
    if (!lows_rise(past, end, least) && !old_blocks_stay(past, end, least))
        return;
    for (size_t i = 0; i < past->block_count; i++) {
        history_block *block = &past->blocks[i];
        block->piles_up = history_is_live(block, end) &&
                          (block->birth > end / 4 || past->source->blocks[i].quarter != 0);
    }
}
