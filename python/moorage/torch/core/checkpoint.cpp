// Replaying a graph allocates nothing. So before torch.compile records a further one in the same
// pool, it puts back the blocks that were live after the one just replayed was recorded.
#include "heap.h"

namespace moorage_torch
{
namespace
{

// `blocks` is sorted by address.
bool has(const std::vector<Block> &blocks, const Block &block)
{
    auto found =
        std::lower_bound(blocks.begin(), blocks.end(), block,
                         [](const Block &a, const Block &b) { return a.address < b.address; });
    return found != blocks.end() && found->address == block.address &&
           found->requested == block.requested && found->stream == block.stream;
}

} // namespace

Checkpoint Heap::checkpoint(int device, PoolId id)
{
    PoolHold pool = pools(device).get(id);
    Checkpoint saved{id, {}};
    for (const Block &block : blocks_.list(device)) {
        if (block.pool == pool.get())
            saved.blocks.push_back(block);
    }
    return saved;
}

std::vector<Block> Heap::restore(int device, const Checkpoint &saved)
{
    std::vector<Block> former = checkpoint(device, saved.pool).blocks;
    for (const Block &block : former) {
        if (!has(saved.blocks, block))
            free(block.address);
    }
    for (const Block &block : saved.blocks) {
        if (!has(former, block))
            revive(block, pools(device).get(saved.pool));
    }
    return former;
}

} // namespace moorage_torch
