#include "restore.h"

#include <moorage/sleep.h>

namespace moorage_torch
{

void restore_segment(Heap &heap, const Stream &stream, PoolId id, const SavedSegment &saved)
{
    size_t end = 0;
    for (auto [offset, size] : saved.mapped) {
        if (size == 0 || offset < end || offset > saved.size || size > saved.size - offset)
            throw Error(MOOR_ERR_INVALID, "the mapped ranges overlap, or pass the segment's end");
        end = offset + size;
    }
    Pools &pools = heap.pools(stream.device);
    PoolHold pool = id != PoolId{} ? pools.get(id) : nullptr;
    moor_pool *memory = pool ? pool->memory : nullptr;
    if (!pool)
        check(moor_pool_default(heap.context(), MOOR_DEVICE, stream.device, &memory));
    moor_stream *resolved = heap.streams().resolve(stream);
    auto *base = reinterpret_cast<char *>(saved.address); // NOLINT(performance-no-int-to-ptr)
    check(moor_pool_add_addresses(memory, base, saved.size, saved.small ? MOOR_PAGE_SMALL : 0,
                                  resolved));

    // All are live at once, so that none takes the pages of another.
    auto give_back = [&](void *block) { (void)moor_free(heap.context(), block, resolved); };
    std::vector<std::unique_ptr<void, decltype(give_back)>> blocks;
    blocks.reserve(saved.mapped.size());
    for (auto [offset, size] : saved.mapped) {
        void *block = nullptr;
        moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
        options.address = base + offset;
        options.flags = MOOR_ALLOC_REQUIRE_ADDRESS;
        check(moor_alloc_with(memory, size, resolved, &options, &block));
        blocks.emplace_back(block, give_back);
    }
}

} // namespace moorage_torch
