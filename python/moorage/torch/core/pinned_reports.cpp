// The history and the segments of pinned memory.
#include "pinned.h"

namespace moorage_torch
{

using Hold = std::lock_guard<std::mutex>;

void Pinned::note(Action action, const Noted &block, const Context &context)
{
    bool whole = action == Action::SEGMENT_ALLOC || action == Action::SEGMENT_FREE;
    history_.record({action, 0, reinterpret_cast<uintptr_t>(block.address),
                     whole ? rounded(block.size) : block.size, nullptr, block.pool},
                    context);
}

void Pinned::note_allocated(const Noted &block, bool fresh)
{
    Context context = history_.gather(Detail::LIVE_BLOCKS);
    if (context)
        history_.remember(block.address, context);
    if (fresh)
        note(Action::SEGMENT_ALLOC, block, context);
    note(Action::ALLOC, block, context);
}

void Pinned::note_freed(const Noted &block, const Context &context)
{
    for (Action action : {Action::FREE_REQUESTED, Action::FREE_COMPLETED})
        note(action, block, context);
}

void Pinned::note_registered(void *address, size_t size)
{
    if (!history_.wanted())
        return;
    note_allocated({address, size, {}}, true);
    Hold hold(lock_);
    registered_[address] = size;
}

void Pinned::note_unregistered(void *address)
{
    std::unique_lock<std::mutex> hold(lock_);
    auto known = registered_.extract(address);
    hold.unlock();
    if (!known)
        return;
    Noted block{address, known.mapped(), {}};
    Context allocated = history_.forget(address);
    Context freed = history_.gather(Detail::FREES);
    note_freed(block, freed ? freed : allocated);
    note(Action::SEGMENT_FREE, block, nullptr);
}

std::vector<PinnedSegment> Pinned::segments()
{
    std::map<uintptr_t, PinnedSegment> found;
    auto add = [&](const Noted &block, bool allocated) {
        auto at = reinterpret_cast<uintptr_t>(block.address);
        found[at] = {at,        rounded(block.size), block.size,
                     allocated, block.pool,          history_.context_of(block.address)};
    };
    Hold hold(lock_);
    for (const auto &each : records_)
        add(each.second.noted(), each.second.allocated);
    for (const auto &pool : pools_.list()) {
        for (const moor_page &page : pages_of(pool.memory)) {
            auto at = reinterpret_cast<uintptr_t>(page.base);
            for (uintptr_t end = at + page.size; at < end; at += found[at].size) {
                auto next = found.lower_bound(at);
                uintptr_t stop = next != found.end() ? std::min(next->first, end) : end;
                if (stop != at)
                    found[at] = {at, stop - at, 0, false, pool.id, nullptr};
            }
        }
    }
    for (const auto &[address, size] : registered_)
        add({address, size, {}}, true);
    std::vector<PinnedSegment> segments;
    segments.reserve(found.size());
    for (auto &each : found)
        segments.push_back(std::move(each.second));
    return segments;
}

} // namespace moorage_torch
