// PyTorch's pinned host allocator, called as its tensors and copies call it.
#include "pinned/warm.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAStream.h>

int main()
{
    return bench::report_failures([] {
        c10::Stream stream = c10::cuda::getStreamFromPool();
        at::HostAllocator *allocator = at::getHostAllocator(at::kCUDA);
        if (allocator == nullptr)
            throw std::runtime_error("PyTorch has no host allocator for CUDA");
        bench::report_warm(
            [&](size_t size) { allocator->allocate(size).clear(); },
            [&](size_t size) {
                c10::DataPtr block = allocator->allocate(size);
                if (!allocator->record_event(block.get(), block.get_context(), stream))
                    throw std::runtime_error("PyTorch does not know its own block");
            });
    });
}
