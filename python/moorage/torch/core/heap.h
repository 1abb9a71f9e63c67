// PyTorch's device memory on a context's default pools. Nothing here knows PyTorch's types, so it
// is tested against the model of a device.
#ifndef MOORAGE_TORCH_CORE_HEAP_H
#define MOORAGE_TORCH_CORE_HEAP_H

#include "blocks.h"
#include "error.h"
#include "layout.h"
#include "offload.h"
#include "streams.h"

#include <moorage/client.h>
#include <moorage/share.h>

namespace moorage_torch
{

// In a snapshot, these follow each other without a gap through their segment.
struct Span {
    size_t size;
    size_t requested; // 0 unless it is a block of PyTorch's
    Context context;
};

struct TiledSegment : Segment {
    std::vector<Span> spans;
};

struct Checkpoint {
    PoolId pool;
    std::vector<Block> blocks;
};

class Heap
{
  public:
    Heap(moor_context *context, const Runtime &runtime, bool offloads);

    // Throws an Error whose status is MOOR_ERR_OUT_OF_MEMORY once nothing helps.
    [[gnu::always_inline]] void *allocate(size_t size, const Stream &stream)
    {
        Device *device = opened(stream.device);
        moor_stream *known = nullptr;
        if (device == nullptr || size > LARGEST_REQUEST || device->spills ||
            device->pools.diverting() || history_.wanted() || !streams_.is_known(stream, known))
            return allocate_in_general(size, stream, MOOR_OK);
        void *address = nullptr;
        moor_status status = moor_alloc(device->pool, rounded(size), known, &address);
        if (status != MOOR_OK || !is_aligned(address))
            return retry(size, stream, status, address);
        blocks_.add({address, known, nullptr, size, size_t(stream.device), 0, 0, 0, 0});
        return address;
    }

    // Returns the block, whose address is NULL if it is none of PyTorch's.
    [[gnu::always_inline]] Block free(void *address)
    {
        Block block = blocks_.remove(address);
        if (block.address == nullptr)
            return Block{};
        if (block.pool != nullptr || block.borrowed || block.noted || block.in_ram ||
            history_.wanted())
            free_in_general(block);
        else
            check(moor_free(context_, address, block.stream));
        return block;
    }

    // From the pool that `allocate` would use. Throws unless that memory is free there.
    void allocate_at(void *address, size_t size, const Stream &stream);
    // Adds a note about a live block to the history.
    void annotate(const void *address, const std::string &note);

    void use(void *address, const Stream &stream);

    Block find(const void *address)
    {
        return blocks_.get(address);
    }

    // With {0, 0} all that is cached, and otherwise what that released pool had.
    void empty_cache(PoolId id);
    // MOORAGE_LIMIT stays a bound. Returns to that for no `bytes`.
    void set_limit(int index, std::optional<size_t> bytes);

    Statistics statistics(int index);
    void reset_statistics(int index, Reset what);
    size_t allocated(int device)
    {
        return blocks_.allocated(device);
    }

    size_t reserved(int device);
    moor_stats pool_stats(int device);

    void configure_history(const History::Settings &settings, bool clear);
    void attach_tracker(History::Tracker tracker);

    // snapshot.cpp. With {0, 0} all pools.
    std::vector<TiledSegment> snapshot(int index, PoolId id);
    Segment segment_of(const Block &block);

    // peers.cpp. A device's peers, present and later, reach its imports too.
    void grant(int device, int peer);
    void *import(const moor_ticket &ticket, int device);
    void unimport(void *address);
    // Whether a device in use has a paged pool.
    bool maps_pages();

    // checkpoint.cpp
    Checkpoint checkpoint(int device, PoolId id);
    // Makes the pool's blocks those of the checkpoint. Returns the ones that it had.
    std::vector<Block> restore(int device, const Checkpoint &saved);

    // NULL unless the device is in use, could spill then, and offloading is wanted.
    Offload *offload(int index)
    {
        Device *device = opened(index);
        return device != nullptr ? device->offload.get() : nullptr;
    }

    // Not while any thread's blocks go to a graph, a MemPool or a tag.
    bool watching_saves();
    // Until it is set back, the calling thread's blocks lie in RAM, on a device that offloads.
    static void set_thread_in_ram(bool in_ram);

    Pools &pools(int device)
    {
        return open(device).pools;
    }

    History &history()
    {
        return history_;
    }

    Streams &streams()
    {
        return streams_;
    }

    moor_context *context() const
    {
        return context_;
    }

    moor_client *client() const
    {
        return client_;
    }

    int device_count() const
    {
        return static_cast<int>(devices_.size());
    }

  private:
    // The library refuses more, and a block's record holds no more.
    static constexpr size_t LARGEST_REQUEST = size_t{1} << 46;

    // PyTorch's blocks are, which textures need. Other libraries' may end half way.
    static bool is_aligned(const void *address)
    {
        return reinterpret_cast<uintptr_t>(address) % GRANULE == 0;
    }

    struct Device {
        Device(moor_context *context, const Runtime &runtime, int index, moor_pool *parent,
               History &history)
            : pool(parent), first_limit(stats_of(parent).limit),
              spills(stats_of(parent).spill_limit != 0),
              pools(context, runtime, index, parent, history), layout(index, parent, pools, history)
        {
        }

        uint64_t first_flags() const
        {
            return spills ? MOOR_ALLOC_TENTATIVE : 0;
        }

        moor_pool *pool;
        size_t first_limit;
        bool spills; // as it was at first
        std::unique_ptr<Offload> offload;
        Pools pools;
        Layout layout;
        std::atomic<int64_t> retries{0};
        std::atomic<int64_t> failures{0};
        Count told; // what the library knows of; guarded by open_lock_
    };

    struct Slot {
        std::atomic<Device *> opened{nullptr};
        std::unique_ptr<Device> device;
    };

    Device &open(int index)
    {
        Device *device = opened(index);
        return device != nullptr ? *device : open_first(index);
    }

    // NULL until PyTorch has used it, so that questions about a device do not start it.
    Device *opened(int index)
    {
        bool known = static_cast<size_t>(index) < devices_.size();
        return known ? devices_[index].opened.load(std::memory_order_acquire) : nullptr;
    }

    Device &open_first(int index);
    void grant_for_other_clients(moor_pool *pool);
    // After the fast path has failed, or given a block that is not aligned.
    void *retry(size_t size, Stream stream, moor_status status, void *address);
    moor_stream *stream_for(const Pool *pool, const Stream &stream);
    moor_stream *touchable_stream(const Block &block);
    moor_status take(Device &device, const Pool *pool, Block &block, uint64_t flags);
    // `tried` is how an attempt on the device's own pool has just failed, if there was one.
    void *allocate_in_general(size_t size, Stream stream, moor_status tried);
    void free_in_general(Block block);
    void update_client();
    bool take_spare(Device &device, Block &block, PoolHold &pool);
    void recover(Device &device, Block &block, PoolHold &pool, moor_status status);
    void admit(Device &device, Block block, PoolHold pool);
    void record_allocation(Device &device, Block &block, const Context &context);
    void revive(Block block, PoolHold pool);
    void before_free(const Block &block);
    void update_layouts();

    moor_context *context_;
    Runtime runtime_;
    bool offloads_;
    moor_client *client_ = nullptr;
    std::mutex open_lock_; // guards the making of devices; taken before the blocks' locks
    std::vector<Slot> devices_;
    Blocks blocks_;
    Streams streams_;
    History history_;
    std::mutex foreign_lock_; // guards the uses that will need a follower; innermost
    std::unordered_map<void *, std::vector<Stream>> foreign_uses_;
    std::mutex imports_lock_; // guards these, and is held while they are granted
    std::unordered_multimap<void *, int> imports_; // each with its device
};

} // namespace moorage_torch

#endif
