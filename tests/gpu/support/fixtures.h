// Contexts, streams and patterned blocks for the hardware tests.
#ifndef TESTS_GPU_SUPPORT_FIXTURES_H
#define TESTS_GPU_SUPPORT_FIXTURES_H

#include "support/check.h"
#include "support/kernels.h"

#include <moorage/pool.h>
#include <moorage/stream.h>

#include <random>
#include <vector>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
constexpr size_t GiB = 1024 * MiB;

// One stream, as the runtime and as Moorage name it.
struct Stream {
    cudaStream_t native;
    moor_stream *moor;
};

inline const Stream LEGACY = {nullptr, nullptr};
inline const Stream PER_THREAD = {cudaStreamPerThread, MOOR_STREAM_PER_THREAD};

// A context on the cuda backend, with the kernels loaded. Its calls fail the case on any error.
class Fixture
{
  public:
    explicit Fixture(size_t slack = 0);
    Fixture(const Fixture &) = delete;
    Fixture &operator=(const Fixture &) = delete;
    ~Fixture();

    // Non-blocking streams that last as long as the fixture.
    Stream attached_stream();
    Stream raw_stream();

    // Point `pool` at another pool.
    void use_default_pool(moor_kind kind);
    void use_new_pool(const moor_pool_options &options);

    // Gives a block a seed of its own, and queues the fill.
    static Block stamp(void *pointer, size_t size, Stream stream);
    Block filled(size_t size, Stream stream) const;
    // Filled blocks until memory runs out. Fails the case if they outgrow `room` first.
    std::vector<Block> filled_until_refused(size_t size, size_t room, Stream stream) const;
    void free(const Block &block, Stream stream) const;
    void verify_and_free(const Block &block, Stream stream) const;

    moor_pool *device_pool() const;
    moor_stats stats() const;
    size_t reserved_after_trim() const;

    moor_context *context = nullptr;
    moor_pool *pool = nullptr;

  private:
    std::vector<cudaStream_t> raw_streams_;
};

// Later work on `waiter` comes after what is queued on `first`. Moorage is not told.
void order_after(Stream waiter, Stream first);

size_t free_device_bytes();
size_t log_uniform(std::mt19937 &random, size_t least, size_t most);

#endif
