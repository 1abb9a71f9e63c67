// The device allocator on a GPU, against the c10 libraries of any release and no more of PyTorch.
// `tools/check_torch.py --programs FOLDER` builds it.
#include "glue/device_allocator.h"

#include <cstdio>

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": " #condition)

// libtorch_cuda calls this as it is loaded.
namespace c10::cuda::_internal // NOLINT(bugprone-reserved-identifier): the name is PyTorch's
{
C10_CUDA_API void setHasPrimaryContext(bool (*has)(DeviceIndex));
}

const moorage_torch::Scopes *moorage_torch::thread_scopes()
{
    return nullptr;
}

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

constexpr size_t MIB = 1 << 20;

c10::DataPtr filled(size_t size, int byte)
{
    c10::DataPtr block = caching::get()->allocate(size);
    C10_CUDA_CHECK(cudaMemsetAsync(block.get(), byte, size, c10::cuda::getCurrentCUDAStream()));
    return block;
}

int last_byte(const c10::DataPtr &block, size_t size)
{
    char byte = 0;
    c10::cuda::device_synchronize();
    C10_CUDA_CHECK(
        cudaMemcpy(&byte, static_cast<char *>(block.get()) + size - 1, 1, cudaMemcpyDefault));
    return byte;
}

void blocks_are_counted_and_given_back()
{
    c10::DataPtr small = filled(1000, 1);
    c10::DataPtr large = filled(100 * MIB, 2);
    caching::recordStream(large, c10::cuda::getStreamFromPool());
    EXPECT(last_byte(small, 1000) == 1 && last_byte(large, 100 * MIB) == 2);
    EXPECT(caching::getDeviceStats(0).allocated_bytes[0].current == 100 * MIB + 1024);
    small.clear();
    large.clear();
    caching::emptyCache();
    EXPECT(caching::getDeviceStats(0).reserved_bytes[0].current == 0);
}

void a_limit_gives_pytorchs_error_and_tells_the_observers()
{
    static size_t observed;
    bool refused = false;
    caching::attachOutOfMemoryObserver(
        [](int64_t, size_t size, size_t, size_t) { observed = size; });
    caching::setMemoryFraction(0.001, 0);
    try {
        filled(1024 * MIB, 0);
    } catch (const c10::OutOfMemoryError &) {
        refused = true;
    }
    caching::setMemoryFraction(1, 0);
    EXPECT(refused && observed == 1024 * MIB);
}

void a_graph_keeps_its_pool()
{
    c10::MempoolId_t id{1, 0};
    c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
    c10::cuda::CUDAStreamGuard guard(stream);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    caching::beginAllocateToPool(0, id, [](cudaStream_t asked) {
        cudaStreamCaptureStatus status{};
        C10_CUDA_CHECK(cudaStreamIsCapturing(asked, &status));
        return status != cudaStreamCaptureStatusNone;
    });
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    filled(8 * MIB, 3);
    c10::DataPtr output = filled(MIB, 4);
    C10_CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
    caching::endAllocateToPool(0, id);
    caching::emptyCache();
    c10::DataPtr other = filled(8 * MIB, 5);
    C10_CUDA_CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    C10_CUDA_CHECK(cudaGraphLaunch(replay, stream));
    EXPECT(last_byte(output, MIB) == 4 && last_byte(other, 8 * MIB) == 5);
    EXPECT(caching::checkPoolLiveAllocations(0, id, {output.get()}));
    EXPECT(!caching::snapshot(id).segments.empty());
    caching::releasePool(0, id);
}

void history_and_what_later_releases_have_added()
{
#if MOORAGE_TORCH_FROM(11)
    caching::recordHistory(true, nullptr, 100, caching::RecordContext::NEVER, true, {});
#else
    caching::recordHistory(true, nullptr, 100, caching::RecordContext::NEVER, true);
#endif
    c10::DataPtr block = filled(MIB, 6);
    auto last = [] { return caching::snapshot().device_traces[0].back(); };
    EXPECT(last().action_ == caching::TraceEntry::ALLOC);
#if MOORAGE_TORCH_FROM(14)
    void *address = block.get();
    caching::get()->annotateMemory(address, "note");
    caching::TraceEntry noted = last();
    EXPECT(noted.action_ == caching::TraceEntry::ANNOTATE && noted.user_metadata_ == "note");
    caching::get()->attachOomRejectionObserver([](int64_t, size_t, size_t, size_t) {});
    block.clear();
    EXPECT(caching::allocateWithAddress(MIB, address).get() == address);
#endif
}

#if MOORAGE_TORCH_FROM(16)
constexpr c10::MempoolId_t SAVED{0, 7};

void use_saved_pool()
{
    caching::beginAllocateToPool(0, SAVED, [](cudaStream_t) { return true; });
}

// Runs this program again, with the base and size of each segment.
void a_later_process_restores_segments(const std::string &program)
{
    use_saved_pool();
    c10::DataPtr blocks[] = {filled(1000, 1), filled(100 * MIB, 2)};
    std::string command = program;
    for (const caching::SegmentInfo &segment : caching::snapshot(SAVED).segments)
        command += c10::str(' ', segment.expandable_segment_base, ' ',
                            segment.expandable_reservation_size);
    EXPECT(command != program && std::system(command.c_str()) == 0);
}

void restore(char **numbers)
{
    use_saved_pool();
    for (; *numbers != nullptr; numbers += 2) {
        size_t base = std::stoull(numbers[0]);
        size_t size = std::stoull(numbers[1]);
        caching::get()->restoreExpandableSegment(0, nullptr, SAVED, size < 100 * MIB, base, size,
                                                 2 * MIB, {}, {{0, size}});
        auto *address = reinterpret_cast<char *>(base);
        C10_CUDA_CHECK(cudaMemset(address, 7, size));
        EXPECT(last_byte(caching::allocateWithAddress(size, address), size) == 7);
    }
}
#endif

} // namespace

int main([[maybe_unused]] int count, [[maybe_unused]] char **arguments)
{
    try {
        c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
        moorage_torch::install_device_allocator();
        caching::init(c10::cuda::device_count());
        EXPECT(caching::name() == "moorage");
#if MOORAGE_TORCH_FROM(16)
        if (count > 1) {
            restore(arguments + 1);
            return 0;
        }
#endif
        blocks_are_counted_and_given_back();
        a_limit_gives_pytorchs_error_and_tells_the_observers();
        a_graph_keeps_its_pool();
        history_and_what_later_releases_have_added();
#if MOORAGE_TORCH_FROM(16)
        a_later_process_restores_segments(arguments[0]);
#endif
    } catch (const std::exception &failure) {
        std::printf("PyTorch %s: FAILED: %s\n", TORCH_VERSION, failure.what());
        return 1;
    }
    std::printf("PyTorch %s: passed\n", TORCH_VERSION);
    return 0;
}
