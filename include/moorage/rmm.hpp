/* An RMM memory resource on the default context's default device pool, so that RAPIDS shares one
 * heap and one limit with the other adapters. Its use is counted as the client "rmm". C++17.
 * As with cudaMalloc, cudaDeviceEnablePeerAccess is all that another device needs.
 *
 *     static moorage::rmm_resource resource;
 *     rmm::mr::set_current_device_resource(&resource);   // from RMM 26.06 on: (resource)
 */
#ifndef MOORAGE_RMM_HPP
#define MOORAGE_RMM_HPP

#include <moorage/client.h>
#include <moorage/pool.h>
#include <moorage/stream.h>

#include <rmm/cuda_device.hpp>
#include <rmm/error.hpp>

/* RMM moved its base class, and then dropped it for the concepts of cuda::mr. */
#if __has_include(<rmm/mr/device_memory_resource.hpp>)
#include <rmm/mr/device_memory_resource.hpp>
#define MOOR_RMM_HAS_BASE
#elif __has_include(<rmm/mr/device/device_memory_resource.hpp>)
#include <rmm/mr/device/device_memory_resource.hpp>
#define MOOR_RMM_HAS_BASE
#else
#include <cuda/memory_resource>
#include <cuda/stream>
#endif

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

namespace moorage
{
namespace detail
{

template <typename Error>
void check(moor_status status)
{
    if (status != MOOR_OK)
        throw Error(std::string("moorage: ") + moor_error_message());
}

/* The streams that have an rmm_attachment. Each lies within a few slots of its handle's hash. */
class attachments
{
  public:
    struct slot {
        std::atomic<cudaStream_t> native;
        std::atomic<moor_stream *> stream;
    };

    /* Null if no slot is free, and the stream then stays raw. */
    static slot *claim(cudaStream_t native) noexcept
    {
        for (slot *at = first(native), *end = at + probes; at != end; at++) {
            cudaStream_t vacant = nullptr;
            if (at->native.compare_exchange_strong(vacant, native))
                return at;
        }
        return nullptr;
    }

    static moor_stream *find(cudaStream_t native) noexcept
    {
        for (slot *at = first(native), *end = at + probes; native != nullptr && at != end; at++) {
            moor_stream *stream = at->native == native ? at->stream.load() : nullptr;
            if (stream != nullptr)
                return stream;
        }
        return moor_stream_raw(native);
    }

  private:
    static constexpr unsigned hash_bits = 10;
    static constexpr unsigned probes = 8;

    static slot *first(cudaStream_t native) noexcept
    {
        static std::array<slot, (1U << hash_bits) + probes> slots{};
        auto number = static_cast<std::uint64_t>(reinterpret_cast<std::uintptr_t>(native));
        return &slots[number * 0x9E3779B97F4A7C15 >> (64 - hash_bits)];
    }
};

class rmm_heap
{
  public:
    explicit rmm_heap(int device) : device_(device)
    {
        check<rmm::logic_error>(moor_context_default(&context_));
        if (std::string(moor_backend_name(context_)) != "cuda")
            throw rmm::logic_error("moorage: RMM needs the cuda backend");
        check<rmm::logic_error>(moor_pool_default(context_, MOOR_DEVICE, device, &pool_));
        check<rmm::logic_error>(moor_client_get(context_, "rmm", &client_));
        grant_peers();
    }

    /* What the handle 0 means depends on how the caller is compiled. */
    static moor_stream *stream_of(cudaStream_t stream) noexcept
    {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
        if (stream == nullptr)
            return MOOR_STREAM_PER_THREAD;
#endif
        return attachments::find(stream);
    }

    void *take(moor_stream *stream, std::size_t size, std::size_t alignment) const
    {
        void *pointer = nullptr;
        moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
        options.alignment = alignment;
        moor_status status = alignment == MOOR_MIN_ALIGNMENT
                                 ? moor_alloc(pool_, size, stream, &pointer)
                                 : moor_alloc_with(pool_, size, stream, &options, &pointer);
        if (status == MOOR_ERR_OUT_OF_MEMORY || status == MOOR_ERR_TOO_LARGE)
            check<rmm::out_of_memory>(status);
        check<rmm::bad_alloc>(status);
        (void)moor_client_count(client_, MOOR_DEVICE, device_, static_cast<std::ptrdiff_t>(size));
        return pointer;
    }

    /* RMM has no way to hear of a failure here. The block then stays live, and counted. */
    void give(moor_stream *stream, void *pointer, std::size_t size) const noexcept
    {
        moor_status status = moor_free(context_, pointer, stream);
        if (pointer != nullptr && (status == MOOR_OK || status == MOOR_ERR_OVERRUN))
            (void)moor_client_count(client_, MOOR_DEVICE, device_,
                                    -static_cast<std::ptrdiff_t>(size));
    }

    bool operator==(const rmm_heap &other) const noexcept
    {
        return pool_ == other.pool_;
    }

  private:
    /* The driver's peer switch leaves mapped pages out, and nobody tells us when it is flipped.
     * Only pools in use are granted, since opening one starts its device. */
    void grant_peers() const
    {
        std::uint64_t owners = std::uint64_t{1} << device_;
        auto note_owner = [](void *user, const moor_client_use *use) {
            if (use->kind == MOOR_DEVICE)
                *static_cast<std::uint64_t *>(user) |= std::uint64_t{1} << use->device;
            return 0;
        };
        check<rmm::logic_error>(moor_client_walk(context_, note_owner, &owners));
        for (int owner = 0; owner < moor_device_count(context_); owner++) {
            if ((owners >> owner & 1) != 0)
                grant_peers_of(owner);
        }
    }

    void grant_peers_of(int owner) const
    {
        moor_pool *pool = nullptr;
        moor_pool_info info = MOOR_POOL_INFO_INIT;
        check<rmm::logic_error>(moor_pool_default(context_, MOOR_DEVICE, owner, &pool));
        check<rmm::logic_error>(moor_pool_query(pool, &info));
        if (info.policy != MOOR_POLICY_PAGED)
            return;
        for (int peer = 0; peer < moor_device_count(context_); peer++) {
            moor_status status = moor_pool_grant(pool, peer);
            check<rmm::logic_error>(status == MOOR_ERR_NOT_PEER ? MOOR_OK : status);
        }
    }

    moor_context *context_ = nullptr;
    moor_pool *pool_ = nullptr;
    moor_client *client_ = nullptr;
    int device_;
};

} // namespace detail

/* Attaches a stream (stream.h) for as long as this object lives, so that its frees need no event
 * each. Destroy this before the stream, at a time when no thread allocates or frees on it. The
 * default streams need none, and are ignored. */
class rmm_attachment
{
  public:
    explicit rmm_attachment(cudaStream_t native,
                            rmm::cuda_device_id device = rmm::get_current_cuda_device())
    {
        if (native == nullptr || native == cudaStreamLegacy || native == cudaStreamPerThread)
            return;
        moor_context *context = nullptr;
        detail::check<rmm::logic_error>(moor_context_default(&context));
        detail::check<rmm::logic_error>(
            moor_stream_attach(context, device.value(), native, &stream_));
        slot_ = detail::attachments::claim(native);
        if (slot_ != nullptr)
            slot_->stream = stream_;
    }

    rmm_attachment(const rmm_attachment &) = delete;
    rmm_attachment &operator=(const rmm_attachment &) = delete;

    ~rmm_attachment()
    {
        if (slot_ != nullptr) {
            slot_->stream = nullptr;
            slot_->native = nullptr;
        }
        if (stream_ != nullptr)
            (void)moor_stream_detach(stream_);
    }

  private:
    moor_stream *stream_ = nullptr;
    detail::attachments::slot *slot_ = nullptr;
};

/* Owns nothing: all resources of one device are equal, and may be copied or destroyed at any time.
 * Allocation throws rmm::out_of_memory, or rmm::bad_alloc for any other failure. */
class rmm_resource final
#ifdef MOOR_RMM_HAS_BASE
    : public rmm::mr::device_memory_resource
#endif
{
  public:
    explicit rmm_resource(rmm::cuda_device_id device = rmm::get_current_cuda_device())
        : heap_(device.value())
    {
    }

#ifdef MOOR_RMM_HAS_BASE
  private:
    void *do_allocate(std::size_t size, rmm::cuda_stream_view stream) override
    {
        return heap_.take(detail::rmm_heap::stream_of(stream.value()), size, MOOR_MIN_ALIGNMENT);
    }

    void do_deallocate(void *pointer, std::size_t size,
                       rmm::cuda_stream_view stream) noexcept override
    {
        heap_.give(detail::rmm_heap::stream_of(stream.value()), pointer, size);
    }

    bool do_is_equal(const rmm::mr::device_memory_resource &other) const noexcept override
    {
        const auto *ours = dynamic_cast<const rmm_resource *>(&other);
        return ours != nullptr && ours->heap_ == heap_;
    }
#else
    void *allocate(cuda::stream_ref stream, std::size_t size,
                   std::size_t alignment = MOOR_MIN_ALIGNMENT)
    {
        return heap_.take(detail::rmm_heap::stream_of(stream.get()), size, alignment);
    }

    void deallocate(cuda::stream_ref stream, void *pointer, std::size_t size,
                    std::size_t /*alignment*/ = MOOR_MIN_ALIGNMENT) noexcept
    {
        heap_.give(detail::rmm_heap::stream_of(stream.get()), pointer, size);
    }

    void *allocate_sync(std::size_t size, std::size_t alignment = MOOR_MIN_ALIGNMENT)
    {
        return heap_.take(MOOR_STREAM_IDLE, size, alignment);
    }

    void deallocate_sync(void *pointer, std::size_t size,
                         std::size_t /*alignment*/ = MOOR_MIN_ALIGNMENT) noexcept
    {
        heap_.give(MOOR_STREAM_UNKNOWN, pointer, size);
    }

    bool operator==(const rmm_resource &other) const noexcept
    {
        return heap_ == other.heap_;
    }

    bool operator!=(const rmm_resource &other) const noexcept
    {
        return !(*this == other);
    }

    friend void get_property(const rmm_resource &, cuda::mr::device_accessible) noexcept
    {
    }

  private:
#endif
    detail::rmm_heap heap_;
};

} // namespace moorage

#undef MOOR_RMM_HAS_BASE
#endif
