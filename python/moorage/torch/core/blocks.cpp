#include "blocks.h"

#include <thread>

namespace moorage_torch
{

void SpinLock::contend()
{
    constexpr unsigned SPINS = 200;
    do {
        for (unsigned tries = 0; held_.load(std::memory_order_relaxed); tries++) {
            if (tries > SPINS)
                std::this_thread::yield();
        }
    } while (held_.exchange(true, std::memory_order_acquire));
}

void Blocks::grow()
{
    constexpr size_t SPARSE_UP_TO = size_t{1} << 16;
    std::vector<Block> former(2 * slots_.size());
    former.swap(slots_);
    shift_--;
    mask_ = slots_.size() - 1;
    // A collision costs a mispredicted branch, so the table is sparser while that is cheap.
    room_ = slots_.size() / (slots_.size() <= SPARSE_UP_TO ? 8 : 4);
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

Tally Blocks::tally(int device)
{
    std::lock_guard<SpinLock> hold(lock_);
    return tallies_[device];
}

void Blocks::reset_counts(int device, Reset what)
{
    std::lock_guard<SpinLock> hold(lock_);
    tallies_[device].reset(what);
}

} // namespace moorage_torch
