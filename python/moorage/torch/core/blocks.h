// PyTorch's live blocks. A free is given a bare pointer, and this has the rest.
#ifndef MOORAGE_TORCH_CORE_BLOCKS_H
#define MOORAGE_TORCH_CORE_BLOCKS_H

#include "counts.h"

#include <moorage/moorage.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace moorage_torch
{

struct Pool;

struct Block {
    void *address;
    moor_stream *stream;
    Pool *pool; // NULL for the device's own
    size_t requested : 48;
    size_t device : 8;
    size_t borrowed : 1; // its stream is not PyTorch's, and may be gone by the free
    size_t noted : 1;    // there is more about it in the history, or among the foreign uses
};

// For sections of some nanoseconds, where a mutex would double the cost.
class SpinLock
{
  public:
    void lock()
    {
        while (held_.exchange(true, std::memory_order_acquire)) {
            for (unsigned tries = 0; held_.load(std::memory_order_relaxed); tries++) {
                if (tries > SPINS)
                    std::this_thread::yield();
            }
        }
    }

    void unlock()
    {
        held_.store(false, std::memory_order_release);
    }

  private:
    static constexpr unsigned SPINS = 200;
    std::atomic<bool> held_{false};
};

// An open-addressed table, and the counts that change with it.
class Blocks
{
  public:
    explicit Blocks(size_t devices) : slots_(size_t{1} << bits_), counts_(devices)
    {
    }

    void add(const Block &block)
    {
        std::lock_guard<SpinLock> hold(lock_);
        if (4 * size_ >= slots_.size())
            grow();
        slots_[find(block.address)] = block;
        size_++;
        count(block, [](Count &each, size_t amount) { each.add(amount); });
    }

    // A block whose address is NULL means that there is none.
    Block remove(const void *address)
    {
        std::lock_guard<SpinLock> hold(lock_);
        size_t slot = find(address);
        Block block = slots_[slot];
        if (block.address != nullptr) {
            vacate(slot);
            size_--;
            count(block, [](Count &each, size_t amount) { each.remove(amount); });
        }
        return block;
    }

    Block get(const void *address)
    {
        std::lock_guard<SpinLock> hold(lock_);
        return slots_[find(address)];
    }

    void note(const void *address)
    {
        std::lock_guard<SpinLock> hold(lock_);
        Block &block = slots_[find(address)];
        block.noted = block.address != nullptr;
    }

    // By address.
    std::vector<Block> list(int device);
    std::array<LiveCounts, CLASSES> counts(int device);
    void reset_counts(int device, Reset what);

  private:
    size_t home(const void *address) const
    {
        return reinterpret_cast<uintptr_t>(address) * 0x9e3779b97f4a7c15U >> (64 - bits_);
    }

    size_t after(size_t slot) const
    {
        return (slot + 1) & (slots_.size() - 1);
    }

    // The address's slot, or the empty one that it would take.
    size_t find(const void *address) const
    {
        size_t slot = home(address);
        while (slots_[slot].address != nullptr && slots_[slot].address != address)
            slot = after(slot);
        return slot;
    }

    // Moves up each later entry that a search would otherwise no longer reach.
    void vacate(size_t hole)
    {
        size_t mask = slots_.size() - 1;
        for (size_t slot = after(hole); slots_[slot].address != nullptr; slot = after(slot)) {
            if (((slot - home(slots_[slot].address)) & mask) >= ((slot - hole) & mask)) {
                slots_[hole] = slots_[slot];
                hole = slot;
            }
        }
        slots_[hole] = Block{};
    }

    template <class Change>
    void count(const Block &block, Change change)
    {
        size_t size = rounded(block.requested);
        auto apply = [&](LiveCounts &counts) {
            change(counts.blocks, 1);
            change(counts.rounded, size);
            change(counts.requested, block.requested);
        };
        apply(counts_[block.device][ALL]);
        apply(counts_[block.device][SMALL + (size > LARGEST_SMALL)]);
    }

    void grow();

    SpinLock lock_; // guards the rest; innermost
    unsigned bits_ = 10;
    size_t size_ = 0;
    std::vector<Block> slots_;
    std::vector<std::array<LiveCounts, CLASSES>> counts_;
};

} // namespace moorage_torch

#endif
