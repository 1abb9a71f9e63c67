// A device's limit. PyTorch's memory fraction also bounds what MemPools get from allocators of
// their own, so the device's own pool is left with the rest.
#ifndef MOORAGE_TORCH_CORE_LIMIT_H
#define MOORAGE_TORCH_CORE_LIMIT_H

#include "error.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace moorage_torch
{

class Limit
{
  public:
    Limit(moor_context *context, moor_pool *pool) : context_(context), pool_(pool)
    {
    }

    // 0 is none.
    void set(size_t bytes, bool with_sources)
    {
        std::lock_guard<std::recursive_mutex> hold(lock_);
        shared_ = with_sources ? bytes : 0;
        check_trim(with_sources ? apply() : moor_pool_set_limit(pool_, bytes));
    }

    // Counts a source's new segment, or returns false if even a trim leaves no room for it.
    bool admit(void *base, size_t size)
    {
        // Under the preload, the source's memory may be the pool's own.
        moor_info info = MOOR_INFO_INIT;
        if (moor_lookup(context_, base, 1, &info) == MOOR_OK && info.pool == pool_)
            return true;
        std::lock_guard<std::recursive_mutex> hold(lock_);
        segments_[base] = size;
        sourced_ += size;
        if (shared_ == 0)
            return true;
        (void)apply();
        if (sourced_ + stats_of(pool_).reserved <= shared_)
            return true;
        forget(base);
        return false;
    }

    void forget(void *base)
    {
        std::lock_guard<std::recursive_mutex> hold(lock_);
        auto segment = segments_.extract(base);
        sourced_ -= segment ? segment.mapped() : 0;
        if (shared_ != 0)
            (void)apply();
    }

  private:
    moor_status apply()
    {
        return moor_pool_set_limit(pool_, shared_ - std::min(sourced_, shared_ - 1));
    }

    moor_context *context_;
    moor_pool *pool_;
    std::recursive_mutex lock_; // guards the rest, and is held while the pool is trimmed
    size_t shared_ = 0;         // the limit, if it covers the sources
    size_t sourced_ = 0;
    std::map<void *, size_t> segments_;
};

} // namespace moorage_torch

#endif
