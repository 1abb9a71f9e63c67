#include "blocks.h"

#include <thread>

namespace moorage_torch
{
namespace
{

void relax()
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

} // namespace

// Each change of owner moves the counts to another core, which costs more than the section. So
// waiters stay away for longer and longer, and the owner gets several turns in a row.
void SpinLock::contend()
{
    constexpr unsigned FEWEST_PAUSES = 16;
    constexpr unsigned MOST_PAUSES = 512;
    for (unsigned pauses = FEWEST_PAUSES;; pauses = std::min(2 * pauses, MOST_PAUSES)) {
        for (unsigned i = 0; i < pauses; i++)
            relax();
        if (!held_.load(std::memory_order_relaxed) &&
            !held_.exchange(true, std::memory_order_acquire))
            return;
        if (pauses == MOST_PAUSES)
            std::this_thread::yield();
    }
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
