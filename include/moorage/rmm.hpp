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

#include <cstddef>
#include <cstdint>
#include <string>

namespace moorage
{
namespace detail
{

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
        return moor_stream_raw(stream);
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
    template <typename Error>
    static void check(moor_status status)
    {
        if (status != MOOR_OK)
            throw Error(std::string("moorage: ") + moor_error_message());
    }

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
