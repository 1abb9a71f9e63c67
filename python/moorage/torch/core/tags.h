// The `with` blocks of moorage.torch.tag. A thread is within the scopes that it has opened, and
// those of the thread that gave it its work. A scope that has closed no longer counts for any.
#ifndef MOORAGE_TORCH_CORE_TAGS_H
#define MOORAGE_TORCH_CORE_TAGS_H

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace moorage_torch
{

// Outermost first.
using Scopes = std::vector<uint64_t>;

class Tags
{
  public:
    // A scope's number is never used again.
    static void open(uint64_t scope, const char *tag)
    {
        std::lock_guard<std::mutex> hold(lock_);
        tags()[scope] = tag;
        any_open_ = true;
    }

    static void close(uint64_t scope)
    {
        std::lock_guard<std::mutex> hold(lock_);
        tags().erase(scope);
        any_open_ = !tags().empty();
    }

    static bool any_open()
    {
        return any_open_.load(std::memory_order_relaxed);
    }

    // Empty if none of them is open. `scopes` may be NULL.
    static std::string innermost(const Scopes *scopes)
    {
        std::lock_guard<std::mutex> hold(lock_);
        for (size_t i = scopes != nullptr ? scopes->size() : 0; i-- > 0;) {
            if (auto found = tags().find((*scopes)[i]); found != tags().end())
                return found->second;
        }
        return {};
    }

    // Set while this thread allocates what PyTorch makes once and then uses for all work, such as
    // a workspace. That sleeps with no tag.
    static inline thread_local bool exempt = false;
    // Set while an operator allocates raw memory, which is never a tensor. Some of that lasts:
    // MIOpen's state of dropout, and the tables of symmetric memory.
    static inline thread_local bool raw = false;

  private:
    // Never destroyed, since a daemon thread may allocate until the very end.
    static std::map<uint64_t, std::string> &tags()
    {
        static auto *by_scope = new std::map<uint64_t, std::string>;
        return *by_scope;
    }

    static inline std::mutex lock_; // innermost
    static inline std::atomic<bool> any_open_{false};
};

} // namespace moorage_torch

#endif
