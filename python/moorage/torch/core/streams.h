// From the streams that PyTorch names to those that Moorage takes.
#ifndef MOORAGE_TORCH_CORE_STREAMS_H
#define MOORAGE_TORCH_CORE_STREAMS_H

#include "runtime.h"

#include <moorage/stream.h>

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace moorage_torch
{

struct Stream {
    int device;
    void *native;
    bool pooled; // known to be one of PyTorch's own, which are never destroyed
};

inline void add_once(std::vector<Stream> &streams, const Stream &stream)
{
    for (const Stream &each : streams) {
        if (each.device == stream.device && each.native == stream.native)
            return;
    }
    streams.push_back(stream);
}

class Streams
{
  public:
    Streams(moor_context *context, const Runtime &runtime);

    // Attached if it is pooled now or ever was, and otherwise raw.
    moor_stream *resolve(const Stream &stream)
    {
        moor_stream *known = nullptr;
        return is_known(stream, known) ? known : meet(stream);
    }

    // Whether it is the default stream or an attached one, which is then set.
    [[gnu::always_inline]] bool is_known(const Stream &stream, moor_stream *&known)
    {
        known = nullptr;
        if (stream.native == nullptr)
            return true;
        Slot &slot = find(stream);
        if (slot.native.load(std::memory_order_acquire) != stream.native)
            return false;
        known = slot.attached;
        return true;
    }

    static bool is_borrowed(moor_stream *stream)
    {
        return stream != nullptr && stream == moor_stream_raw(moor_stream_native(stream));
    }

    // To the library, a default or raw stream is of the block's own device. For another's, this
    // gives an attached stream that comes after all that is queued on it so far.
    moor_stream *follower(const Stream &stream);

    // An attached stream with no work, which takes the place of a raw handle under capture.
    moor_stream *proxy(const Stream &stream);

    // One of the adapter's own.
    moor_stream *create(int device);

    bool needs_follower(const Stream &stream, int block_device)
    {
        moor_stream *resolved = resolve(stream);
        return stream.device != block_device && (resolved == nullptr || is_borrowed(resolved));
    }

  private:
    // PyTorch has up to 128 streams on a device. Past half of this, further ones stay raw.
    static constexpr size_t SLOTS = 512;

    struct Slot {
        std::atomic<void *> native{nullptr}; // set last, and once
        moor_stream *attached = nullptr;
    };

    struct Device {
        std::array<Slot, SLOTS> slots;
        size_t count = 0;
        moor_stream *follower = nullptr;
        std::unordered_map<void *, moor_stream *> proxies;
    };

    Slot &find(const Stream &stream)
    {
        size_t index = reinterpret_cast<uintptr_t>(stream.native) * 0x9e3779b97f4a7c15U >> 32;
        for (;; index++) {
            Slot &slot = devices_[stream.device].slots[index % SLOTS];
            void *native = slot.native.load(std::memory_order_acquire);
            if (native == nullptr || native == stream.native)
                return slot;
        }
    }

    moor_stream *meet(const Stream &stream);

    moor_context *context_;
    Runtime runtime_;
    std::mutex lock_; // guards changes of the devices; slots are read without it
    std::vector<Device> devices_;
};

} // namespace moorage_torch

#endif
