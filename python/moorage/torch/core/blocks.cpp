#include "blocks.h"

namespace moorage_torch
{

void Blocks::grow()
{
    std::vector<Block> former(2 * slots_.size());
    former.swap(slots_);
    bits_++;
    for (const Block &block : former) {
        if (block.address != nullptr)
            slots_[find(block.address)] = block;
    }
}

std::vector<Block> Blocks::list(int device)
{
    std::vector<Block> blocks;
    {
        std::lock_guard<SpinLock> hold(lock_);
        blocks.reserve(size_);
        for (const Block &block : slots_) {
            if (block.address != nullptr && block.device == device)
                blocks.push_back(block);
        }
    }
    std::sort(blocks.begin(), blocks.end(),
              [](const Block &a, const Block &b) { return a.address < b.address; });
    return blocks;
}

std::array<LiveCounts, CLASSES> Blocks::counts(int device)
{
    std::lock_guard<SpinLock> hold(lock_);
    return counts_[device];
}

void Blocks::reset_counts(int device, Reset what)
{
    std::lock_guard<SpinLock> hold(lock_);
    for (LiveCounts &counts : counts_[device]) {
        for (Count *count : {&counts.blocks, &counts.rounded, &counts.requested})
            reset(*count, what);
    }
}

} // namespace moorage_torch
