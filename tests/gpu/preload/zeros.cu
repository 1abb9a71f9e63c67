// New memory holds zeros. The driver gives them only in blocks that have their own pages.
#include "transcript.h"

namespace
{

__global__ void occupy(const volatile int *released)
{
    while (*released == 0) {
    }
}

void use(size_t size, bool pinned)
{
    void *block = nullptr;
    SAY(pinned ? cudaMallocHost(&block, size) : cudaMalloc(&block, size));
    SHOW(device_checksum(block, size, nullptr));
    queue_fill(block, size, 1, nullptr);
    SAY(pinned ? cudaFreeHost(block) : cudaFree(block));
}

void use_many()
{
    for (size_t round = 0; round < 60; round++)
        use((2 + round % 7 * round % 40) * MiB + round, round % 3 == 0);
}

// Every multiprocessor is full, and stays so until the allocation has returned.
void allocate_beside_a_waiting_kernel()
{
    int *released = nullptr;
    void *block = nullptr;
    cudaStream_t stream = nullptr;
    SAY(cudaMallocHost(&released, sizeof *released));
    SAY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *released = 0;
    occupy<<<4096, 256, 0, stream>>>(released);
    SAY(cudaMalloc(&block, 4 * MiB));
    *static_cast<volatile int *>(released) = 1;
    queue_fill(block, 2 * MiB, 2, stream);
    SAY(cudaDeviceSynchronize());
    SHOW(device_checksum(block, 4 * MiB, nullptr));
}

} // namespace

void zeros(char **)
{
    void *ordered = nullptr;
    use_many();
    SAY(cudaMallocAsync(&ordered, 256 * MiB, nullptr));
    queue_fill(ordered, 256 * MiB, 3, nullptr);
    SAY(cudaFreeAsync(ordered, nullptr));
    SAY(cudaDeviceSynchronize());
    use_many();
    allocate_beside_a_waiting_kernel();
}
