// A block is allocated and freed on its own stream, which waits for the copy only when the memory
// is needed. So the heap sees one stream, and the host waits for no copy.
#include "offload.h"

#include "heap.h"

#include <utility>

namespace moorage_torch
{
namespace
{

// A smaller one is not worth a copy.
constexpr size_t SMALLEST = size_t{1} << 20;
// Of the capacity: the first margin and each step of its growth, and the largest.
constexpr int64_t MARGIN_STEP = 512;
constexpr int64_t LARGEST_MARGIN = 8;
// What is still in use after so many further saves is likely to remain so.
constexpr uint64_t RECENT_SAVES = 64;
// Other processes may give memory up, and the driver takes long to say.
constexpr std::chrono::seconds MEASURE_EVERY{1};

int64_t signed_size(size_t size)
{
    return static_cast<int64_t>(size);
}

} // namespace

Offload::Offload(Heap &heap, const Runtime &runtime, int device)
    : heap_(heap), runtime_(runtime), device_(device)
{
    check(moor_pool_default(heap.context(), MOOR_DEVICE, device, &pool_));
}

Offload::Hold Offload::hold()
{
    if (!lock_.try_lock())
        runtime_.await_lock(lock_);
    return {lock_, std::adopt_lock};
}

int64_t Offload::live() const
{
    return signed_size(heap_.allocated(device_)) - in_ram_;
}

int64_t Offload::budget() const
{
    return capacity_ - std::max(margin_, capacity_ / MARGIN_STEP);
}

// The device has been found full with so much on it.
void Offload::widen_margin(int64_t full)
{
    margin_ = std::clamp(capacity_ - full + capacity_ / MARGIN_STEP, margin_,
                         std::max(margin_, capacity_ / LARGEST_MARGIN));
}

int64_t Offload::stranded() const
{
    return signed_size(stats_of(pool_).spilled_live) - in_ram_ - copy_bytes_;
}

// Other libraries' blocks, and what PyTorch's pools have set aside, are not to be had.
void Offload::measure()
{
    measured_ = std::chrono::steady_clock::now();
    size_t bound = 0;
    check(moor_pool_capacity(pool_, &bound));
    int64_t taken = signed_size(stats_of(pool_).rounded) - live() - in_ram_ - copy_bytes_;
    for (const PoolHold &pool : heap_.pools(device_).list())
        taken += pool->own == nullptr && !pool->released
                     ? signed_size(stats_of(pool->memory).cached)
                     : 0;
    capacity_ = std::max<int64_t>(signed_size(bound) - std::max<int64_t>(taken, 0), 1);
}

void Offload::reconsider()
{
    Hold held = hold();
    margin_ = 0;
    measure();
}

// ---- Leaving ----

Marker Offload::transfer(const Activation &activation, void *to, const void *from)
{
    void *side = moor_stream_native(side_);
    runtime_.wait(device_, side, activation.stream.native);
    return runtime_.copy(device_, side, to, from, activation.size);
}

// Returns false if there is no RAM for it.
bool Offload::send(Activation &activation)
{
    void *address = nullptr;
    for (const Saved *tensor : activation.tensors) {
        address = tensor->private_block(activation.storage, activation.tensors.size());
        if (address == nullptr)
            return true;
    }
    Block block = heap_.find(address);
    if (block.address == nullptr || block.pool != nullptr || block.in_ram || block.shared ||
        block.stream != heap_.streams().resolve(activation.stream) ||
        runtime_.capturing(activation.stream.native))
        return true;
    try {
        side_ = side_ != nullptr ? side_ : heap_.streams().create(device_);
    } catch (const Error &) {
        // A full device may have no room even for a stream, and the block can still spill.
        return false;
    }
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.flags = MOOR_ALLOC_IN_RAM | MOOR_ALLOC_TENTATIVE;
    void *copy = nullptr;
    if (moor_alloc_with(pool_, rounded(block.requested), side_, &options, &copy) != MOOR_OK)
        return false;
    activation.size = block.requested;
    try {
        activation.transfer = transfer(activation, copy, address);
    } catch (...) {
        (void)moor_free(heap_.context(), copy, side_);
        throw;
    }
    activation.copy = copy;
    copy_bytes_ += signed_size(rounded(activation.size));
    copied_.insert(here_.extract(activation.order));
    return true;
}

bool Offload::send_oldest(uint64_t from)
{
    for (auto next = here_.lower_bound(from); next != here_.end(); ++next) {
        Activation &activation = *next->second;
        if (!send(activation))
            return false;
        if (activation.copy != nullptr)
            return true;
    }
    return false;
}

void Offload::send_ahead()
{
    while (copy_bytes_ < forecast_.peak().value_or(0) - budget()) {
        if (!send_oldest(unsent_from_)) {
            unsent_from_ = saves_ - std::min(saves_, RECENT_SAVES);
            return;
        }
    }
}

bool Offload::release_oldest()
{
    if (copied_.empty() && !send_oldest(0))
        return false;
    std::shared_ptr<Activation> activation = copied_.begin()->second;
    runtime_.follow(device_, activation->stream.native, activation->transfer);
    activation->transfer = nullptr;
    activation->away = true;
    away_bytes_ += signed_size(rounded(activation->size));
    away_.insert(copied_.extract(copied_.begin()));
    activation->tensors.front()->vacate();
    return true;
}

// Returns whether it has freed anything.
bool Offload::make_room(size_t size)
{
    bool freed = false;
    while (live() + signed_size(size) > budget() && release_oldest())
        freed = true;
    return freed;
}

void Offload::before_allocation(size_t size)
{
    if (!short_.load(std::memory_order_relaxed)) {
        if (capacity_ == 0)
            reconsider();
        half_full_.store(2 * live() > capacity_, std::memory_order_relaxed);
        return;
    }
    Hold held = hold();
    int64_t demand = live() + away_bytes_ + signed_size(size);
    forecast_.note_allocation(demand);
    peak_ = std::max(peak_, demand);
    largest_ = std::max(largest_, signed_size(size));
    make_room(size);
}

bool Offload::make_way(size_t size)
{
    Hold held = hold();
    short_ = true;
    largest_ = std::max(largest_, signed_size(size));
    measure();
    if (make_room(size))
        return true;
    // It was within the budget, so placement loses more than the margin.
    int64_t wanted = live() + signed_size(size);
    if (!release_oldest())
        return false;
    widen_margin(wanted);
    make_room(size);
    return true;
}

void Offload::note_spill(size_t size)
{
    Hold held = hold();
    int64_t wanted = live() + signed_size(size);
    widen_margin(wanted - stranded());
    shortfall_ = std::max({shortfall_, wanted - budget(), int64_t{1}});
}

void Offload::count_in_ram(int64_t change)
{
    in_ram_ += change;
}

// ---- Returning ----

void Offload::fetch(const std::shared_ptr<Activation> &activation)
{
    void *address = activation->tensors.front()->refill(activation->size, activation->stream);
    if (activation->tensors.empty())
        return;
    try {
        activation->transfer = transfer(*activation, address, activation->copy);
    } catch (...) {
        activation->tensors.front()->vacate();
        throw;
    }
    activation->away = false;
    away_bytes_ -= signed_size(rounded(activation->size));
    copied_.insert(away_.extract(activation->order));
}

// The newest is needed first. With nothing to go by, there is to be room for two more gradients.
void Offload::fetch_ahead()
{
    int64_t rise = forecast_.rise().value_or(2 * largest_);
    for (int64_t before = INT64_MAX; !away_.empty() && away_bytes_ < before;) {
        std::shared_ptr<Activation> activation = away_.rbegin()->second;
        if (live() + signed_size(activation->size) + rise > budget())
            return;
        before = away_bytes_;
        fetch(activation);
    }
}

void Offload::drop_copy(Activation &activation)
{
    if (activation.copy == nullptr)
        return;
    int64_t size = signed_size(rounded(activation.size));
    copy_bytes_ -= size;
    away_bytes_ -= activation.away ? size : 0;
    (activation.away ? away_ : copied_).erase(activation.order);
    void *copy = std::exchange(activation.copy, nullptr);
    if (Marker last = std::move(activation.transfer))
        runtime_.follow(device_, activation.stream.native, last);
    check(moor_free(heap_.context(), copy, side_));
}

// ---- Autograd's side ----

void Offload::begin_step()
{
    unpacked_ = false;
    unsent_from_ = 0;
    largest_ = 0;
    if (!short_)
        return;
    if (std::chrono::steady_clock::now() - measured_ > MEASURE_EVERY)
        measure();
    forecast_.begin_step(live() + away_bytes_);
}

void Offload::save(Saved &tensor, const void *storage, size_t size, const Stream &stream,
                   bool nested)
{
    Hold held = hold();
    if (!nested && (unpacked_ || by_storage_.empty()))
        begin_step();
    std::shared_ptr<Activation> activation = by_storage_[storage];
    if (!activation) {
        activation = std::make_shared<Activation>(Activation{saves_, storage, stream, {}});
        by_storage_[storage] = activation;
        // Another library's stream may be gone by the time that it leaves.
        activation->stays = size < SMALLEST || (stream.native != nullptr && !stream.pooled);
        if (!activation->stays)
            here_.emplace(saves_, activation);
    } else if (stream.native != activation->stream.native) {
        activation->stays = true;
        here_.erase(activation->order);
    }
    saves_++;
    activation->tensors.push_back(&tensor);
    tensor.activation_ = std::move(activation);
    if (!nested) {
        forecast_.note_save(live() + away_bytes_);
        send_ahead();
    }
}

void Offload::unpack(Saved &tensor, const Stream &stream, const std::function<void()> &take)
{
    Hold held = hold();
    const std::shared_ptr<Activation> &activation = tensor.activation_;
    unpacked_ = true;
    forecast_.note_unpack(live() + away_bytes_);
    if (activation->away)
        fetch(activation);
    drop_copy(*activation);
    if (stream.native != activation->stream.native) {
        activation->stays = true;
        here_.erase(activation->order);
        // The caller has put its stream after the forward pass, but knows nothing of the copy.
        if (activation->size != 0)
            runtime_.wait(device_, stream.native, moor_stream_native(side_));
    }
    if (!activation->stays)
        here_.emplace(activation->order, activation);
    take();
    fetch_ahead();
}

void Offload::forget(Saved &tensor)
{
    Hold held = hold();
    std::shared_ptr<Activation> activation = std::move(tensor.activation_);
    if (!activation)
        return;
    std::vector<Saved *> &tensors = activation->tensors;
    tensors.erase(std::find(tensors.rbegin(), tensors.rend(), &tensor).base() - 1);
    if (!tensors.empty())
        return;
    by_storage_.erase(activation->storage);
    here_.erase(activation->order);
    drop_copy(*activation);
}

void Offload::before_capture()
{
    Hold held = hold();
    captured_ = true;
    here_.clear();
    for (const auto &[storage, activation] : by_storage_)
        activation->stays = true;
    if (runtime_.capturing(runtime_.current_stream(device_)))
        return;
    while (!copied_.empty() || !away_.empty()) {
        std::shared_ptr<Activation> activation =
            (copied_.empty() ? away_ : copied_).begin()->second;
        if (activation->away)
            fetch(activation);
        drop_copy(*activation);
    }
}

StepReport Offload::report(bool step_ends)
{
    Hold held = hold();
    // The room matters only to what could return to it.
    if (in_ram_ != 0)
        measure();
    StepReport report{shortfall_, peak_ != 0 ? std::max<int64_t>(budget() - peak_, 0) : 0,
                      stranded(), captured_};
    if (step_ends)
        shortfall_ = peak_ = 0;
    return report;
}

} // namespace moorage_torch
