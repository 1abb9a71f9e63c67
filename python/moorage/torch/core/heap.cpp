#include "heap.h"

#include <tuple>

namespace moorage_torch
{
namespace
{

thread_local bool thread_in_ram;

Event event_of(Action action, const Block &block)
{
    return {action,
            static_cast<int>(block.device),
            reinterpret_cast<uintptr_t>(block.address),
            block.requested,
            moor_stream_native(block.stream),
            block.pool != nullptr ? block.pool->id : PoolId{}};
}

} // namespace

Heap::Heap(moor_context *context, const Runtime &runtime, bool offloads)
    : context_(context), runtime_(runtime), offloads_(offloads),
      devices_(moor_device_count(context)), blocks_(devices_.size()), streams_(context, runtime),
      history_(devices_.size())
{
    check(moor_client_get(context, "torch", &client_));
    check(moor_client_on_walk(
        client_, [](void *heap) { static_cast<Heap *>(heap)->update_client(); }, this));
}

// A rise to the peak and a fall from there leave the library with both figures.
void Heap::update_client()
{
    std::lock_guard<std::mutex> hold(open_lock_);
    for (int index = 0; index < device_count(); index++) {
        Device *device = opened(index);
        if (device == nullptr)
            continue;
        Count now = blocks_.lifetime(index);
        int64_t top = now.peak > device->told.peak ? now.peak : now.current;
        (void)moor_client_count(client_, MOOR_DEVICE, index, top - device->told.current);
        (void)moor_client_count(client_, MOOR_DEVICE, index, now.current - top);
        device->told = now;
    }
}

Heap::Device &Heap::open_first(int index)
{
    moor_pool *pool = nullptr;
    check(moor_pool_default(context_, MOOR_DEVICE, index, &pool));
    grant_for_other_clients(pool);
    std::lock_guard<std::mutex> hold(open_lock_);
    Slot &slot = devices_[index];
    if (!slot.device) {
        slot.device = std::make_unique<Device>(context_, runtime_, index, pool, history_);
        if (slot.device->spills && offloads_)
            slot.device->offload = std::make_unique<Offload>(*this, runtime_, index);
        slot.opened.store(slot.device.get(), std::memory_order_release);
    }
    return *slot.device;
}

// The library keeps what a raw handle captures until the graph is gone. In a pool of PyTorch's,
// later captures and checkpoints count on having it sooner.
moor_stream *Heap::stream_for(const Pool *pool, const Stream &stream)
{
    moor_stream *resolved = streams_.resolve(stream);
    bool captured = pool != nullptr && pool->id != PoolId{} && Streams::is_borrowed(resolved) &&
                    runtime_.capturing(stream.native);
    return captured ? streams_.proxy(stream) : resolved;
}

// A free on any stream also comes after the allocating one, whose handle it leaves alone.
moor_stream *Heap::touchable_stream(const Block &block)
{
    bool touchable = !block.borrowed ||
                     runtime_.current_stream(block.device) == moor_stream_native(block.stream);
    return touchable ? block.stream : nullptr;
}

// Alignment is asked for only where need be, since it makes a new segment larger.
moor_status Heap::take(Device &device, const Pool *pool, Block &block, uint64_t flags)
{
    moor_pool *memory = pool != nullptr ? pool->memory : device.pool;
    size_t size = rounded(block.requested);
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.flags = flags | (pool != nullptr && pool->unsplit ? MOOR_ALLOC_OWN_PAGES : 0);
    moor_status status = pool != nullptr || flags != 0
                             ? moor_alloc_with(memory, size, block.stream, &options, &block.address)
                             : moor_alloc(memory, size, block.stream, &block.address);
    if (status != MOOR_OK || is_aligned(block.address))
        return status;
    check(moor_free(context_, block.address, block.stream));
    options.alignment = GRANULE;
    return moor_alloc_with(memory, size, block.stream, &options, &block.address);
}

void *Heap::retry(size_t size, Stream stream, moor_status status, void *address)
{
    if (status == MOOR_OK)
        check(moor_free(context_, address, streams_.resolve(stream)));
    return allocate_in_general(size, stream, status);
}

void *Heap::allocate_in_general(size_t size, Stream stream, moor_status tried)
{
    if (size > LARGEST_REQUEST)
        throw Error(MOOR_ERR_OUT_OF_MEMORY, "no device has that much");
    Device &device = open(stream.device);
    Block block{nullptr, nullptr, nullptr, size, size_t(stream.device), 0, 0, 0, 0};
    PoolHold pool = tried == MOOR_OK ? device.pools.choose(stream.native) : nullptr;
    block.stream = stream_for(pool.get(), stream);
    block.borrowed = !stream.pooled && Streams::is_borrowed(block.stream);
    block.in_ram = device.offload && !pool && thread_in_ram;
    if (block.in_ram) {
        check(take(device, nullptr, block, MOOR_ALLOC_IN_RAM));
    } else {
        if (device.offload)
            device.offload->before_allocation(size);
        moor_status status =
            tried == MOOR_OK ? take(device, pool.get(), block, device.first_flags()) : tried;
        if (status != MOOR_OK)
            recover(device, block, pool, status);
    }
    admit(device, block, std::move(pool));
    if (block.in_ram)
        device.offload->count_in_ram(static_cast<int64_t>(rounded(size)));
    return block.address;
}

bool Heap::take_spare(Device &device, Block &block, PoolHold &pool)
{
    for (PoolHold &spare : device.pools.overflow()) {
        if (take(device, spare.get(), block, device.first_flags()) == MOOR_OK) {
            pool = std::move(spare);
            return true;
        }
    }
    return false;
}

// The library has run all its stages of reclaiming. What is left is memory that only PyTorch can
// give up: other pools of its own, blocks that wait for an importer, and saved activations. Only
// then may the block spill.
void Heap::recover(Device &device, Block &block, PoolHold &pool, moor_status status)
{
    if (status != MOOR_ERR_OUT_OF_MEMORY)
        fail(status);
    std::string cause = moor_error_message();
    auto again = [&] { return take(device, pool.get(), block, device.first_flags()) == MOOR_OK; };
    if (!pool && take_spare(device, block, pool))
        return;
    device.retries++;
    size_t before = device.layout.reserved();
    bool collected = runtime_.collect();
    device.pools.sweep({});
    if ((collected || device.layout.reserved() < before) && again())
        return;
    while (device.offload && device.offload->make_way(block.requested)) {
        if (again())
            return;
    }
    if (device.spills) {
        status = take(device, pool.get(), block, 0);
        if (status == MOOR_OK) {
            if (device.offload)
                device.offload->note_spill(block.requested);
            return;
        }
        cause = moor_error_message();
    }
    device.failures++;
    throw Error(status, cause);
}

bool Heap::watching_saves()
{
    bool watching = false;
    for (int index = 0; index < device_count(); index++) {
        Device *device = opened(index);
        if (device != nullptr && device->pools.diverting())
            return false;
        watching |= device != nullptr && device->offload && device->offload->watching();
    }
    return watching;
}

void Heap::set_thread_in_ram(bool in_ram)
{
    thread_in_ram = in_ram;
}

// From here on the block has the hold on its pool.
void Heap::admit(Device &device, Block block, PoolHold pool)
{
    block.pool = pool.get();
    try {
        if (history_.wanted() || (pool && pool->own != nullptr))
            record_allocation(device, block, history_.gather(Detail::LIVE_BLOCKS));
        blocks_.add(block);
    } catch (...) {
        history_.forget(block.address);
        (void)moor_free(context_, block.address, block.stream);
        throw;
    }
    std::ignore = pool.release();
}

void Heap::record_allocation(Device &device, Block &block, const Context &context)
{
    device.layout.update(context);
    if (context) {
        history_.remember(block.address, context);
        block.noted = true;
    }
    history_.record(event_of(Action::ALLOC, block), context);
}

void Heap::revive(Block block, PoolHold pool)
{
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    options.address = block.address;
    options.flags = MOOR_ALLOC_REQUIRE_ADDRESS;
    moor_pool *memory = pool ? pool->memory : open(block.device).pool;
    check(moor_alloc_with(memory, rounded(block.requested), touchable_stream(block), &options,
                          &block.address));
    block.noted = false;
    admit(open(block.device), block, std::move(pool));
}

void Heap::allocate_at(void *address, size_t size, const Stream &stream)
{
    if (address == nullptr || !is_aligned(address) || size > LARGEST_REQUEST)
        throw Error(MOOR_ERR_INVALID, "no block of that size can lie at that address");
    PoolHold pool = open(stream.device).pools.choose(stream.native);
    Block block{
        address, stream_for(pool.get(), stream), nullptr, size, size_t(stream.device), 0, 0, 0, 0};
    block.borrowed = !stream.pooled && Streams::is_borrowed(block.stream);
    revive(block, std::move(pool));
}

void Heap::annotate(const void *address, const std::string &note)
{
    Block block = blocks_.get(address);
    if (block.address == nullptr)
        throw Error(MOOR_ERR_UNKNOWN_POINTER, "only the start of a live block can be annotated");
    history_.record(event_of(Action::ANNOTATE, block), history_.gather(Detail::ALLOCATIONS), &note);
}

void Heap::free_in_general(Block block)
{
    PoolHold pool(block.pool);
    if (block.in_ram)
        offload(block.device)->count_in_ram(-static_cast<int64_t>(rounded(block.requested)));
    if (block.noted || history_.wanted())
        before_free(block);
    // PyTorch waits for the device before it gives up a released pool's memory, so programs use
    // a graph's outputs on any stream.
    bool released = pool && pool->released;
    check(moor_free(context_, block.address,
                    released ? MOOR_STREAM_UNKNOWN : touchable_stream(block)));
}

void Heap::before_free(const Block &block)
{
    std::unique_lock<std::mutex> hold(foreign_lock_);
    auto uses = foreign_uses_.extract(block.address);
    hold.unlock();
    if (uses) {
        for (const Stream &stream : uses.mapped())
            check(moor_use(context_, block.address, streams_.follower(stream)));
    }

    Context allocated = history_.forget(block.address);
    Context freed = history_.gather(Detail::FREES);
    for (Action action : {Action::FREE_REQUESTED, Action::FREE_COMPLETED})
        history_.record(event_of(action, block), freed ? freed : allocated);
}

void Heap::use(void *address, const Stream &stream)
{
    Block block = blocks_.get(address);
    if (block.address == nullptr)
        throw Error(MOOR_ERR_UNKNOWN_POINTER, "record_stream on memory that is not allocated");
    if (offload(block.device) != nullptr &&
        (stream.device != block.device || stream.native != moor_stream_native(block.stream)))
        blocks_.share(address);
    if (!streams_.needs_follower(stream, block.device)) {
        if (moor_stream *resolved = stream_for(block.pool, stream); resolved != block.stream)
            check(moor_use(context_, address, resolved));
        return;
    }
    blocks_.note(address);
    std::lock_guard<std::mutex> hold(foreign_lock_);
    add_once(foreign_uses_[address], stream);
}

void Heap::empty_cache(PoolId id)
{
    for (int index = 0; index < device_count(); index++) {
        Device *device = opened(index);
        if (device == nullptr)
            continue;
        device->layout.update();
        size_t left = device->pools.sweep(id);
        size_t cached = stats_of(device->pool).cached;
        if (id == PoolId{} || left != 0)
            check_trim(
                moor_pool_trim(device->pool, id == PoolId{} ? 0 : cached - std::min(cached, left)));
        device->layout.update(history_.gather(Detail::FREES));
    }
}

void Heap::set_limit(int index, std::optional<size_t> bytes)
{
    Device &device = open(index);
    size_t limit = bytes ? std::max<size_t>(*bytes, 1) : device.first_limit;
    if (device.first_limit != 0)
        limit = std::min(limit, device.first_limit);
    device.layout.update();
    device.pools.limit().set(limit, bytes.has_value());
    if (device.offload)
        device.offload->reconsider();
}

Statistics Heap::statistics(int index)
{
    Statistics statistics;
    if (Device *device = opened(index)) {
        statistics.live = blocks_.counts(index);
        device->layout.fill(statistics);
        statistics.retries = device->retries;
        statistics.failures = device->failures;
    }
    return statistics;
}

void Heap::reset_statistics(int index, Reset what)
{
    Device *device = opened(index);
    if (device == nullptr)
        return;
    blocks_.reset_counts(index, what);
    device->layout.reset_counts(what);
    if (what == Reset::TOTALS)
        device->retries = device->failures = 0;
}

size_t Heap::reserved(int device)
{
    return open(device).layout.reserved();
}

moor_stats Heap::pool_stats(int device)
{
    return stats_of(open(device).pool);
}

// So that the pages that were there before do not pass for new ones.
void Heap::update_layouts()
{
    for (int index = 0; index < device_count(); index++) {
        if (Device *device = opened(index))
            device->layout.update();
    }
}

void Heap::configure_history(const History::Settings &settings, bool clear)
{
    update_layouts();
    history_.configure(settings, clear);
}

void Heap::attach_tracker(History::Tracker tracker)
{
    update_layouts();
    history_.attach(std::move(tracker));
}

} // namespace moorage_torch
