// Scattered blocks between a pinned pool and a tensor for each layer, and the ways to move them.
#ifndef BENCH_COPY_SCENE_H
#define BENCH_COPY_SCENE_H

#include "common/device.h"
#include "common/heap.h"
#include "common/sizes.h"

#include <moorage/copy.h>
#include <moorage/pool.h>
#include <moorage/stream.h>

#include <algorithm>
#include <cstring>
#include <functional>

namespace bench
{

inline void fill_at_random(char *bytes, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size; at += sizeof seed) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        std::memcpy(bytes + at, &seed, sizeof seed);
    }
}

// In the shape that Moorage takes and in the driver's, so that neither is charged for converting.
struct Batch {
    bool to_device;
    size_t bytes;
    std::vector<moor_transfer> transfers;
    std::vector<void *> to;
    std::vector<const void *> from;
    std::vector<size_t> sizes;
    std::vector<size_t> host_offsets;
    std::vector<size_t> device_offsets;
};

class Scene
{
  public:
    static constexpr size_t SIZE = 256 * MiB;
    static constexpr size_t LAYERS = 16;
    static constexpr size_t LAYER = SIZE / LAYERS;

    Scene() : heap_("cuda"), native(first_streams(1)[0])
    {
        moor_pool *growing = nullptr;
        moor_pool_options fixed = MOOR_POOL_OPTIONS_INIT;
        fixed.kind = MOOR_PINNED;
        fixed.size = SIZE;
        check(moor_stream_attach(context(), 0, native, &stream));
        check(moor_pool_create(context(), &fixed, &pinned_));
        check(moor_pool_region(pinned_, reinterpret_cast<void **>(&host), &fixed.size));
        divide_host(SIZE);
        check(moor_pool_default(context(), MOOR_PINNED, 0, &growing));
        for (char **block : {&pattern_, &read_back_})
            check(moor_alloc(growing, SIZE, stream, reinterpret_cast<void **>(block)));
        fill_at_random(pattern_, SIZE, 1);
        for (char *&layer : layers_)
            layer = static_cast<char *>(device_block(LAYER));
    }

    moor_context *context() const
    {
        return heap_.context();
    }

    void *device_block(size_t size)
    {
        return heap_.allocate(size, stream);
    }

    // Makes the host's memory blocks of that size, which no stream has used yet.
    void divide_host(size_t size)
    {
        for (void *block : host_blocks_)
            heap_.free(block, MOOR_STREAM_IDLE);
        host_blocks_.resize(SIZE / size);
        for (void *&block : host_blocks_)
            check(moor_alloc(pinned_, size, MOOR_STREAM_IDLE, &block));
    }

    Batch scatter(bool to_device, size_t block, size_t count) const
    {
        Batch batch = {to_device, block * count, {}, {}, {}, {}, {}, {}};
        batch.host_offsets = offsets(block, count, 1);
        batch.device_offsets = offsets(block, count, 2);
        for (size_t i = 0; i < count; i++) {
            char *to = layers_[batch.device_offsets[i] / LAYER] + batch.device_offsets[i] % LAYER;
            char *from = host + batch.host_offsets[i];
            if (!to_device)
                std::swap(to, from);
            batch.transfers.push_back({to, from, block});
            batch.to.push_back(to);
            batch.from.push_back(from);
            batch.sizes.push_back(block);
        }
        return batch;
    }

    void by_moorage(const Batch &batch, moor_batch_method method = MOOR_BATCH_DEFAULT,
                    unsigned width = 0) const
    {
        moor_batch_options options = MOOR_BATCH_OPTIONS_INIT;
        options.method = method;
        options.width = width;
        check(moor_copy_batch(context(), batch.transfers.data(), batch.transfers.size(), stream,
                              &options));
    }

    // Gives the source a pattern and the destination zeros, moves the blocks, and compares them.
    void verify(const Batch &batch, const std::function<void()> &move)
    {
        set_layers(batch.to_device ? pattern_ : nullptr);
        read_layers(host);
        set_layers(batch.to_device ? nullptr : pattern_);
        move();
        read_layers(read_back_);
        for (size_t i = 0; i < batch.sizes.size(); i++) {
            if (std::memcmp(host + batch.host_offsets[i], read_back_ + batch.device_offsets[i],
                            batch.sizes[i]) != 0)
                throw std::runtime_error("a block arrived with wrong bytes");
        }
    }

  private:
    void set_layers(const char *bytes) const
    {
        for (size_t i = 0; i < LAYERS; i++)
            check(bytes ? cudaMemcpyAsync(layers_[i], bytes + i * LAYER, LAYER, cudaMemcpyDefault,
                                          native)
                        : cudaMemsetAsync(layers_[i], 0, LAYER, native));
    }

    void read_layers(char *bytes) const
    {
        for (size_t i = 0; i < LAYERS; i++)
            check(cudaMemcpyAsync(bytes + i * LAYER, layers_[i], LAYER, cudaMemcpyDefault, native));
        check(cudaStreamSynchronize(native));
    }

    static std::vector<size_t> offsets(size_t block, size_t count, uint64_t seed)
    {
        std::vector<size_t> all(SIZE / block);
        std::generate(all.begin(), all.end(),
                      [block, i = size_t{0}]() mutable { return block * i++; });
        std::shuffle(all.begin(), all.end(), Random(seed));
        all.resize(count);
        return all;
    }

    Heap heap_;
    moor_pool *pinned_ = nullptr;
    std::vector<void *> host_blocks_;
    char *layers_[LAYERS] = {};
    char *pattern_ = nullptr;
    char *read_back_ = nullptr;

  public:
    cudaStream_t native;
    moor_stream *stream = nullptr;
    char *host = nullptr;
};

} // namespace bench

#endif
