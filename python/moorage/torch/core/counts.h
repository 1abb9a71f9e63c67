// PyTorch's statistics, in its own terms.
#ifndef MOORAGE_TORCH_CORE_COUNTS_H
#define MOORAGE_TORCH_CORE_COUNTS_H

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace moorage_torch
{

// PyTorch rounds every block up to this, and calls it small up to that.
constexpr size_t GRANULE = 512;
constexpr size_t LARGEST_SMALL = size_t{1} << 20;

inline size_t rounded(size_t size)
{
    return (size + GRANULE - 1) & ~(GRANULE - 1);
}

struct Count {
    int64_t current = 0;
    int64_t peak = 0;
    int64_t added = 0;
    int64_t removed = 0;

    void add(size_t amount)
    {
        current += static_cast<int64_t>(amount);
        added += static_cast<int64_t>(amount);
        peak = std::max(peak, current);
    }

    void remove(size_t amount)
    {
        current -= static_cast<int64_t>(amount);
        removed += static_cast<int64_t>(amount);
    }

    void move_to(size_t value)
    {
        auto from = static_cast<size_t>(current);
        value > from ? add(value - from) : remove(from - value);
    }
};

enum class Reset {
    PEAKS,
    TOTALS
};

inline void reset(Count &count, Reset what)
{
    if (what == Reset::PEAKS)
        count.peak = count.current;
    else
        count.added = count.removed = 0;
}

// In the order of PyTorch's arrays.
enum Class {
    ALL,
    SMALL,
    LARGE,
    CLASSES
};

struct LiveCounts {
    Count blocks;
    Count rounded;
    Count requested;
};

struct HeldCounts {
    Count segments;
    Count reserved;
};

struct Statistics {
    std::array<LiveCounts, CLASSES> live;
    std::array<HeldCounts, CLASSES> held;
    Count pages;
    int64_t retries = 0;
    int64_t failures = 0;
};

} // namespace moorage_torch

#endif
