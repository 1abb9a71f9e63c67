#include "streams.h"

#include "error.h"

namespace moorage_torch
{

Streams::Streams(moor_context *context, const Runtime &runtime)
    : context_(context), runtime_(runtime), devices_(moor_device_count(context))
{
}

moor_stream *Streams::meet(const Stream &stream)
{
    if (!stream.pooled)
        return moor_stream_raw(stream.native);

    std::lock_guard<std::mutex> hold(lock_);
    Slot &slot = find(stream);
    if (slot.native.load() == nullptr) {
        if (2 * devices_[stream.device].count >= SLOTS)
            return moor_stream_raw(stream.native);
        check(moor_stream_attach(context_, stream.device, stream.native, &slot.attached));
        check(moor_stream_set_captures_announced(slot.attached, 1));
        devices_[stream.device].count++;
        slot.native.store(stream.native, std::memory_order_release);
    }
    return slot.attached;
}

moor_stream *Streams::create(int device)
{
    moor_stream *stream = nullptr;
    check(moor_stream_create(context_, device, &stream));
    check(moor_stream_set_captures_announced(stream, 1));
    return stream;
}

moor_stream *Streams::proxy(const Stream &stream)
{
    std::lock_guard<std::mutex> hold(lock_);
    moor_stream *&proxy = devices_[stream.device].proxies[stream.native];
    if (proxy == nullptr)
        proxy = create(stream.device);
    return proxy;
}

moor_stream *Streams::follower(const Stream &stream)
{
    std::lock_guard<std::mutex> hold(lock_);
    moor_stream *&follower = devices_[stream.device].follower;
    if (follower == nullptr)
        follower = create(stream.device);
    runtime_.wait(stream.device, moor_stream_native(follower), stream.native);
    return follower;
}

} // namespace moorage_torch
