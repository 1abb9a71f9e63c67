// PyTorch's live blocks. A free is given a bare pointer, and this has the rest.
#ifndef MOORAGE_TORCH_CORE_BLOCKS_H
#define MOORAGE_TORCH_CORE_BLOCKS_H

#include "tally.h"

#include <moorage/moorage.h>

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>
#include <unordered_map>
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

// An open-addressed table of some of one device's blocks, and the counts that change with it.
class alignas(128) Shard
{
  public:
    SpinLock lock; // guards the rest; only under its device's lock is a second one taken
    Tally tally;

    // Its amount must fit the tally.
    [[gnu::always_inline]] void add(const Block &block, const Amount &amount)
    {
        if (size_ == room_)
            grow();
        slots_[find(block.address)] = block;
        size_++;
        tally.add(amount);
    }

    // The address is NULL if there is no such block.
    [[gnu::always_inline]] Block &at(const void *address)
    {
        return slots_[find(address)];
    }

    [[gnu::always_inline]] void remove(Block &block)
    {
        tally.remove(Amount(block.requested));
        vacate(static_cast<size_t>(&block - slots_.data()));
        size_--;
    }

    void append_to(std::vector<Block> &blocks) const;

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

    unsigned shift_ = 64 - 10;
    size_t mask_ = (1 << 10) - 1;
    size_t size_ = 0;
    size_t room_ = 0;
    std::vector<Block> slots_ = std::vector<Block>(mask_ + 1);
};

// A free must find the shard from the address alone. So on each device, a GiB of addresses belongs
// for good to the shard of the first stream that has a block there. In a paged pool no other stream
// has one, so threads on different streams or devices share no lock.
class Blocks
{
  public:
    explicit Blocks(size_t devices) : devices_(devices)
    {
    }

    [[gnu::always_inline]] void add(Block block)
    {
        const Route *route = route_of(block);
        Shard &shard = route != nullptr ? *route->shard : add_route(block);
        Amount amount(block.requested);
        std::unique_lock<SpinLock> hold(shard.lock);
        if (shard.tally.fits(amount))
            return shard.add(block, amount);
        hold.unlock();
        add_beyond_allowance(shard, block);
    }

    // A block whose address is NULL means that there is none.
    [[gnu::always_inline]] Block remove(const void *address)
    {
        return visit(address, [](Shard &shard, Block &block) { shard.remove(block); });
    }

    Block get(const void *address)
    {
        return visit(address, [](Shard &, Block &) {});
    }

    void note(const void *address)
    {
        visit(address, [](Shard &, Block &block) { block.noted = true; });
    }

    void share(const void *address)
    {
        visit(address, [](Shard &, Block &block) { block.shared = true; });
    }

    // By address.
    std::vector<Block> list(int device);
    std::array<LiveCounts, CLASSES> counts(int device);
    size_t allocated(int device);
    // Bytes as asked, and the most that there ever were.
    Count lifetime(int device);
    void reset_counts(int device, Reset what);

  private:
    // Further streams share these, which bounds the cost of a new peak and of statistics.
    static constexpr size_t MOST_SHARDS = 16;
    static constexpr unsigned ROUTE_BITS = 12;

    // Never changed once it can be found.
    struct alignas(64) Route {
        uintptr_t gib;
        size_t device;
        Shard *shard;
        const Route *next;
    };

    struct alignas(128) Device {
        SpinLock lock; // guards the rest; taken before its shards' locks
        Peaks peaks;
        std::vector<std::unique_ptr<Shard>> shards;
        size_t lender = 0; // the shard that was last asked for allowance
        std::unordered_map<moor_stream *, Shard *> by_stream;
        std::forward_list<Route> routes;
    };

    class Stopped;

    static uintptr_t gib_of(const void *address)
    {
        return reinterpret_cast<uintptr_t>(address) >> 30;
    }

    std::atomic<const Route *> &routes_of(const void *address)
    {
        return routes_[gib_of(address) * 0x9e3779b97f4a7c15U >> (64 - ROUTE_BITS)];
    }

    const Route *first_route(const void *address)
    {
        return routes_of(address).load(std::memory_order_acquire);
    }

    [[gnu::always_inline]] const Route *route_of(const Block &block)
    {
        const Route *route = first_route(block.address);
        while (route != nullptr &&
               (route->gib != gib_of(block.address) || route->device != block.device))
            route = route->next;
        return route;
    }

    // Returns the block as it was before the change.
    template <class Change>
    [[gnu::always_inline]] Block visit(const void *address, Change change)
    {
        for (const Route *route = first_route(address); route != nullptr; route = route->next) {
            if (route->gib != gib_of(address))
                continue;
            std::lock_guard<SpinLock> hold(route->shard->lock);
            if (Block &block = route->shard->at(address); block.address != nullptr) {
                Block before = block;
                change(*route->shard, block);
                return before;
            }
        }
        return Block{};
    }

    Shard &add_route(Block block);
    void add_beyond_allowance(Shard &shard, Block block);

    std::vector<Device> devices_;
    std::array<std::atomic<const Route *>, size_t{1} << ROUTE_BITS> routes_{};
};

} // namespace moorage_torch

#endif
