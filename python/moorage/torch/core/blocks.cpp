#include "blocks.h"

#include <iterator>
#include <thread>

namespace moorage_torch
{
namespace
{

void relax()
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

} // namespace

// Each change of owner moves the counts to another core, which costs more than the section. So
// waiters stay away for longer and longer, and the owner gets several turns in a row.
void SpinLock::contend()
{
    constexpr unsigned FEWEST_PAUSES = 2;
    constexpr unsigned MOST_PAUSES = 512;
    for (unsigned pauses = FEWEST_PAUSES;; pauses = std::min(2 * pauses, MOST_PAUSES)) {
        for (unsigned i = 0; i < pauses; i++)
            relax();
        if (!held_.load(std::memory_order_relaxed) &&
            !held_.exchange(true, std::memory_order_acquire))
            return;
        if (pauses == MOST_PAUSES)
            std::this_thread::yield();
    }
}

void Shard::grow()
{
    constexpr size_t SPARSE_UP_TO = size_t{1} << 16;
    std::vector<Block> former(2 * slots_.size());
    former.swap(slots_);
    shift_--;
    mask_ = slots_.size() - 1;
    // A collision costs a mispredicted branch, so the table is sparser while that is cheap.
    room_ = slots_.size() / (slots_.size() <= SPARSE_UP_TO ? 8 : 4);
    for (const Block &block : former) {
        if (block.address != nullptr)
            slots_[find(block.address)] = block;
    }
}

void Shard::append_to(std::vector<Block> &blocks) const
{
    std::copy_if(slots_.begin(), slots_.end(), std::back_inserter(blocks),
                 [](const Block &block) { return block.address != nullptr; });
}

// Holds a device's lock, and those of the shards that it has stopped.
class Blocks::Stopped
{
  public:
    explicit Stopped(Device &device) : device_(device), hold_(device.lock)
    {
    }

    Stopped(const Stopped &) = delete;
    Stopped &operator=(const Stopped &) = delete;

    ~Stopped()
    {
        while (count_ != 0)
            shards_[--count_]->lock.unlock();
    }

    Shard &stop(Shard &shard)
    {
        shard.lock.lock();
        shards_[count_++] = &shard;
        return shard;
    }

    // Returns the sum of their tallies.
    Tally stop_all()
    {
        Tally sum;
        for (const auto &shard : device_.shards)
            Peaks::gather(sum, stop(*shard).tally);
        return sum;
    }

  private:
    Device &device_;
    std::lock_guard<SpinLock> hold_;
    std::array<Shard *, MOST_SHARDS> shards_;
    size_t count_ = 0;
};

Shard &Blocks::add_route(Block block)
{
    Device &device = devices_[block.device];
    std::lock_guard<SpinLock> hold(device.lock);
    if (const Route *route = route_of(block))
        return *route->shard;
    Shard *&shard = device.by_stream[block.stream];
    if (shard == nullptr && device.shards.size() < MOST_SHARDS)
        shard = device.shards.emplace_back(std::make_unique<Shard>()).get();
    if (shard == nullptr)
        shard = device.shards[device.by_stream.size() % MOST_SHARDS].get();
    Route &route = device.routes.emplace_front(
        Route{gib_of(block.address), block.device, shard, first_route(block.address)});
    // Another device may be adding one too.
    while (!routes_of(block.address).compare_exchange_weak(route.next, &route)) {
    }
    return *shard;
}

// Those that have lent stay stopped. So if all of them leave it short, the block does set a peak.
void Blocks::add_beyond_allowance(Shard &shard, Block block)
{
    Device &device = devices_[block.device];
    Amount amount(block.requested);
    Stopped stopped(device);
    Tally &tally = stopped.stop(shard).tally;
    for (size_t left = device.shards.size(); left != 0 && !tally.fits(amount); left--) {
        device.lender = device.lender + 1 < device.shards.size() ? device.lender + 1 : 0;
        if (Shard &lender = *device.shards[device.lender]; &lender != &shard)
            tally.borrow(stopped.stop(lender).tally, amount);
    }
    device.peaks.raise(tally, amount);
    shard.add(block, amount);
}

std::vector<Block> Blocks::list(int device)
{
    std::vector<Block> blocks;
    {
        Stopped stopped(devices_[device]);
        Count live = devices_[device].peaks.count(stopped.stop_all(), ALL, BLOCKS);
        blocks.reserve(static_cast<size_t>(live.current));
        for (const auto &shard : devices_[device].shards)
            shard->append_to(blocks);
    }
    std::sort(blocks.begin(), blocks.end(),
              [](const Block &a, const Block &b) { return a.address < b.address; });
    return blocks;
}

std::array<LiveCounts, CLASSES> Blocks::counts(int device)
{
    Stopped stopped(devices_[device]);
    Tally sum = stopped.stop_all();
    const Peaks &peaks = devices_[device].peaks;
    std::array<LiveCounts, CLASSES> counts;
    for (Class each : {ALL, SMALL, LARGE})
        counts[each] = {peaks.count(sum, each, BLOCKS), peaks.count(sum, each, ROUNDED),
                        peaks.count(sum, each, REQUESTED)};
    return counts;
}

size_t Blocks::allocated(int device)
{
    Stopped stopped(devices_[device]);
    return static_cast<size_t>(
        devices_[device].peaks.count(stopped.stop_all(), ALL, ROUNDED).current);
}

Count Blocks::lifetime(int device)
{
    Stopped stopped(devices_[device]);
    const Peaks &peaks = devices_[device].peaks;
    return {peaks.count(stopped.stop_all(), ALL, REQUESTED).current, peaks.lifetime()};
}

void Blocks::reset_counts(int device, Reset what)
{
    Stopped stopped(devices_[device]);
    Tally sum = stopped.stop_all();
    Peaks &peaks = devices_[device].peaks;
    if (what == Reset::TOTALS)
        return peaks.reset_totals(sum);
    for (const auto &shard : devices_[device].shards)
        peaks.reset_peaks(shard->tally);
}

} // namespace moorage_torch
