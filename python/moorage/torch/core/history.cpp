#include "history.h"

#include <chrono>
#include <utility>

namespace moorage_torch
{
namespace
{

using Hold = std::lock_guard<std::recursive_mutex>;

// A thread's other destructors may free tensors after its labels have gone.
thread_local History::Labels *thread_labels;

struct LabelsOwner {
    ~LabelsOwner()
    {
        delete std::exchange(thread_labels, nullptr);
    }
};

int64_t microseconds_now()
{
    auto now = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

template <class Item>
void append(std::deque<Item> &items, Item item, size_t most)
{
    items.push_back(std::move(item));
    while (items.size() > most)
        items.pop_front();
}

} // namespace

void History::configure(const Settings &settings, bool clear)
{
    Hold hold(lock_);
    settings_ = settings.enabled ? settings : Settings{};
    if (clear || !settings.enabled) {
        for (auto &entries : entries_)
            entries.clear();
        annotations_.clear();
    }
    enabled_ = settings.enabled;
    wanted_ = settings.enabled || !trackers_.empty();
}

void History::attach(Tracker tracker)
{
    Hold hold(lock_);
    trackers_.push_back(std::move(tracker));
    wanted_ = true;
}

Context History::gather(Detail needed)
{
    std::unique_lock<std::recursive_mutex> hold(lock_);
    std::function<Context()> gather = settings_.detail >= needed ? settings_.gather : nullptr;
    hold.unlock();
    return gather ? gather() : nullptr;
}

void History::record(const Event &event, const Context &context, const std::string *note)
{
    if (!wanted())
        return;
    Hold hold(lock_);
    Entry entry{event, microseconds_now(),
                settings_.detail >= Detail::ALLOCATIONS ? context : nullptr, "N/A", ""};
    if (thread_labels != nullptr) {
        entry.metadata = thread_labels->metadata;
        if (!thread_labels->compile_contexts.empty())
            entry.compile_context = thread_labels->compile_contexts.back();
    }
    if (note != nullptr)
        entry.metadata = *note;
    for (const Tracker &tracker : trackers_)
        tracker(entry);
    if (settings_.enabled && (settings_.skipped >> static_cast<unsigned>(event.action) & 1) == 0)
        append(entries_[event.device], std::move(entry), settings_.most_entries);
}

void History::annotate(int device, std::vector<std::pair<std::string, std::string>> fields)
{
    Hold hold(lock_);
    if (settings_.enabled)
        append(annotations_, {device, microseconds_now(), std::move(fields)},
               settings_.most_entries);
}

void History::remember(const void *block, Context context)
{
    Hold hold(lock_);
    contexts_[block] = std::move(context);
}

Context History::context_of(const void *block)
{
    Hold hold(lock_);
    auto found = contexts_.find(block);
    return found != contexts_.end() ? found->second : nullptr;
}

Context History::forget(const void *block)
{
    Hold hold(lock_);
    auto node = contexts_.extract(block);
    return node ? std::move(node.mapped()) : nullptr;
}

std::vector<Entry> History::entries(int device)
{
    Hold hold(lock_);
    return {entries_[device].begin(), entries_[device].end()};
}

std::vector<Annotation> History::annotations()
{
    Hold hold(lock_);
    return {annotations_.begin(), annotations_.end()};
}

History::Labels &History::labels()
{
    if (thread_labels == nullptr) {
        thread_labels = new Labels;
        thread_local LabelsOwner owner;
    }
    return *thread_labels;
}

} // namespace moorage_torch
