// What the measuring loops need of an allocator. Constructing one gives an empty pool on the
// streams passed, which later calls name by index. Destroying it, once its blocks are freed, gives
// all memory back to the driver. Failures are thrown. One that can be bounded also has
// set_limit(bytes), which lasts as long as it does.
#ifndef BENCH_ALLOCATORS_ALLOCATOR_H
#define BENCH_ALLOCATORS_ALLOCATOR_H

#include "common/device.h"
#include "common/report.h"

#include <concepts>
#include <cstdint>

namespace bench
{

struct Usage {
    uint64_t reserved = 0;
    uint64_t peak_reserved = 0;
    // Only Moorage counts these.
    uint64_t pages_moved = 0;
    uint64_t stream_waits = 0;
    uint64_t host_waits = 0;
};

inline Report describe(const Usage &usage)
{
    return Report()
        .add("reserved", usage.reserved)
        .add("peak_reserved", usage.peak_reserved)
        .add("pages_moved", usage.pages_moved)
        .add("stream_waits", usage.stream_waits)
        .add("host_waits", usage.host_waits);
}

// clang-format off
template <class A>
concept Allocator = std::constructible_from<A, Streams> &&
    requires(A allocator, void *block, size_t size, unsigned stream) {
        { allocator.allocate(size, stream) } -> std::same_as<void *>;
        allocator.free(block, size, stream);
        { allocator.usage() } -> std::same_as<Usage>;
        { A::version() } -> std::same_as<std::string>;
    };
// clang-format on

} // namespace bench

#endif
