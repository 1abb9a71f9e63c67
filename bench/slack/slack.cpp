// bench_slack REPEATS [TRACE]: what each moor_options.slack costs in overlap and saves in memory
// while kernels run, beside cudaMallocAsync. Answers once for each run.
#include "allocators/malloc_async.h"
#include "allocators/moorage.h"
#include "common/replay.h"
#include "common/sizes.h"
#include "slack/work.h"

#include <algorithm>

namespace
{

using namespace bench;

struct Setting {
    const char *name;
    size_t slack;
};

constexpr Setting SETTINGS[] = {
    {"default", 0},
    {"32 MiB", 32 * MiB},
    {"128 MiB", 128 * MiB},
    {"256 MiB", 256 * MiB},
    {"1 GiB", 1024 * MiB},
    {"4 GiB", 4096 * MiB},
    {"never wait", MOOR_SLACK_NEVER_WAIT},
};

// Call it once all work is queued.
Report finish(const Stopwatch &watch, const Usage &usage)
{
    double host_seconds = watch.seconds();
    check(cudaDeviceSynchronize());
    double seconds = watch.seconds();
    return describe(usage).add("seconds", seconds).add("host_seconds", host_seconds);
}

// A recorded trace with a kernel after each allocation.
class TraceWithKernels
{
  public:
    static constexpr const char *NAME = "trace";

    explicit TraceWithKernels(const char *path) : trace_(path)
    {
    }

    Streams streams() const
    {
        return first_streams(trace_->stream_count);
    }

    double serial_seconds() const
    {
        auto allocates = [](const trace_event &event) { return event.action == TRACE_ALLOCATE; };
        auto kernels = std::count_if(trace_.events().begin(), trace_.events().end(), allocates);
        return static_cast<double>(kernels) * MICROSECONDS * 1e-6;
    }

    template <Allocator A>
    Report run(A &allocator) const
    {
        Streams native = streams();
        Replay<A> replay(allocator, trace_);
        Stopwatch watch;
        replay.run([&](void *block, const trace_event &event) {
            queue_work(native[event.stream], block, event.size, MICROSECONDS);
        });
        Report report = finish(watch, allocator.usage());
        replay.free_rest();
        return report;
    }

  private:
    // About ten launches' worth, so the host runs as far ahead as the driver's queues allow.
    static constexpr unsigned MICROSECONDS = 30;

    TraceFile trace_;
};

// Sharded training: one stream produces each block, and another consumes and frees it.
class Pipeline
{
  public:
    static constexpr const char *NAME = "pipeline";

    Streams streams() const
    {
        return first_streams(2);
    }

    double serial_seconds() const
    {
        return 2 * ROUNDS * MICROSECONDS * 1e-6;
    }

    template <Allocator A>
    Report run(A &allocator) const
    {
        Streams native = streams();
        cudaEvent_t produced = nullptr;
        check(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));
        Stopwatch watch;
        for (unsigned round = 0; round < ROUNDS; round++) {
            void *block = allocator.allocate(SIZE, PRODUCER);
            queue_work(native[PRODUCER], block, SIZE, MICROSECONDS);
            check(cudaEventRecord(produced, native[PRODUCER]));
            check(cudaStreamWaitEvent(native[CONSUMER], produced, 0));
            queue_work(native[CONSUMER], block, SIZE, MICROSECONDS);
            allocator.free(block, SIZE, CONSUMER);
        }
        Report report = finish(watch, allocator.usage());
        check(cudaEventDestroy(produced));
        return report;
    }

  private:
    static constexpr unsigned PRODUCER = 0;
    static constexpr unsigned CONSUMER = 1;
    static constexpr size_t SIZE = 64 * MiB;
    // Twice the largest slack passes through.
    static constexpr unsigned ROUNDS = 128;
    static constexpr unsigned MICROSECONDS = 600;
};

// Running out of memory is a result for that setting, and no reason to leave out the others.
template <Allocator A, class Workload, class... Options>
void measure(const Workload &workload, const char *setting, Options... options)
{
    Report report;
    try {
        let_driver_settle();
        A allocator(workload.streams(), options...);
        report = workload.run(allocator);
    } catch (const std::runtime_error &failure) {
        report.add("failure", failure.what());
        cudaGetLastError();
    }
    report.add("workload", Workload::NAME).add("setting", setting);
    report.add("serial_seconds", workload.serial_seconds()).print();
}

template <class Workload>
void compare(const Workload &workload, unsigned repeats)
{
    for (unsigned repeat = 0; repeat < repeats; repeat++) {
        for (const Setting &setting : SETTINGS)
            measure<Moorage<Handles::announced>>(workload, setting.name, setting.slack);
        measure<MallocAsync>(workload, "cudaMallocAsync");
    }
}

// A kernel's first launch loads its module, which would count against the first setting.
void load_kernel()
{
    void *block = nullptr;
    check(cudaMalloc(&block, 1));
    queue_work(nullptr, block, 1, 0);
    check(cudaDeviceSynchronize());
    check(cudaFree(block));
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 2 && argc != 3)
            throw std::invalid_argument("usage: bench_slack REPEATS [TRACE]");
        unsigned repeats = std::stoul(argv[1]);
        load_kernel();
        compare(Pipeline(), repeats);
        if (argc == 3)
            compare(TraceWithKernels(argv[2]), repeats);
    });
}
