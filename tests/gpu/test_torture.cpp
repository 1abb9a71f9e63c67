// The torture on a GPU, with kernels checking every word. MOORAGE_TEST_SECONDS sets its length.
#include "support/fixtures.h"
#include "torture/torture.h"

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace
{

cudaStream_t native(torture_lane lane)
{
    return static_cast<cudaStream_t>(lane.native);
}

// For the test's own calls, some of which another thread's capture would forbid.
class Relaxed
{
  public:
    Relaxed()
    {
        CHECK_OK(cudaThreadExchangeStreamCaptureMode(&mode_));
    }
    Relaxed(const Relaxed &) = delete;
    Relaxed &operator=(const Relaxed &) = delete;
    ~Relaxed()
    {
        (void)cudaThreadExchangeStreamCaptureMode(&mode_);
    }

  private:
    cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// A failure in these ends the program, since they are called from C.

void *stream_create(int /*device*/) noexcept
{
    cudaStream_t stream = nullptr;
    Relaxed relaxed;
    CHECK_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void stream_destroy(torture_lane lane) noexcept
{
    Relaxed relaxed;
    CHECK_OK(cudaStreamDestroy(native(lane)));
}

void follow(torture_lane waiter, torture_lane leader) noexcept
{
    Relaxed relaxed;
    order_after({native(waiter), nullptr}, {native(leader), nullptr});
}

void fill(torture_lane lane, void *pointer, size_t size, uint32_t tag) noexcept
{
    queue_fill(native(lane), {pointer, size, tag});
}

void verify(torture_lane lane, void *pointer, size_t size, uint32_t tag) noexcept
{
    queue_verify(native(lane), {pointer, size, tag});
}

// In this mode a forbidden call on any thread ruins it.
void capture_begin(torture_lane lane) noexcept
{
    CHECK_OK(cudaStreamBeginCapture(native(lane), cudaStreamCaptureModeGlobal));
}

void replay(torture_lane lane, torture_lane target) noexcept
{
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK_OK(cudaStreamEndCapture(native(lane), &graph));
    Relaxed relaxed;
    CHECK_OK(cudaGraphInstantiate(&executable, graph, 0));
    for (int launch = 0; launch < 2; launch++)
        CHECK_OK(cudaGraphLaunch(executable, native(target)));
    CHECK_OK(cudaGraphExecDestroy(executable));
    CHECK_OK(cudaGraphDestroy(graph));
}

// Streams must lag behind the host and each other, or no order would matter. The runtime's own
// blocks are the preload's, where that is loaded.
void disturb(torture_lane lane, uint64_t random) noexcept
{
    Relaxed relaxed;
    bool ordered = random % 2 == 0;
    Block own = {nullptr, 4 * (1 + random / 2 % (16 * MiB)), static_cast<uint32_t>(random | 1)};
    CHECK_OK(ordered ? cudaMallocAsync(&own.pointer, own.size, native(lane))
                     : cudaMalloc(&own.pointer, own.size));
    queue_fill(native(lane), own);
    queue_spin(native(lane), static_cast<unsigned>(random % 5000));
    queue_verify(native(lane), own);
    CHECK_OK(ordered ? cudaFreeAsync(own.pointer, native(lane)) : cudaFree(own.pointer));
}

ptrdiff_t descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void everything_at_once()
{
    static const torture_machine gpu = {stream_create, stream_destroy, follow, fill,
                                        verify,        capture_begin,  replay, disturb};
    const char *seconds = std::getenv("MOORAGE_TEST_SECONDS");
    auto end = std::chrono::steady_clock::now() +
               std::chrono::seconds(seconds != nullptr ? std::strtol(seconds, nullptr, 10) : 3);
    Fixture fixture;
    torture_options options = {&gpu, fixture.context, 1, true, true, true};
    torture_counts counts = {};
    torture *test = torture_begin(&options);
    ptrdiff_t open_at_first = 0;
    for (uint64_t seed = 1; seed == 1 || std::chrono::steady_clock::now() < end; seed++) {
        torture_round(test, seed, 20000, &counts);
        CHECK_THAT(take_wrong_words(), ==, 0U);
        if (seed == 1)
            open_at_first = descriptors();
        CHECK_THAT(descriptors(), <=, open_at_first + 2);
    }
    torture_end(test);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    std::printf("        %" PRIu64 " calls: %" PRIu64 " refused, %" PRIu64 " graphs, %" PRIu64
                " sleeps, %" PRIu64 " spills, %" PRIu64 " registrations\n",
                counts.operations, counts.refused, counts.graphs, counts.sleeps, counts.spills,
                counts.registrations);
    CHECK(counts.graphs != 0 && counts.sleeps != 0 && counts.spills != 0 &&
          counts.registrations != 0);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv, {CASE(everything_at_once)});
}
