// A seeded program of allocations, kernels, copies and frees on several streams. Each block is used
// in the order of one stream at a time, so every checksum is determined.
#include "transcript.h"

#include <random>
#include <string>
#include <vector>

namespace
{

enum Kind {
    plain,
    by_driver,
    pitched,
    ordered,
    pinned,
    kinds
};

struct Block {
    char *base;
    size_t size;
    Kind kind;
    size_t stream;
};

class Program
{
  public:
    explicit Program(unsigned seed) : random_(seed)
    {
        for (size_t i = 2; i < 5; i++)
            streams_.push_back(new_stream());
        SAY(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    }

    void step()
    {
        size_t choice = below(16);
        if (live_.empty() || (choice < 5 && live_.size() < 48))
            return allocate();
        size_t index = below(live_.size());
        if (choice < 9)
            return release(index);
        if (choice < 11)
            return copy(live_[index]);
        if (choice < 13)
            return hand_over(live_[index], below(streams_.size()));
        if (choice < 15)
            return check(live_[index]);
        replace_stream(2 + below(3));
    }

  private:
    size_t below(size_t bound)
    {
        return random_() % bound;
    }

    cudaStream_t new_stream()
    {
        cudaStream_t stream = nullptr;
        SAY(cudaStreamCreateWithFlags(&stream, below(2)));
        return stream;
    }

    void allocate()
    {
        Block block{nullptr, 1 + below(size_t{64} << below(20)), Kind(below(kinds)),
                    below(streams_.size())};
        size_t pitch = 0;
        if (block.kind == plain)
            SAY(cudaMalloc(&block.base, block.size));
        if (block.kind == by_driver)
            SAY(cuMemAlloc(reinterpret_cast<CUdeviceptr *>(&block.base), block.size));
        if (block.kind == pitched &&
            SAY(cudaMallocPitch(&block.base, &pitch, block.size / 8 + 1, 7)))
            block.size = pitch * 7;
        if (block.kind == ordered)
            SAY(cudaMallocAsync(&block.base, block.size, streams_[block.stream]));
        if (block.kind == pinned)
            SAY(cudaHostAlloc(&block.base, block.size, below(4)));
        std::printf("%zu bytes, %llu past alignment\n", block.size, address(block.base) % 512);
        queue_fill(block.base, block.size, below(1000), streams_[block.stream]);
        live_.push_back(block);
    }

    // Work is left queued on the block, which the free has to respect.
    void release(size_t index)
    {
        Block block = live_[index];
        live_.erase(live_.begin() + static_cast<ptrdiff_t>(index));
        queue_fill(block.base, block.size, 0, streams_[block.stream]);
        if (block.kind == pinned)
            SAY(cudaFreeHost(block.base));
        else if (block.kind == ordered)
            SAY(cudaFreeAsync(block.base, streams_[block.stream]));
        else
            SAY(cudaFree(block.base));
    }

    void copy(Block &block)
    {
        size_t offset = below(block.size / 4 + 1);
        std::vector<char> bytes(block.size - offset);
        bool blocking = below(2) == 0;
        bool named = block.kind != pinned && below(2) == 0;
        if (blocking)
            hand_over(block, 0);
        auto move = [&](void *to, const void *from, cudaMemcpyKind kind) {
            kind = named ? kind : cudaMemcpyDefault;
            if (blocking)
                SAY(cudaMemcpy(to, from, bytes.size(), kind));
            else
                SAY(cudaMemcpyAsync(to, from, bytes.size(), kind, streams_[block.stream]));
            if (block.kind == pinned)
                SAY(cudaStreamSynchronize(streams_[block.stream]));
        };
        if (block.kind == pinned)
            SAY(cudaStreamSynchronize(streams_[block.stream]));
        move(bytes.data(), block.base + offset, cudaMemcpyDeviceToHost);
        SHOW(host_checksum(bytes.data(), bytes.size()));
        move(block.base, bytes.data(), cudaMemcpyHostToDevice);
    }

    void hand_over(Block &block, size_t stream)
    {
        SAY(cudaEventRecord(event_, streams_[block.stream]));
        SAY(cudaStreamWaitEvent(streams_[stream], event_));
        block.stream = stream;
    }

    void check(const Block &block)
    {
        CUdeviceptr base = 0;
        size_t size = 0;
        SHOW(device_checksum(block.base, block.size, streams_[block.stream]));
        SAY(cuMemGetAddressRange(&base, &size, address(block.base) + below(block.size)));
        std::printf("range %d %zu\n", base == address(block.base), size);
    }

    void replace_stream(size_t index)
    {
        for (Block &block : live_) {
            if (block.stream == index)
                hand_over(block, below(2));
        }
        SAY(cudaStreamDestroy(streams_[index]));
        streams_[index] = new_stream();
    }

    std::mt19937_64 random_;
    std::vector<cudaStream_t> streams_{nullptr, cudaStreamPerThread};
    std::vector<Block> live_;
    cudaEvent_t event_ = nullptr;
};

} // namespace

void random_program(char **arguments)
{
    Program program(arguments[1] != nullptr ? std::stoul(arguments[1]) : 0);
    for (int step = 0; step < 2000; step++)
        program.step();
}
