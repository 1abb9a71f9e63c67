// Moorage's resource behind RMM's own reference type, for Python to drive through ctypes.
#include <moorage/rmm.hpp>

#include <rmm/device_buffer.hpp>
#include <rmm/resource_ref.hpp>
#include <rmm/version_config.hpp>

#define OLD_NAMES (RMM_VERSION_MAJOR == 25 && RMM_VERSION_MINOR < 12)

namespace
{

#if OLD_NAMES
using stream_type = rmm::cuda_stream_view;
#else
using stream_type = cuda::stream_ref;
#endif

enum outcome {
    done,
    out_of_memory,
    other_failure
};

std::string complaint;

template <typename Work>
outcome attempt(Work work)
{
    try {
        work();
        return done;
    } catch (const rmm::out_of_memory &failure) {
        complaint = failure.what();
        return out_of_memory;
    } catch (const std::exception &) {
        return other_failure;
    }
}

moorage::rmm_resource &resource()
{
    static moorage::rmm_resource one{rmm::cuda_device_id{0}};
    return one;
}

} // namespace

extern "C" {

outcome client_alloc(cudaStream_t stream, size_t size, void **pointer)
{
    return attempt([=] {
        rmm::device_async_resource_ref any{resource()};
#if OLD_NAMES
        *pointer = any.allocate_async(size, stream);
#else
        *pointer = any.allocate(stream_type{stream}, size, MOOR_MIN_ALIGNMENT);
#endif
    });
}

void client_free(cudaStream_t stream, size_t size, void *pointer)
{
    rmm::device_async_resource_ref any{resource()};
#if OLD_NAMES
    any.deallocate_async(pointer, size, stream);
#else
    any.deallocate(stream_type{stream}, pointer, size, MOOR_MIN_ALIGNMENT);
#endif
}

moorage::rmm_attachment *client_attach(cudaStream_t stream)
{
    return new moorage::rmm_attachment{stream, rmm::cuda_device_id{0}};
}

void client_detach(moorage::rmm_attachment *attachment)
{
    delete attachment;
}

const char *client_complaint()
{
    return complaint.c_str();
}

bool client_equals_device(int device)
{
    return resource() == moorage::rmm_resource{rmm::cuda_device_id{device}};
}

// Needs a GPU. Takes a device_buffer, writes all of it, reads its last byte and frees it.
outcome client_round_trip(cudaStream_t stream, size_t size, int byte, unsigned char *last)
{
    return attempt([=] {
        rmm::device_buffer buffer{size, stream_type{stream}, resource()};
        RMM_CUDA_TRY(cudaMemsetAsync(buffer.data(), byte, size, stream));
        RMM_CUDA_TRY(cudaMemcpyAsync(last, static_cast<char *>(buffer.data()) + size - 1, 1,
                                     cudaMemcpyDeviceToHost, stream));
        RMM_CUDA_TRY(cudaStreamSynchronize(stream));
    });
}
}
