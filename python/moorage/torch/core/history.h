// What torch.cuda.memory._record_memory_history keeps, and the trackers that are told of it all.
#ifndef MOORAGE_TORCH_CORE_HISTORY_H
#define MOORAGE_TORCH_CORE_HISTORY_H

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace moorage_torch
{

using PoolId = std::pair<unsigned long long, unsigned long long>;

// A traceback. Only PyTorch looks inside.
using Context = std::shared_ptr<void>;

// These two have PyTorch's numbers.
enum class Action {
    ALLOC,
    FREE_REQUESTED,
    FREE_COMPLETED,
    SEGMENT_ALLOC,
    SEGMENT_FREE,
    SEGMENT_MAP,
    SEGMENT_UNMAP,
    SNAPSHOT,
    OOM,
    ANNOTATE
};

enum class Detail {
    NONE,
    LIVE_BLOCKS,
    ALLOCATIONS,
    FREES
};

struct Event {
    Action action;
    int device;
    uintptr_t address;
    size_t size;
    void *stream;
    PoolId pool;
};

struct Entry : Event {
    int64_t microseconds;
    Context context;
    std::string compile_context;
    std::string metadata;
};

struct Annotation {
    int device;
    int64_t microseconds;
    std::vector<std::pair<std::string, std::string>> fields;
};

class History
{
  public:
    struct Settings {
        bool enabled = false;
        std::function<Context()> gather;
        Detail detail = Detail::NONE;
        size_t most_entries = 1;
        unsigned skipped = 0; // a bit for each action
    };

    using Tracker = std::function<void(const Entry &)>;

    explicit History(size_t devices) : entries_(devices)
    {
    }

    void configure(const Settings &settings, bool clear);
    void attach(Tracker tracker);

    bool enabled() const
    {
        return enabled_.load(std::memory_order_relaxed);
    }

    // Whether anything is to be recorded at all.
    bool wanted() const
    {
        return wanted_.load(std::memory_order_relaxed);
    }

    // May take the GIL, so hold no lock.
    Context gather(Detail needed);

    // A note takes the place of the thread's metadata.
    void record(const Event &event, const Context &context, const std::string *note = nullptr);
    void annotate(int device, std::vector<std::pair<std::string, std::string>> fields);

    // The traceback of each live block.
    void remember(const void *block, Context context);
    Context context_of(const void *block);
    Context forget(const void *block);

    std::vector<Entry> entries(int device);
    std::vector<Annotation> annotations();

    // What the calling thread's entries say.
    struct Labels {
        std::vector<std::string> compile_contexts;
        std::string metadata;
    };
    static Labels &labels();

  private:
    std::atomic<bool> enabled_{false};
    std::atomic<bool> wanted_{false};

    // Guards the rest. Trackers run under it, as they do under the lock of PyTorch's allocator.
    std::recursive_mutex lock_;
    Settings settings_;
    std::vector<Tracker> trackers_;
    std::vector<std::deque<Entry>> entries_;
    std::deque<Annotation> annotations_;
    std::unordered_map<const void *, Context> contexts_;
};

} // namespace moorage_torch

#endif
