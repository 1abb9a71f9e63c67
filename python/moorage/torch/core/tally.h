// One device's counts of live blocks, with as little as can be left to each allocation and free.
#ifndef MOORAGE_TORCH_CORE_TALLY_H
#define MOORAGE_TORCH_CORE_TALLY_H

#include "counts.h"

namespace moorage_torch
{

class Tally
{
  public:
    [[gnu::always_inline]] void add(size_t requested)
    {
        bool large = requested > LARGEST_SMALL;
        auto count = [&](Measure &measure, size_t amount) {
            int64_t now = measure.current[large] += static_cast<int64_t>(amount);
            measure.added[large] += static_cast<int64_t>(amount);
            measure.peak[large] = std::max(measure.peak[large], now);
            measure.joint_peak = std::max(measure.joint_peak, now + measure.current[!large]);
        };
        count(blocks_, 1);
        count(rounded_, rounded(requested));
        count(requested_, requested);
    }

    [[gnu::always_inline]] void remove(size_t requested)
    {
        bool large = requested > LARGEST_SMALL;
        blocks_.current[large] -= 1;
        rounded_.current[large] -= static_cast<int64_t>(rounded(requested));
        requested_.current[large] -= static_cast<int64_t>(requested);
    }

    std::array<LiveCounts, CLASSES> counts() const
    {
        std::array<LiveCounts, CLASSES> counts;
        for (Class each : {ALL, SMALL, LARGE})
            counts[each] = {blocks_.of(each), rounded_.of(each), requested_.of(each)};
        return counts;
    }

    size_t allocated() const
    {
        return static_cast<size_t>(rounded_.current[0] + rounded_.current[1]);
    }

    // Bytes as asked, and the most that there ever were.
    Count lifetime() const
    {
        Count count = requested_.of(ALL);
        count.peak = std::max(count.peak, former_peak_);
        return count;
    }

    void reset(Reset what)
    {
        former_peak_ = lifetime().peak;
        for (Measure *measure : {&blocks_, &rounded_, &requested_}) {
            if (what == Reset::PEAKS) {
                measure->peak = measure->current;
                measure->joint_peak = measure->of(ALL).current;
            } else {
                measure->added = {};
                measure->at_reset = measure->current;
            }
        }
    }

  private:
    // Of small blocks, then of large ones.
    using Pair = std::array<int64_t, 2>;

    struct Measure {
        Pair current{};
        Pair added{};
        Pair peak{};
        Pair at_reset{};
        int64_t joint_peak = 0;

        Count of(Class wanted) const
        {
            auto pick = [&](const Pair &pair) {
                return (wanted != LARGE ? pair[0] : 0) + (wanted != SMALL ? pair[1] : 0);
            };
            return {pick(current), wanted == ALL ? joint_peak : pick(peak), pick(added),
                    pick(at_reset) + pick(added) - pick(current)};
        }
    };

    Measure blocks_;
    Measure rounded_;
    Measure requested_;
    int64_t former_peak_ = 0;
};

} // namespace moorage_torch

#endif
