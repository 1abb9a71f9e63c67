// The index that programs write for themselves: std::map under a shared_mutex.
#ifndef BENCH_HOST_LOCKED_MAP_H
#define BENCH_HOST_LOCKED_MAP_H

#include <moorage/moorage.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <shared_mutex>

namespace bench
{

class LockedMap
{
  public:
    void insert(const moor_info &info)
    {
        std::unique_lock lock(mutex_);
        entries_[reinterpret_cast<uintptr_t>(info.base)] = {
            info.size, info.rounded, info.kind, info.device, info.pool, info.sequence, nullptr};
    }

    // Checks and answers what moor_lookup does.
    bool lookup(const void *pointer, size_t length, moor_info *info) const
    {
        auto address = reinterpret_cast<uintptr_t>(pointer);
        std::shared_lock lock(mutex_);
        auto after = entries_.upper_bound(address);
        if (after == entries_.begin())
            return false;
        const auto &[base, entry] = *--after;
        size_t offset = address - base;
        if (offset >= entry.size || length > entry.size - offset)
            return false;
        info->base = reinterpret_cast<void *>(base);
        info->size = entry.size;
        info->offset = offset;
        info->rounded = entry.rounded;
        info->kind = entry.kind;
        info->device = entry.device;
        info->pool = entry.pool;
        info->sequence = entry.sequence;
        info->depth = 0;
        info->label = entry.label ? *entry.label : moor_label{};
        return true;
    }

  private:
    struct Entry {
        size_t size;
        size_t rounded;
        moor_kind kind;
        int device;
        moor_pool *pool;
        uint64_t sequence;
        // Out of line, since most blocks have none and larger nodes would slow the search.
        const moor_label *label;
    };

    mutable std::shared_mutex mutex_;
    std::map<uintptr_t, Entry> entries_;
};

} // namespace bench

#endif
