#include "transcript.h"

#include <cstring>
#include <map>
#include <string>

namespace
{

__device__ unsigned long long total;

__global__ void fill(unsigned char *bytes, size_t size, unsigned seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x)
        bytes[i] = static_cast<unsigned char>((i * 2654435761U + seed * 40503U) >> 11);
}

__global__ void add_up(const unsigned char *bytes, size_t size)
{
    unsigned long long sum = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x)
        sum += bytes[i] * (i + 1);
    atomicAdd(&total, sum);
}

__global__ void delay()
{
    for (long long start = clock64(); clock64() - start < 200000000;) {
    }
}

} // namespace

bool say(const char *call, int result)
{
    std::printf("%s: %d\n", call, result);
    (void)cudaGetLastError();
    return result == 0;
}

void queue_fill(void *pointer, size_t size, unsigned seed, cudaStream_t stream)
{
    fill<<<128, 256, 0, stream>>>(static_cast<unsigned char *>(pointer), size, seed);
}

void queue_delay(cudaStream_t stream)
{
    delay<<<1, 1, 0, stream>>>();
}

uint64_t device_checksum(const void *pointer, size_t size, cudaStream_t stream)
{
    uint64_t sum = 0;
    cudaMemcpyToSymbolAsync(total, &sum, sizeof sum, 0, cudaMemcpyHostToDevice, stream);
    add_up<<<128, 256, 0, stream>>>(static_cast<const unsigned char *>(pointer), size);
    cudaMemcpyFromSymbolAsync(&sum, total, sizeof sum, 0, cudaMemcpyDeviceToHost, stream);
    return cudaStreamSynchronize(stream) == cudaSuccess ? sum : UINT64_MAX;
}

uint64_t host_checksum(const void *pointer, size_t size)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += static_cast<const unsigned char *>(pointer)[i] * (i + 1);
    return sum;
}

// Tokens, ids and the driver's own mappings differ from run to run, so only their results are
// shown.
static void describe_attribute(int number, const void *base, CUdeviceptr at)
{
    auto attribute = static_cast<CUpointer_attribute>(number);
    const uint64_t unwritten = 0xaaaaaaaaaaaaaaaa;
    uint64_t values[2][2] = {{unwritten}, {unwritten}};
    void *second = values[1];
    CUresult results[] = {cuPointerGetAttribute(values[0], attribute, at),
                          cuPointerGetAttributes(1, &attribute, &second, at)};
    CUcontext context = nullptr;
    CUmemoryPool pool = nullptr;
    cuCtxGetCurrent(&context);
    cuDeviceGetDefaultMemPool(&pool, 0);
    for (int i = 0; i < 2; i++) {
        uint64_t value = values[i][0];
        std::printf(" %d/", results[i]);
        if (value == unwritten)
            std::printf("-");
        else if (value != 0 && (number == 7 || (number >= 18 && number <= 20)))
            std::printf("some");
        else if (value != 0 && (value == address(context) || value == address(pool)))
            std::printf(value == address(pool) ? "pool" : "context");
        else if (value - address(base) < GiB)
            std::printf("base+%llu", value - address(base));
        else if (value >> 32 == unwritten >> 32 || value < GiB)
            std::printf("%#lx", value);
        else
            std::printf("other");
    }
}

void describe(const char *name, const void *base, size_t offset)
{
    CUdeviceptr at = address(base) + offset;
    CUdeviceptr start = address(base);
    size_t size = 0;
    unsigned flags = 0;
    CUmemGenericAllocationHandle page = 0;
    cudaPointerAttributes seen{};
    int range = cuMemGetAddressRange(&start, &size, at);
    int flagged = cuMemHostGetFlags(&flags, reinterpret_cast<void *>(at));
    int retained = cuMemRetainAllocationHandle(&page, reinterpret_cast<void *>(at));
    int known = cudaPointerGetAttributes(&seen, reinterpret_cast<void *>(at));
    std::printf("%s: range %d %lld %zu, flags %d %u, page %d, runtime %d %d %d %d %d\n", name,
                range, range == 0 ? static_cast<long long>(start - address(base)) : 0, size,
                flagged, flags, retained, known, seen.type, seen.device,
                address(seen.devicePointer) == at, address(seen.hostPointer) == at);
    for (int number = 1; number <= 20; number++) {
        if (number == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
            continue;
        std::printf("%s: attribute %d:", name, number);
        describe_attribute(number, base, at);
        std::printf("\n");
    }
}

int main(int argc, char **argv)
{
    const std::map<std::string, Case *> cases = {{"attributes", attributes},
                                                 {"refusals", refusals},
                                                 {"waits", waits},
                                                 {"captures", captures},
                                                 {"textures", textures},
                                                 {"pools", pools},
                                                 {"contexts", contexts},
                                                 {"shortage", shortage},
                                                 {"zeros", zeros},
                                                 {"fault", fault},
                                                 {"reset", reset},
                                                 {"release", release},
                                                 {"fork", forks},
                                                 {"exit", exits},
                                                 {"ipc", ipc},
                                                 {"receiver", ipc_receiver},
                                                 {"random", random_program}};
    int devices = 0;
    if (argc < 2 || cases.count(argv[1]) == 0)
        return 2;
    if (cuInit(0) != CUDA_SUCCESS || cuDeviceGetCount(&devices) != CUDA_SUCCESS || devices == 0)
        return 77;
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    cases.at(argv[1])(argv + 1);
    return 0;
}
