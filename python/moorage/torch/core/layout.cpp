#include "layout.h"

#include "error.h"

namespace moorage_torch
{
namespace
{

using Hold = std::lock_guard<std::mutex>;

bool by_place(const Segment &a, const Segment &b)
{
    return std::pair(a.address, a.size) < std::pair(b.address, b.size);
}

// One space of addresses has one stream, pool and zone.
std::vector<Segment> merged(const std::vector<Segment> &pages)
{
    std::vector<Segment> segments;
    for (const Segment &page : pages) {
        Segment *last = segments.empty() ? nullptr : &segments.back();
        if (last != nullptr && last->mapped && page.mapped &&
            last->address + last->size == page.address && last->space == page.space)
            last->size += page.size;
        else
            segments.push_back(page);
    }
    return segments;
}

Segment describe(const moor_page &page, PoolId pool)
{
    return {reinterpret_cast<uintptr_t>(page.base),
            page.size,
            page.native_stream,
            pool,
            (page.flags & MOOR_PAGE_MAPPED) != 0,
            (page.flags & MOOR_PAGE_SMALL) != 0,
            false,
            0,
            reinterpret_cast<uintptr_t>(page.space),
            page.space_size};
}

// The less there is to reserve, the likelier it is to be free. The driver refuses too little.
std::vector<Segment> with_short_spaces(std::vector<Segment> segments)
{
    constexpr size_t STEP = size_t{64} << 20;
    const Segment *next = nullptr;
    for (auto each = segments.rbegin(); each != segments.rend(); next = &*each++) {
        size_t used = each->address + each->size - each->space;
        each->space_size = next != nullptr && next->space == each->space
                               ? next->space_size
                               : std::min(each->space_size, (used + STEP - 1) / STEP * STEP);
    }
    return segments;
}

} // namespace

std::vector<moor_page> pages_of(moor_pool *pool)
{
    struct Walk {
        std::vector<moor_page> pages;
        bool whole = true;
    } walk;
    auto visit = [](void *user, const moor_page *page) noexcept {
        auto &seen = *static_cast<Walk *>(user);
        try {
            seen.pages.push_back(*page);
        } catch (const std::bad_alloc &) {
            seen.whole = false;
        }
        return seen.whole ? 0 : 1;
    };
    check(moor_pool_walk_pages(pool, visit, &walk));
    if (!walk.whole)
        throw std::bad_alloc();
    return std::move(walk.pages);
}

Layout::Totals Layout::totals(const std::vector<PoolHold> &pools)
{
    moor_stats stats = stats_of(parent_);
    Totals totals{stats.reserved, stats.peak_reserved, stats.pages_moved};
    size_t sourced = 0;
    for (const PoolHold &pool : pools)
        sourced += pool->own != nullptr ? stats_of(pool->own).reserved : 0;
    totals.reserved += sourced;
    // The heap's own peak may be from before the sources had anything.
    totals.peak = std::max(totals.peak, totals.reserved);
    return totals;
}

std::vector<Segment> Layout::list_pages(const std::vector<PoolHold> &pools)
{
    std::vector<Segment> pages;
    for (const moor_page &page : pages_of(parent_)) {
        // The library reuses a released pool's handle, so the newest that has it is the owner.
        auto owner = std::find_if(pools.begin(), pools.end(),
                                  [&](const PoolHold &pool) { return pool->memory == page.pool; });
        pages.push_back(describe(page, owner != pools.end() ? (*owner)->id : PoolId{}));
    }
    std::sort(pages.begin(), pages.end(), by_place);
    for (size_t i = 0; i < pages.size(); i++)
        pages[i].order = static_cast<int>(i);

    for (const PoolHold &pool : pools) {
        if (pool->own == nullptr)
            continue;
        for (const moor_page &page : pages_of(pool->own)) {
            Segment &segment = pages.emplace_back(describe(page, pool->id));
            Hold hold(pool->segments_lock);
            auto order = pool->segment_order.find(page.base);
            segment.order = order != pool->segment_order.end() ? order->second : 0;
            segment.from_source = true;
        }
    }
    std::sort(pages.begin(), pages.end(), by_place);
    return pages;
}

// Of the pages that `to` has and `from` lacks.
void Layout::note_changes(const std::vector<Segment> &from, const std::vector<Segment> &to,
                          bool added, const Context &context)
{
    std::vector<Segment> changed;
    std::set_difference(to.begin(), to.end(), from.begin(), from.end(), std::back_inserter(changed),
                        by_place);
    for (const Segment &each : merged(changed)) {
        Action mapped = added ? Action::SEGMENT_MAP : Action::SEGMENT_UNMAP;
        Action whole = added ? Action::SEGMENT_ALLOC : Action::SEGMENT_FREE;
        if (!each.from_source)
            history_.record({each.mapped ? mapped : whole, device_, each.address, each.size,
                             each.stream, each.pool},
                            context);
    }
}

void Layout::count_segments()
{
    std::array<size_t, CLASSES> segments{};
    size_t small = 0;
    for (const Segment &segment : merged(pages_)) {
        segments[ALL]++;
        segments[segment.small ? SMALL : LARGE]++;
        small += segment.small ? segment.size : 0;
    }
    for (size_t i = 0; i < CLASSES; i++)
        counts_[i].segments.move_to(segments[i]);
    small = std::min(small, seen_.reserved);
    counts_[ALL].reserved.move_to(seen_.reserved);
    counts_[SMALL].reserved.move_to(small);
    counts_[LARGE].reserved.move_to(seen_.reserved - small);
    page_count_.move_to(pages_.size());
}

void Layout::look(bool always, const Context &context)
{
    std::vector<PoolHold> pools = pools_.list();
    Totals now = totals(pools);
    bool changed = now.reserved != seen_.reserved || now.moves != seen_.moves;
    seen_ = now;
    Count &reserved = counts_[ALL].reserved;
    if (static_cast<int64_t>(now.peak) > reserved.peak) {
        reserved.move_to(now.peak);
        changed = true;
    }
    if (!changed && !always)
        return;
    std::vector<Segment> pages = list_pages(pools);
    if (history_.wanted()) {
        note_changes(pages, pages_, false, context);
        note_changes(pages_, pages, true, context);
    }
    pages_ = std::move(pages);
    count_segments();
}

void Layout::update(const Context &context)
{
    Hold hold(lock_);
    look(false, context);
}

std::vector<Segment> Layout::segments()
{
    Hold hold(lock_);
    look(true, nullptr);
    return with_short_spaces(merged(pages_));
}

void Layout::fill(Statistics &statistics)
{
    Hold hold(lock_);
    look(false, nullptr);
    statistics.held = counts_;
    statistics.pages = page_count_;
}

size_t Layout::reserved()
{
    return totals(pools_.list()).reserved;
}

void Layout::reset_counts(Reset what)
{
    Hold hold(lock_);
    if (what == Reset::PEAKS)
        check(moor_pool_reset_peaks(parent_));
    look(false, nullptr);
    for (HeldCounts &counts : counts_) {
        reset(counts.segments, what);
        reset(counts.reserved, what);
    }
    reset(page_count_, what);
}

} // namespace moorage_torch
