// PyTorch's live blocks. A free is given a bare pointer, and this has the rest.
#ifndef MOORAGE_TORCH_CORE_BLOCKS_H
#define MOORAGE_TORCH_CORE_BLOCKS_H

#include "tally.h"

#include <moorage/moorage.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace moorage_torch
{

struct Pool;

struct Block {
    void *address;
    moor_stream *stream;
    Pool *pool; // NULL for the device's own
    size_t requested : 48;
    size_t device : 12;
    size_t borrowed : 1; // its stream is not PyTorch's, and may be gone by the free
    size_t noted : 1;    // there is more about it in the history, or among the foreign uses
    size_t in_ram : 1;   // it has asked for that
    size_t shared : 1;   // another stream has used it; kept only on a device that offloads
};

// For sections of some nanoseconds, where a mutex would double the cost.
class SpinLock
{
  public:
    void lock()
    {
        if (held_.exchange(true, std::memory_order_acquire))
            contend();
    }

    void unlock()
    {
        held_.store(false, std::memory_order_release);
    }

  private:
    void contend();

    std::atomic<bool> held_{false};
};

// An open-addressed table, and the counts that change with it.
class Blocks
{
  public:
    explicit Blocks(size_t devices) : slots_(mask_ + 1), tallies_(devices)
    {
    }

    [[gnu::always_inline]] void add(Block block)
    {
        std::lock_guard<SpinLock> hold(lock_);
        if (size_ == room_)
            grow();
        slots_[find(block.address)] = block;
        size_++;
        tallies_[block.device].add(block.requested);
    }

    // A block whose address is NULL means that there is none.
    [[gnu::always_inline]] Block remove(const void *address)
    {
        std::lock_guard<SpinLock> hold(lock_);
        size_t slot = find(address);
        Block block = slots_[slot];
        if (block.address != nullptr) {
            vacate(slot);
            size_--;
            tallies_[block.device].remove(block.requested);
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

    void share(const void *address)
    {
        std::lock_guard<SpinLock> hold(lock_);
        Block &block = slots_[find(address)];
        block.shared = block.address != nullptr;
    }

    size_t allocated(int device)
    {
        std::lock_guard<SpinLock> hold(lock_);
        return tallies_[device].allocated();
    }

    // By address.
    std::vector<Block> list(int device);
    Tally tally(int device);
    void reset_counts(int device, Reset what);

  private:
    size_t home(const void *address) const
    {
        return reinterpret_cast<uintptr_t>(address) * 0x9e3779b97f4a7c15U >> shift_;
    }

    size_t after(size_t slot) const
    {
        return (slot + 1) & mask_;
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
        for (size_t slot = after(hole); slots_[slot].address != nullptr; slot = after(slot)) {
            if (((slot - home(slots_[slot].address)) & mask_) >= ((slot - hole) & mask_)) {
                slots_[hole] = slots_[slot];
                hole = slot;
            }
        }
        slots_[hole].address = nullptr;
    }

    void grow();

    SpinLock lock_; // guards the rest; innermost
    unsigned shift_ = 64 - 10;
    size_t mask_ = (1 << 10) - 1;
    size_t size_ = 0;
    size_t room_ = 0;
    std::vector<Block> slots_;
    std::vector<Tally> tallies_;
};

} // namespace moorage_torch

#endif
