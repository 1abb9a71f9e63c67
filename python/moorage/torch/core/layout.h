// One device's physical memory, as PyTorch's segments. The library is not asked to call back, which
// would close its fast path; this looks at its pages when they are wanted, and notes what changed.
#ifndef MOORAGE_TORCH_CORE_LAYOUT_H
#define MOORAGE_TORCH_CORE_LAYOUT_H

#include "counts.h"
#include "pools.h"

namespace moorage_torch
{

// A segment of the library's, or a run of its pages.
struct Segment {
    uintptr_t address;
    size_t size;
    void *stream;
    PoolId pool;
    bool mapped;
    bool small;
    bool from_source;
    int order; // the same in every rank that makes the same calls
    // The addresses that a later process must reserve to have it in the same place.
    uintptr_t space;
    size_t space_size;
};

std::vector<moor_page> pages_of(moor_pool *pool);

class Layout
{
  public:
    Layout(int device, moor_pool *parent, Pools &pools, History &history)
        : device_(device), parent_(parent), pools_(pools), history_(history)
    {
    }

    // Brings the counts and the history up to date. Cheap if nothing has changed.
    void update(const Context &context = nullptr);

    // By address.
    std::vector<Segment> segments();
    void fill(Statistics &statistics);
    size_t reserved();
    void reset_counts(Reset what);

  private:
    struct Totals {
        size_t reserved = 0;
        size_t peak = 0;
        uint64_t moves = 0;
    };

    Totals totals(const std::vector<PoolHold> &pools);
    std::vector<Segment> list_pages(const std::vector<PoolHold> &pools);
    void look(bool always, const Context &context);
    void note_changes(const std::vector<Segment> &from, const std::vector<Segment> &to, bool added,
                      const Context &context);
    void count_segments();

    int device_;
    moor_pool *parent_;
    Pools &pools_;
    History &history_;

    std::mutex lock_; // guards the rest; taken before the history's
    Totals seen_;
    std::vector<Segment> pages_;
    std::array<HeldCounts, CLASSES> counts_;
    Count page_count_;
};

} // namespace moorage_torch

#endif
