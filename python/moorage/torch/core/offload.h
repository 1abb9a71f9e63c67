// Moves one device's saved activations to RAM, as far as a shortage needs, and back ahead of their
// use. A storage leaves only while nothing but autograd's saved tensors refers to it. So nobody can
// read or change it until one of them is unpacked, which brings it back.
#ifndef MOORAGE_TORCH_CORE_OFFLOAD_H
#define MOORAGE_TORCH_CORE_OFFLOAD_H

#include "forecast.h"
#include "streams.h"

#include <chrono>
#include <functional>
#include <map>

namespace moorage_torch
{

class Heap;
struct Activation;

// A tensor that autograd has saved.
class Saved
{
  public:
    // Its block, if it still has that storage, nobody else has this tensor, and the storage has
    // just so many tensors. Otherwise NULL.
    virtual void *private_block(const void *storage, size_t tensors) const = 0;
    // Frees the storage's block.
    virtual void vacate() = 0;
    // Gives the storage a new one, and returns that. The allocation may destroy this tensor.
    virtual void *refill(size_t size, const Stream &stream) = 0;

  protected:
    ~Saved() = default;

  private:
    friend class Offload;
    std::shared_ptr<Activation> activation_;
};

// A storage that saved tensors have. It has its block, a copy in RAM, or both.
struct Activation {
    uint64_t order;
    const void *storage;
    Stream stream;
    std::vector<Saved *> tensors;
    size_t size = 0; // once it has a copy
    void *copy = nullptr;
    bool away = false;
    bool stays = false;
    Marker transfer{}; // the last copy to or from its block, while it has both
};

// In bytes, for the step since the last one. moorage.torch has the same layout.
struct StepReport {
    int64_t shortfall; // what lay on pages in RAM although all that could leave had left
    int64_t room;      // what was never needed, even with nothing away
    int64_t stranded;  // what lies in RAM now without having asked to
    int64_t captured;  // whether a graph may ever have taken a tensor's address
};

class Offload
{
  public:
    Offload(Heap &heap, const Runtime &runtime, int device);

    // Whether saves are worth telling of. Those of a job with plenty of room are not.
    bool watching() const
    {
        return has_been_short() || half_full_.load(std::memory_order_relaxed);
    }

    bool has_been_short() const
    {
        return short_.load(std::memory_order_relaxed);
    }

    // `storage` is of `size` bytes, and ready on `stream`. A save is `nested` in a backward pass.
    void save(Saved &tensor, const void *storage, size_t size, const Stream &stream, bool nested);
    // Makes it ready on `stream`, and calls `take` while it cannot leave.
    void unpack(Saved &tensor, const Stream &stream, const std::function<void()> &take);
    // While it still has its storage.
    void forget(Saved &tensor);

    void before_allocation(size_t size);
    // After that has failed. Returns whether it has freed anything.
    bool make_way(size_t size);
    void note_spill(size_t size);
    // Of PyTorch's blocks that have asked for RAM.
    void count_in_ram(int64_t change);

    // A graph keeps addresses, so all that has been saved returns, and stays.
    void before_capture();
    // After a change of the limit.
    void reconsider();
    StepReport report(bool step_ends);

  private:
    using Hold = std::unique_lock<std::recursive_mutex>;
    using Activations = std::map<uint64_t, std::shared_ptr<Activation>>; // oldest first

    Hold hold();
    int64_t live() const;
    int64_t budget() const;
    int64_t stranded() const;
    void widen_margin(int64_t full);
    void measure();
    void begin_step();
    bool send(Activation &activation);
    bool send_oldest(uint64_t from);
    void send_ahead();
    bool release_oldest();
    bool make_room(size_t size);
    void fetch(const std::shared_ptr<Activation> &activation);
    void fetch_ahead();
    void drop_copy(Activation &activation);
    Marker transfer(const Activation &activation, void *to, const void *from);

    Heap &heap_;
    Runtime runtime_;
    int device_;
    moor_pool *pool_ = nullptr;
    std::atomic<bool> half_full_{false};
    std::atomic<bool> short_{false};   // an allocation has ever failed
    std::atomic<int64_t> capacity_{0}; // what the device can give PyTorch; 0 until measured
    std::atomic<int64_t> in_ram_{0};

    // Guards the rest, and the activations. It is outermost, and held while blocks are allocated
    // and freed, which may destroy saved tensors.
    std::recursive_mutex lock_;
    moor_stream *side_ = nullptr;
    std::unordered_map<const void *, std::shared_ptr<Activation>> by_storage_;
    Activations here_;   // that may leave, and have no copy
    Activations copied_; // that have both
    Activations away_;
    int64_t copy_bytes_ = 0;
    int64_t away_bytes_ = 0;
    uint64_t saves_ = 0;
    uint64_t unsent_from_ = 0; // older ones could not be sent ahead in this step
    bool unpacked_ = false;    // since the step began
    Forecast forecast_;
    std::chrono::steady_clock::time_point measured_;
    int64_t margin_ = 0;  // what placement has been seen to lose
    int64_t largest_ = 0; // allocation in this step
    int64_t peak_ = 0;    // of the demand since the last report
    int64_t shortfall_ = 0;
    bool captured_ = false;
};

} // namespace moorage_torch

#endif
