// Each subject on which a program could tell Moorage's memory from the driver's.
#include "transcript.h"

#include <algorithm>
#include <thread>
#include <vector>

void attributes(char **)
{
    char *small, *large, *ordered, *pinned, *portable, *pitched;
    size_t pitch;
    SAY(cudaMalloc(&small, 1000));
    SAY(cudaMalloc(&large, 70 * MiB + 5));
    SAY(cudaMallocAsync(&ordered, 3000, nullptr));
    SAY(cudaMallocHost(&pinned, 5000));
    SAY(cudaHostAlloc(&portable, 3 * MiB, cudaHostAllocPortable));
    SAY(cudaMallocPitch(&pitched, &pitch, 700, 9));
    SAY(cudaDeviceSynchronize());
    SHOW(pitch);
    SHOW(address(large) % (2 * MiB));
    describe("small", small, 999);
    describe("past small", small, 1000);
    describe("large", large, 69 * MiB);
    describe("ordered", ordered, 8);
    describe("pinned", pinned, 4999);
    describe("portable", portable, 0);
    describe("pitched", pitched, 0);
    unsigned yes = 1;
    for (char *each : {small, ordered, pinned}) {
        unsigned answer = 0;
        SAY(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address(each)));
        SAY(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address(each)));
        SHOW(answer);
    }
    unsigned long long ids[2];
    for (auto &id : ids) {
        SAY(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address(small)));
        SAY(cudaFree(small));
        SAY(cudaMalloc(&small, 1000));
    }
    SHOW(ids[0] != ids[1]);
    SAY(cudaFree(large));
    SAY(cudaFreeHost(portable));
    describe("freed", large, 0);
    describe("freed pinned", portable, 0);
}

void refusals(char **)
{
    char *block, *other, *pinned, *ordered;
    CUdeviceptr raw;
    size_t pitch;
    cudaIpcMemHandle_t handle;
    std::vector<char> pageable(16 * MiB);
    SAY(cudaMalloc(&block, 0));
    SAY(cuMemAlloc(&raw, 0));
    SAY(cuMemAlloc(nullptr, 8));
    SAY(cudaMalloc(&block, size_t{1} << 42));
    SAY(cudaMalloc(&block, SIZE_MAX));
    SAY(cudaMallocAsync(&block, size_t{1} << 42, nullptr));
    SAY(cuMemAllocAsync(&raw, 0, nullptr));
    SAY(cuMemAllocPitch(&raw, &pitch, 100, 4, 3));
    SAY(cuMemAllocPitch(&raw, &pitch, 0, 4, 4));
    SAY(cudaHostAlloc(&pinned, 8, 0x100));
    SAY(cudaMalloc(&block, 1000));
    SAY(cudaMalloc(&other, 8 * MiB - 100));
    SAY(cudaMallocHost(&pinned, 1000));
    SAY(cudaMallocAsync(&ordered, 1000, nullptr));
    SAY(cudaFree(block + 8));
    SAY(cudaFreeAsync(block + 8, nullptr));
    SAY(cudaFree(pageable.data()));
    SAY(cudaFreeHost(block));
    SAY(cudaFreeHost(pinned + 8));
    SAY(cudaFree(pinned));
    SAY(cudaFreeAsync(pinned, nullptr));
    SAY(cudaHostUnregister(pinned));
    SAY(cudaHostRegister(pinned, 1000, 0));
    SAY(cudaHostUnregister(block));
    SAY(cudaHostRegister(block, 1000, 0));
    SAY(cudaIpcGetMemHandle(&handle, ordered));
    SAY(cudaIpcGetMemHandle(&handle, pinned));
    SAY(cudaIpcCloseMemHandle(block));
    SAY(cudaMemcpy(block, pageable.data(), 1001, cudaMemcpyHostToDevice));
    SAY(cudaMemcpy(pageable.data(), block + 1, 1000, cudaMemcpyDefault));
    SAY(cudaMemcpy(other, block, 1001, cudaMemcpyDeviceToDevice));
    SAY(cudaMemcpy(other, pinned, 1001, cudaMemcpyHostToDevice));
    SAY(cudaMemcpy(other, pageable.data(), 8 * MiB, cudaMemcpyHostToDevice));
    SAY(cudaMemcpy(ordered, pageable.data(), 1001, cudaMemcpyHostToDevice));
    SAY(cudaMemset(block, 0, 1001));
    SAY(cudaMemset(ordered, 0, 1001));
    SAY(cudaMemsetAsync(other, 0, 8 * MiB, nullptr));
    SAY(cudaFree(other));
    SAY(cudaFree(other));
    SAY(cudaMemset(other, 0, 8));
    SAY(cudaFreeAsync(block, nullptr));
    SAY(cudaFree(ordered));
    SAY(cudaFreeHost(pinned));
    SAY(cudaFreeHost(pinned));
    SAY(cudaDeviceSynchronize());
}

void waits(char **)
{
    cudaStream_t stream;
    void *block;
    SAY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    auto finished_after = [&](const char *name, auto call) {
        queue_delay(stream);
        say(name, call());
        SAY(cudaStreamQuery(stream));
        SAY(cudaDeviceSynchronize());
    };
    for (size_t size : {size_t{100}, 4 * MiB}) {
        SAY(cudaMalloc(&block, size));
        finished_after("free", [&] { return cudaFree(block); });
        SAY(cudaMallocHost(&block, size));
        finished_after("free of pinned", [&] { return cudaFreeHost(block); });
        SAY(cudaMallocAsync(&block, size, stream));
        finished_after("ordered free", [&] { return cudaFreeAsync(block, stream); });
        SAY(cudaMallocAsync(&block, size, stream));
        SAY(cudaDeviceSynchronize());
        finished_after("free of ordered", [&] { return cudaFree(block); });
    }
}

void captures(char **)
{
    cudaStream_t created;
    char *kept, *scratch, *spare, *older;
    SAY(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    SAY(cudaMalloc(&kept, MiB));
    SHOW(device_checksum(kept, 0, created));
    queue_fill(kept, MiB, 0, created);
    for (cudaStream_t stream : {created, cudaStreamPerThread}) {
        for (auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                          cudaStreamCaptureModeRelaxed}) {
            for (int deed = 0; deed < 6; deed++) {
                cudaGraph_t graph = nullptr;
                cudaGraphExec_t runnable;
                std::printf("-- mode %d, deed %d\n", mode, deed);
                SAY(cudaMalloc(&spare, 4 * MiB));
                SAY(cudaMallocAsync(&older, 100, stream));
                SAY(cudaStreamBeginCapture(stream, mode));
                SAY(cudaMallocAsync(&scratch, MiB, stream));
                queue_fill(scratch, MiB, deed, stream);
                SAY(cudaMemcpyAsync(kept, scratch, MiB, cudaMemcpyDefault, stream));
                SAY(cudaFreeAsync(scratch, stream));
                if (deed == 1)
                    SAY(cudaMalloc(&scratch, 100));
                if (deed == 2 && SAY(cudaFree(spare)))
                    spare = nullptr;
                if (deed == 3)
                    std::thread([&] { spare = SAY(cudaFree(spare)) ? nullptr : spare; }).join();
                if (deed == 4 && SAY(cudaFreeAsync(older, stream)))
                    older = nullptr;
                if (deed == 5)
                    SAY(cudaMallocHost(&scratch, 100));
                if (SAY(cudaStreamEndCapture(stream, &graph)) &&
                    SAY(cudaGraphInstantiate(&runnable, graph))) {
                    SAY(cudaGraphLaunch(runnable, stream));
                    SHOW(device_checksum(kept, MiB, stream));
                    SAY(cudaGraphExecDestroy(runnable));
                    SAY(cudaGraphDestroy(graph));
                }
                SAY(cudaFree(spare));
                SAY(cudaFreeAsync(older, stream));
            }
        }
    }
}

__global__ void read_texture(cudaTextureObject_t texture, bool flat, unsigned *out, int width)
{
    int x = static_cast<int>(threadIdx.x), y = static_cast<int>(blockIdx.x);
    out[y * blockDim.x + x] =
        flat ? tex1Dfetch<unsigned>(texture, y * width + x) : tex2D<unsigned>(texture, x * 3, y);
}

void textures(char **)
{
    for (int width : {129, 1000, 50000}) {
        const int height = 512;
        char *odd, *image;
        unsigned *out;
        size_t pitch;
        SAY(cudaMalloc(&odd, 1));
        SAY(cudaMallocPitch(&image, &pitch, width * sizeof *out, height));
        SAY(cudaMalloc(&out, height * 32 * sizeof *out));
        SHOW(pitch);
        queue_fill(image, pitch * height, width, nullptr);
        for (bool flat : {true, false}) {
            cudaResourceDesc memory{};
            cudaTextureDesc how{};
            cudaTextureObject_t texture;
            auto format = cudaCreateChannelDesc<unsigned>();
            memory.resType = flat ? cudaResourceTypeLinear : cudaResourceTypePitch2D;
            if (flat)
                memory.res.linear = {image, format, pitch * height};
            else
                memory.res.pitch2D = {image, format, static_cast<size_t>(width), height, pitch};
            if (!SAY(cudaCreateTextureObject(&texture, &memory, &how, nullptr)))
                continue;
            read_texture<<<height, 32>>>(texture, flat, out, width);
            SHOW(device_checksum(out, height * 32 * sizeof *out, nullptr));
            SAY(cudaDestroyTextureObject(texture));
        }
        std::vector<char> rows(size_t{100} * height);
        SAY(cudaMemcpy2D(rows.data(), 100, image, pitch, 100, height, cudaMemcpyDeviceToHost));
        SHOW(host_checksum(rows.data(), rows.size()));
    }
}

void pools(char **)
{
    cudaMemPool_t usual, own;
    cudaMemPoolProps properties{};
    void *plain, *blocks[3];
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    SAY(cudaMalloc(&plain, 100));
    SAY(cudaDeviceGetDefaultMemPool(&usual, 0));
    SAY(cudaMemPoolCreate(&own, &properties));
    auto show = [&] {
        SAY(cudaDeviceSynchronize());
        for (cudaMemPool_t pool : {usual, own}) {
            uint64_t used = 0, peak = 0, reserved = 0;
            cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
            cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &peak);
            cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved);
            std::printf("used %lu, peak %lu, within reserved %d\n", used, peak, used <= reserved);
        }
    };
    SAY(cudaMallocAsync(&blocks[0], 1000, nullptr));
    SAY(cudaMallocFromPoolAsync(&blocks[1], 5 * MiB, usual, nullptr));
    SAY(cudaDeviceSetMemPool(0, own));
    SAY(cudaMallocAsync(&blocks[2], 3000, nullptr));
    show();
    SAY(cudaFreeAsync(blocks[1], nullptr));
    SAY(cudaFreeAsync(blocks[2], nullptr));
    show();
    uint64_t zero = 0;
    SAY(cudaMemPoolSetAttribute(usual, cudaMemPoolAttrUsedMemHigh, &zero));
    SAY(cudaMemPoolTrimTo(usual, 0));
    show();
    SAY(cudaMemPoolDestroy(own));
    SAY(cudaMallocAsync(&blocks[1], 7000, nullptr));
    show();
}

void contexts(char **)
{
    char *blocks[3], *pinned, *ordered;
    CUcontext own;
    CUdeviceptr inside;
    CUstream stream;
    for (char *&block : blocks)
        SAY(cudaMalloc(&block, MiB));
    SAY(cudaMallocHost(&pinned, MiB));
    SAY(cudaMallocAsync(&ordered, MiB, nullptr));
    queue_fill(blocks[0], MiB, 1, nullptr);
    SAY(cudaDeviceSynchronize());
    std::thread([&] {
        SAY(cuMemAlloc(&inside, 8));
        SAY(cuMemFree(address(blocks[2])));
    }).join();
    SAY(cuCtxCreate(&own, nullptr, 0, 0));
    SAY(cuStreamCreate(&stream, 0));
    SAY(cuMemAlloc(&inside, MiB));
    SAY(cuMemcpyDtoD(inside, address(blocks[0]), MiB));
    SAY(cuMemcpyDtoH(pinned, inside, MiB));
    SHOW(host_checksum(pinned, MiB));
    SAY(cuMemFree(address(blocks[1])));
    SAY(cuMemFreeAsync(address(ordered), stream));
    SAY(cuCtxDestroy(own));
    SHOW(device_checksum(blocks[0], MiB, nullptr));

    int devices = 0, reaches = 0;
    SAY(cudaGetDeviceCount(&devices));
    if (devices > 1 && SAY(cudaDeviceCanAccessPeer(&reaches, 1, 0)) && reaches != 0) {
        SAY(cudaSetDevice(1));
        SAY(cudaDeviceEnablePeerAccess(0, 0));
        SHOW(device_checksum(blocks[0], MiB, nullptr));
    }
}

static size_t free_bytes()
{
    size_t available = 0, capacity;
    SAY(cudaMemGetInfo(&available, &capacity));
    return available;
}

// All that is reported free can be had through a call that Moorage does not serve.
void shortage(char **)
{
    const size_t step = 256 * MiB;
    void *block;
    SAY(cudaFree(nullptr));
    size_t before = free_bytes();
    size_t size = before / 64 / step * step + step;
    SAY(cudaMalloc(&block, size));
    SHOW((before - free_bytes() + step / 2) / step == size / step);
    SAY(cudaFree(block));
    SHOW(free_bytes() + step / 4 > before);
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    std::vector<CUmemGenericAllocationHandle> pages;
    for (CUmemGenericAllocationHandle page; cuMemCreate(&page, step, &properties, 0) == 0;)
        pages.push_back(page);
    SHOW((pages.size() + 2) * step > before);
    SAY(cudaMalloc(&block, 2 * step));
    std::for_each(pages.begin(), pages.end(), cuMemRelease);
    SAY(cudaMalloc(&block, 2 * step));
}
