// One device's counts of live blocks, with exact peaks and no word that all threads write.
//
// The distance from each count up to its peak is divided among the device's shards, as their
// allowances. A block that fits its own shard's allowance sets no peak, so no other shard need
// know.
#ifndef MOORAGE_TORCH_CORE_TALLY_H
#define MOORAGE_TORCH_CORE_TALLY_H

#include "counts.h"

#include <utility>

namespace moorage_torch
{

// In the order of LiveCounts.
enum Measure {
    BLOCKS,
    ROUNDED,
    REQUESTED,
    MEASURES
};

using Figures = std::array<std::array<int64_t, MEASURES>, CLASSES>;

// What one block adds to the counts of its class, and to those of ALL.
struct Amount {
    explicit Amount(size_t requested)
        : own(requested > LARGEST_SMALL ? LARGE : SMALL),
          of{1, static_cast<int64_t>(rounded(requested)), static_cast<int64_t>(requested)}
    {
    }

    // Written out, since the adapter is compiled at a level that unrolls no loop.
    template <class Visit>
    [[gnu::always_inline]] void each(Visit visit) const
    {
        for_class(ALL, visit);
        for_class(own, visit);
    }

    template <class Visit>
    [[gnu::always_inline]] void for_class(Class which, Visit visit) const
    {
        visit(which, BLOCKS, of[BLOCKS]);
        visit(which, ROUNDED, of[ROUNDED]);
        visit(which, REQUESTED, of[REQUESTED]);
    }

    Class own;
    std::array<int64_t, MEASURES> of;
};

// One shard's part.
class Tally
{
  public:
    [[gnu::always_inline]] bool fits(const Amount &amount) const
    {
        int64_t signs = 0;
        amount.each([&](Class c, Measure m, int64_t more) { signs |= allowance_[c][m] - more; });
        return signs >= 0;
    }

    // Only what fits.
    [[gnu::always_inline]] void add(const Amount &amount)
    {
        amount.each([&](Class c, Measure m, int64_t more) { allowance_[c][m] -= more; });
        amount.for_class(amount.own,
                         [&](Class c, Measure m, int64_t more) { added_[c][m] += more; });
    }

    [[gnu::always_inline]] void remove(const Amount &amount)
    {
        amount.each([&](Class c, Measure m, int64_t less) { allowance_[c][m] += less; });
    }

    // Where the amount does not fit, takes half of the other's allowance, or as much as it needs.
    void borrow(Tally &other, const Amount &amount)
    {
        amount.each([&](Class c, Measure m, int64_t more) {
            int64_t lack = more - allowance_[c][m];
            int64_t &theirs = other.allowance_[c][m];
            int64_t taken = lack > 0 ? std::clamp(lack, theirs / 2, theirs) : 0;
            theirs -= taken;
            allowance_[c][m] += taken;
        });
    }

  private:
    friend class Peaks;

    Figures allowance_{};
    Figures added_{}; // but for ALL
};

// The device's part. A `sum` is that of all its shards' tallies at one moment.
class Peaks
{
  public:
    // Makes the amount fit, once no other shard has any of the allowance that it lacks.
    void raise(Tally &tally, const Amount &amount)
    {
        amount.each([&](Class c, Measure m, int64_t more) {
            int64_t lack = std::max<int64_t>(more - tally.allowance_[c][m], 0);
            peaks_[c][m] += lack;
            tally.allowance_[c][m] += lack;
        });
        lifetime_ = std::max(lifetime_, peaks_[ALL][REQUESTED]);
    }

    static void gather(Tally &sum, const Tally &tally)
    {
        each([&](Class c, Measure m) {
            sum.allowance_[c][m] += tally.allowance_[c][m];
            sum.added_[c][m] += tally.added_[c][m];
            sum.added_[ALL][m] += tally.added_[c][m];
        });
    }

    Count count(const Tally &sum, Class c, Measure m) const
    {
        int64_t current = peaks_[c][m] - sum.allowance_[c][m];
        int64_t added = sum.added_[c][m];
        return {current, peaks_[c][m], added - added_before_[c][m],
                added - current - removed_before_[c][m]};
    }

    // The most bytes that were ever asked for at once, whatever has been reset.
    int64_t lifetime() const
    {
        return lifetime_;
    }

    // To be called for each shard in turn.
    void reset_peaks(Tally &tally)
    {
        each([&](Class c, Measure m) { peaks_[c][m] -= std::exchange(tally.allowance_[c][m], 0); });
    }

    void reset_totals(const Tally &sum)
    {
        each([&](Class c, Measure m) {
            Count since = count(sum, c, m);
            added_before_[c][m] += since.added;
            removed_before_[c][m] += since.removed;
        });
    }

  private:
    template <class Visit>
    static void each(Visit visit)
    {
        for (Class c : {ALL, SMALL, LARGE}) {
            for (Measure m : {BLOCKS, ROUNDED, REQUESTED})
                visit(c, m);
        }
    }

    Figures peaks_{};
    Figures added_before_{};
    Figures removed_before_{};
    int64_t lifetime_ = 0;
};

} // namespace moorage_torch

#endif
