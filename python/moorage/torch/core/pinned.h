// PyTorch's pinned host memory.
#ifndef MOORAGE_TORCH_CORE_PINNED_H
#define MOORAGE_TORCH_CORE_PINNED_H

#include "heap.h"
#include "pinned_pools.h"

#include <set>

namespace moorage_torch
{

struct PinnedStatistics {
    Count blocks;
    Count requested;
    Count segments;
    Count reserved;
    // In microseconds, of the calls that pinned or unpinned something.
    struct Times {
        int64_t total = 0;
        int64_t longest = 0;
        int64_t shortest = 0;
        int64_t count = 0;
    } pinning, unpinning;
};

// PyTorch's are never split, so here it is a block, or the free bytes between blocks.
struct PinnedSegment {
    uintptr_t address;
    size_t size;
    size_t requested; // 0 if it is free
    bool allocated;   // and not merely kept for a graph
    PoolId pool;
    Context context;
};

class Pinned
{
  public:
    // Whether that stream is capturing the graph.
    using Filter = std::function<bool(const Stream &)>;

    explicit Pinned(Heap &heap) : heap_(heap), pools_(heap.context())
    {
    }

    // `current` is the caller's stream, on a device that may be started.
    void *allocate(size_t size, const Stream &current);
    void free(void *address);
    // Takes any pointer into a block. Returns false if it is in none of these.
    bool use(const void *pointer, const Stream &stream);
    void empty_cache();

    // What a capture allocates or uses is not recycled until its last graph is released.
    void begin_capture(PoolId id, Filter filter);
    void end_capture(PoolId id);
    // These two take a graph's pool or a HostMemPool.
    void release(PoolId id);
    int uses(PoolId id);

    PinnedPools &pools()
    {
        return pools_;
    }

    // Apart from the devices', and all under device 0.
    History &history()
    {
        return history_;
    }

    // pinned_reports.cpp. While the history is on, it has what PyTorch pins by other means too.
    void note_registered(void *address, size_t size);
    void note_unregistered(void *address);
    std::vector<PinnedSegment> segments();

    PinnedStatistics statistics();
    void reset_statistics(Reset what);

  private:
    // What the history says of a block.
    struct Noted {
        void *address;
        size_t size;
        PoolId pool;
    };

    struct Record {
        Noted noted() const
        {
            return {address, size, pool};
        }

        void *address;
        size_t size;
        int device;
        PoolId pool;
        std::vector<Stream> uses;
        PoolId capture{}; // the graph pool that alone has it, until work uses it
        bool allocated = true;
        size_t owners = 1;    // the tensor, and the graph pools
        bool graphed = false; // a graph may be launched on any stream
    };

    struct GraphPool {
        int graphs = 0;
        Filter filter;     // during a capture
        uint64_t turn = 0; // at which that began
        std::set<void *> blocks;
        // Those that were freed with no work having used them, by their pool and size.
        std::multimap<std::pair<PoolId, size_t>, void *> spare;
    };

    using GraphPools = std::map<PoolId, GraphPool>;

    GraphPools::value_type *capture_on(const Stream &stream);
    static void keep_for_graph(Record &record, GraphPool &pool);
    void *take_spare(GraphPool &graphs, PoolId pool, size_t size);
    void *take_new(const PinnedPools::Choice &pool, size_t size, const Stream &current);
    void note(Action action, const Noted &block, const Context &context);
    void note_allocated(const Noted &block, bool fresh);
    void note_freed(const Noted &block, const Context &context);
    void disown(Record &record, std::vector<Record> &unowned);
    void give_back(const Record &record);
    void count_reserved(PinnedStatistics::Times &times, int64_t microseconds);

    Heap &heap_;
    PinnedPools pools_;
    History history_{1};
    std::mutex lock_; // guards the rest; filters run under it, and pinning does not
    std::unordered_map<const void *, Record> records_;
    std::map<void *, size_t> registered_;
    GraphPools graph_pools_;
    size_t captures_ = 0;
    PinnedStatistics statistics_;
};

} // namespace moorage_torch

#endif
