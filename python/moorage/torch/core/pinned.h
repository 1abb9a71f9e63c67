// PyTorch's pinned host memory.
#ifndef MOORAGE_TORCH_CORE_PINNED_H
#define MOORAGE_TORCH_CORE_PINNED_H

#include "heap.h"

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

class Pinned
{
  public:
    // Whether that stream is capturing the graph.
    using Filter = std::function<bool(const Stream &)>;

    explicit Pinned(Heap &heap) : heap_(heap), pools_(heap.device_count())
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
    void release_graph(PoolId id);

    PinnedStatistics statistics();
    void reset_statistics(Reset what);

  private:
    struct Record {
        void *address;
        size_t size;
        int device;
        std::vector<Stream> uses;
        size_t owners = 1;    // the tensor, and the graph pools
        bool graphed = false; // a graph may be launched on any stream
    };

    struct GraphPool {
        int graphs = 0;
        Filter filter; // during a capture
        std::set<void *> blocks;
    };

    moor_pool *pool_on(int device);
    bool keep_for_graph(Record &record, const Stream &stream);
    void disown(void *address, std::vector<Record> &unowned);
    void give_back(const Record &record);
    void count_reserved(PinnedStatistics::Times &times, int64_t microseconds);

    Heap &heap_;
    std::mutex lock_; // guards the rest; filters run under it, and pinning does not
    std::vector<moor_pool *> pools_;
    std::unordered_map<const void *, Record> records_;
    std::map<PoolId, GraphPool> graph_pools_;
    size_t captures_ = 0;
    PinnedStatistics statistics_;
};

} // namespace moorage_torch

#endif
