// Segments with their blocks.
#include "heap.h"

namespace moorage_torch
{
namespace
{

uintptr_t start_of(const Block &block)
{
    return reinterpret_cast<uintptr_t>(block.address);
}

} // namespace

std::vector<TiledSegment> Heap::snapshot(int index, PoolId id)
{
    std::vector<TiledSegment> tiled;
    Device *device = opened(index);
    if (device == nullptr)
        return tiled;
    std::vector<Block> blocks = blocks_.list(index);
    auto block = blocks.begin();
    for (const Segment &segment : device->layout.segments()) {
        if (id != PoolId{} && id != segment.pool)
            continue;
        std::vector<Span> spans;
        uintptr_t at = segment.address;
        uintptr_t end = at + segment.size;
        for (; block != blocks.end() && start_of(*block) < end; ++block) {
            size_t size = rounded(block->requested);
            // Of another pool, or freed and its pages gone since the list was made.
            if (start_of(*block) < at || start_of(*block) + size > end)
                continue;
            if (start_of(*block) > at)
                spans.push_back({start_of(*block) - at, 0, nullptr});
            spans.push_back({size, block->requested,
                             block->noted ? history_.context_of(block->address) : nullptr});
            at = start_of(*block) + size;
        }
        if (at < end)
            spans.push_back({end - at, 0, nullptr});
        tiled.push_back({segment, std::move(spans)});
    }
    return tiled;
}

Segment Heap::segment_of(const Block &block)
{
    for (const Segment &segment : open(block.device).layout.segments()) {
        if (start_of(block) - segment.address < segment.size)
            return segment;
    }
    throw Error(MOOR_ERR_UNKNOWN_POINTER, "the block has no memory just now");
}

} // namespace moorage_torch
