// Faults, the end of a context, and other processes.
#include "transcript.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

void fault(char **)
{
    void *block, *pinned, *ordered, *fresh;
    SAY(cudaMalloc(&block, 100));
    SAY(cudaMallocHost(&pinned, 100));
    SAY(cudaMallocAsync(&ordered, 100, nullptr));
    queue_fill(nullptr, 100, 0, nullptr);
    SAY(cudaDeviceSynchronize());
    SAY(cudaMalloc(&fresh, 100));
    SAY(cudaMallocHost(&fresh, 100));
    SAY(cudaMallocAsync(&fresh, 100, nullptr));
    SAY(cudaFree(block));
    SAY(cudaFreeHost(pinned));
    SAY(cudaFreeAsync(ordered, nullptr));
}

void reset(char **)
{
    size_t first = 0;
    for (int round = 0; round < 2; round++) {
        char *block, *pinned, *ordered;
        cudaStream_t stream;
        size_t available, capacity;
        cudaPointerAttributes seen{};
        SAY(cudaMemGetInfo(&available, &capacity));
        first = round == 0 ? available : first;
        SHOW(available + GiB > first);
        SAY(cudaStreamCreate(&stream));
        SAY(cudaMalloc(&block, 2 * GiB));
        SAY(cudaMallocHost(&pinned, MiB));
        SAY(cudaMallocAsync(&ordered, MiB, stream));
        queue_fill(ordered, MiB, round, stream);
        SAY(cudaDeviceSynchronize());
        SAY(cudaDeviceReset());
        SAY(cudaPointerGetAttributes(&seen, block));
        SHOW(seen.type);
        SAY(cudaFree(block));
        SHOW(device_checksum(ordered, MiB, nullptr));
        SAY(cudaFreeAsync(ordered, nullptr));
        SAY(cudaDeviceSynchronize());
    }
}

// With the driver's calls alone, so that the runtime holds no retain.
void release(char **)
{
    CUcontext context;
    CUdeviceptr block;
    unsigned flags;
    int active;
    for (int round = 0; round < 2; round++) {
        cuDevicePrimaryCtxRetain(&context, 0);
        cuDevicePrimaryCtxRetain(&context, 0);
        cuCtxSetCurrent(context);
        SHOW(cuMemAlloc(&block, MiB));
        for (int left = 1; left >= 0; left--) {
            SHOW(cuDevicePrimaryCtxRelease(0));
            SHOW(cuDevicePrimaryCtxGetState(0, &flags, &active));
            SHOW(active);
            SHOW(cuMemsetD8(block, 1, MiB));
        }
        SHOW(cuMemAlloc(&block, MiB));
    }
}

__global__ void speak()
{
    printf("somebody waited for this kernel\n");
}

void exits(char **)
{
    void *block;
    SAY(cudaMalloc(&block, 100));
    speak<<<1, 1>>>();
    SAY(cudaDeviceSynchronize());
    for (int i = 0; i < 10; i++)
        queue_delay(nullptr);
    speak<<<1, 1>>>();
}

static void *left_at_exit;

void forks(char **)
{
    char *block, *pinned;
    int status = -1;
    std::atexit([] { SAY(cudaFree(left_at_exit)); });
    SAY(cudaMalloc(&left_at_exit, 100));
    SAY(cudaMalloc(&block, 100));
    SAY(cudaMallocHost(&pinned, 100));
    pinned[0] = 1;
    pid_t child = fork();
    if (child == 0) {
        SHOW(pinned[0]++);
        SAY(cudaFree(block));
        SAY(cudaMalloc(&block, 100));
        _exit(0);
    }
    waitpid(child, &status, 0);
    SHOW(status);
    SHOW(pinned[0]);
    SAY(cudaFree(block));
}

// The receiver adds nothing to the transcript if it runs without the sender's environment. It then
// only has to get an error or the right bytes.
static void send(const cudaIpcMemHandle_t &handle, size_t size, uint64_t sum, char **environment)
{
    std::string words[] = {"/proc/self/exe", "receiver", "", std::to_string(size),
                           environment == environ ? "" : std::to_string(sum)};
    for (unsigned char byte : handle.reserved)
        words[2] += {static_cast<char>('a' + byte / 16), static_cast<char>('a' + byte % 16)};
    char *arguments[] = {words[0].data(), words[1].data(), words[2].data(),
                         words[3].data(), words[4].data(), nullptr};
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environment) == 0)
        waitpid(child, &status, 0);
    SHOW(status);
}

void ipc_receiver(char **arguments)
{
    cudaIpcMemHandle_t handle;
    void *block, *again;
    for (size_t i = 0; i < sizeof handle; i++)
        handle.reserved[i] =
            static_cast<char>((arguments[1][2 * i] - 'a') * 16 + arguments[1][2 * i + 1] - 'a');
    size_t size = std::stoull(arguments[2]);
    cudaError_t opened = cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess);
    if (*arguments[3] != '\0') {
        std::fprintf(stderr, "a receiver without the preload got %d\n", opened);
        std::exit(opened == cudaSuccess &&
                  device_checksum(block, size, nullptr) != std::stoull(arguments[3]));
    }
    if (!SAY(opened))
        return;
    SAY(cudaIpcOpenMemHandle(&again, handle, cudaIpcMemLazyEnablePeerAccess));
    SHOW(again == block);
    SAY(cudaIpcCloseMemHandle(again));
    SHOW(device_checksum(block, size, nullptr));
    describe("import", block, 16);
    queue_fill(block, size, 99, nullptr);
    SAY(cudaDeviceSynchronize());
    SAY(cudaIpcCloseMemHandle(block));
    SAY(cudaIpcCloseMemHandle(block));
}

void ipc(char **)
{
    void *neighbour, *block, *own;
    SAY(cudaMalloc(&neighbour, 1000));
    for (size_t size : {size_t{3000}, 100 * MiB}) {
        cudaIpcMemHandle_t handle, second;
        SAY(cudaMalloc(&block, size));
        queue_fill(block, size, 7, nullptr);
        uint64_t sum = device_checksum(block, size, nullptr);
        SAY(cudaIpcGetMemHandle(&handle, block));
        SAY(cudaIpcGetMemHandle(&second, block));
        SHOW(std::memcmp(&handle, &second, sizeof handle) == 0);
        SAY(cudaIpcOpenMemHandle(&own, handle, cudaIpcMemLazyEnablePeerAccess));
        if (size < MiB) {
            const char *path = std::getenv("LD_LIBRARY_PATH");
            std::string kept = std::string("LD_LIBRARY_PATH=") + (path != nullptr ? path : "");
            char *bare[] = {kept.data(), nullptr};
            send(handle, size, sum, bare);
        }
        send(handle, size, sum, environ);
        SHOW(device_checksum(block, size, nullptr));
        SAY(cudaFree(block));
    }
}
