// Memory allocated under graph capture stays the graph's, and no call ruins a capture. Every
// capture is in global mode, where a forbidden driver call on any thread ruins it.
#include "support/fixtures.h"
#include "support/stall.h"

#include <future>
#include <thread>
#include <utility>

namespace
{

class Graph
{
  public:
    // The capture is announced if there is a private pool.
    Graph(Stream stream, moor_pool *private_pool) : stream_(stream), announced_(private_pool)
    {
        if (announced_)
            CHECK_OK(moor_capture_begin(stream.moor, private_pool));
        CHECK_OK(cudaStreamBeginCapture(stream.native, cudaStreamCaptureModeGlobal));
    }

    Graph(const Graph &) = delete;
    Graph &operator=(const Graph &) = delete;

    ~Graph()
    {
        if (capturing_)
            cudaStreamEndCapture(stream_.native, &graph_);
        if (announced_)
            moor_capture_end(stream_.moor);
        if (graph_)
            cudaGraphDestroy(graph_);
        if (executable_)
            cudaGraphExecDestroy(executable_);
    }

    // Keeps only the executable, as frameworks do.
    void end_capture()
    {
        capturing_ = false;
        CHECK_OK(cudaStreamEndCapture(stream_.native, &graph_));
        if (std::exchange(announced_, false))
            CHECK_OK(moor_capture_end(stream_.moor));
        CHECK_OK(cudaGraphInstantiate(&executable_, graph_, 0));
        CHECK_OK(cudaGraphDestroy(std::exchange(graph_, nullptr)));
    }

    void launch() const
    {
        CHECK_OK(cudaGraphLaunch(executable_, stream_.native));
    }

  private:
    Stream stream_;
    bool announced_;
    bool capturing_ = true;
    cudaGraph_t graph_ = nullptr;
    cudaGraphExec_t executable_ = nullptr;
};

moor_pool *new_private_pool(const Fixture &fixture)
{
    moor_pool *pool = nullptr;
    CHECK_OK(moor_private_pool_create(fixture.pool, &pool));
    return pool;
}

// Temporaries that are freed inside the graph, and an output that outlives it.
Block queue_model(const Fixture &fixture, Stream stream)
{
    Block previous = fixture.filled(KiB, stream);
    for (size_t size : {70 * MiB, 3 * KiB, 150 * MiB, 5 * MiB, 200 * MiB, 40 * MiB}) {
        Block next = fixture.filled(size, stream);
        fixture.verify_and_free(previous, stream);
        previous = next;
    }
    return previous;
}

// If the graph's memory were lent, moved or trimmed, it would overwrite a bystander or fault.
void replay_among_bystanders(Fixture &fixture, const Graph &graph, Stream stream, Block output)
{
    Stream other = fixture.attached_stream();
    std::mt19937 random(1);
    for (int round = 0; round < 40; round++) {
        Stream home = round % 2 ? other : stream;
        std::vector<Block> bystanders = {fixture.filled(KiB, home)};
        for (int i = 0; i < 6; i++)
            bystanders.push_back(fixture.filled(log_uniform(random, MiB, 256 * MiB), home));
        order_after(stream, home);
        graph.launch();
        queue_verify(stream.native, output);
        order_after(home, stream);
        for (const Block &block : bystanders)
            fixture.verify_and_free(block, home);
        if (round % 5 == 0)
            CHECK_OK(moor_pool_trim(fixture.pool, 0));
    }
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void announced_capture_keeps_its_memory_until_released()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    moor_pool *private_pool = new_private_pool(fixture);
    Graph graph(stream, private_pool);
    Block output = queue_model(fixture, stream);
    graph.end_capture();
    replay_among_bystanders(fixture, graph, stream, output);

    // A launch may still be running when its pool is released.
    queue_spin(stream.native, 20000);
    graph.launch();
    fixture.verify_and_free(output, stream);
    CHECK_OK(moor_private_pool_release(private_pool));
    Stream other = fixture.attached_stream();
    Block next = fixture.filled(300 * MiB, other);
    CHECK_OK(cudaDeviceSynchronize());
    fixture.verify_and_free(next, other);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void an_older_block_freed_under_capture_stays_the_graphs()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Block input = fixture.filled(100 * MiB, stream);
    Graph graph(stream, new_private_pool(fixture));
    queue_fill(stream.native, input);
    fixture.verify_and_free(input, stream);
    Block output = queue_model(fixture, stream);
    graph.end_capture();
    replay_among_bystanders(fixture, graph, stream, output);
}

// Grows the pool, frees across streams and leaves holes, all of which tempts it to query events.
void keep_busy(const Fixture &fixture, Stream first, Stream second)
{
    std::mt19937 random(2);
    std::vector<Block> blocks(16);
    for (Block &block : blocks)
        block = fixture.filled(MiB, first);
    for (int step = 0; step < 300; step++) {
        Block &block = blocks[random() % blocks.size()];
        order_after(second, first);
        fixture.verify_and_free(block, step % 3 ? first : second);
        block = fixture.filled(log_uniform(random, KiB, 256 * MiB), first);
    }
    for (const Block &block : blocks)
        fixture.verify_and_free(block, first);
}

void capture_beside_a_busy_thread(Fixture &fixture, Stream stream, moor_pool *private_pool)
{
    Stream first = fixture.attached_stream();
    Stream second = fixture.raw_stream();
    Graph graph(stream, private_pool);
    auto busy = std::async(std::launch::async, [&] { keep_busy(fixture, first, second); });
    fixture.verify_and_free(queue_model(fixture, stream), stream);
    busy.get();
    Block output = queue_model(fixture, stream);
    graph.end_capture();
    replay_among_bystanders(fixture, graph, stream, output);
}

void another_thread_allocates_during_an_announced_capture()
{
    Fixture fixture;
    capture_beside_a_busy_thread(fixture, fixture.attached_stream(), new_private_pool(fixture));
}

void another_thread_allocates_during_a_capture_on_a_raw_handle()
{
    Fixture fixture;
    capture_beside_a_busy_thread(fixture, fixture.raw_stream(), nullptr);
}

void capture_on_a_raw_handle_keeps_its_memory_until_the_graph_is_gone()
{
    Fixture fixture;
    Stream stream = fixture.raw_stream();
    {
        Graph graph(stream, nullptr);
        Block output = queue_model(fixture, stream);
        graph.end_capture();
        replay_among_bystanders(fixture, graph, stream, output);
        fixture.free(output, stream);
        CHECK_THAT(fixture.reserved_after_trim(), >=, 240 * MiB);
    }
    // The driver reports the graph's end from a thread of its own, at some later time.
    for (int tries = 0; tries < 500 && fixture.reserved_after_trim() > 0; tries++) {
        CHECK_OK(cudaDeviceSynchronize());
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    CHECK_THAT(fixture.stats().reserved, ==, 0U);
}

void an_attached_streams_capture_is_safe_unannounced()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    fixture.verify_and_free(queue_model(fixture, stream), stream);
    capture_beside_a_busy_thread(fixture, stream, nullptr);
}

// The trim has to wait for a stream that it does not know, beside a capture that it does not see.
void trim_beside_an_unseen_capture(Fixture &fixture, const Block &block)
{
    Stream unseen = fixture.raw_stream();
    Stream reader = fixture.raw_stream();
    Stall stall;
    CHECK_OK(cudaDeviceSynchronize());
    stall.hold(reader.native, 200);
    queue_verify(reader.native, block);
    Graph graph(unseen, nullptr);
    queue_spin(unseen.native, 0);
    CHECK_OK(moor_free(fixture.context, block.pointer, MOOR_STREAM_UNKNOWN));
    CHECK(stall.holding());
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    CHECK(!stall.holding());
    graph.end_capture();
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void a_wait_for_the_device_ruins_no_capture()
{
    Fixture fixture;
    trim_beside_an_unseen_capture(fixture, fixture.filled(64 * MiB, LEGACY));
}

// That wait frees pinned memory instead when the device has none to give.
void freeing_pinned_memory_waits_for_the_device_too()
{
    Fixture fixture;
    Stream running = fixture.raw_stream();
    Stream capturing = fixture.raw_stream();
    Stall stall;
    stall.hold(running.native, 200);
    Graph graph(capturing, nullptr);
    queue_spin(capturing.native, 0);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    void *pinned = nullptr;
    CHECK_OK(cudaThreadExchangeStreamCaptureMode(&mode));
    CHECK_OK(cudaHostAlloc(&pinned, 1, cudaHostAllocPortable));
    CHECK_OK(cudaFreeHost(pinned));
    CHECK_OK(cudaThreadExchangeStreamCaptureMode(&mode));
    CHECK(!stall.holding());
    graph.end_capture();
}

// An allocator that runs short wants to synchronise and release memory, which would ruin this.
void reach_the_limit_under_capture(Fixture &fixture, Stream stream, moor_pool *private_pool)
{
    constexpr size_t SIZE = 64 * MiB;
    constexpr size_t LIMIT = 8 * SIZE;
    CHECK_OK(moor_pool_set_limit(fixture.pool, LIMIT));
    Stream stalled = fixture.attached_stream();
    Stall stall;
    Block cached = fixture.filled(2 * SIZE, stream);
    Block pending = fixture.filled(2 * SIZE, stalled);
    fixture.verify_and_free(cached, stream);
    CHECK_OK(cudaDeviceSynchronize());
    // Short, because an allocation that is about to fail may wait for it.
    stall.hold(stalled.native, 500);
    fixture.verify_and_free(pending, stalled);

    Graph graph(stream, private_pool);
    std::vector<Block> blocks = fixture.filled_until_refused(SIZE, LIMIT, stream);
    CHECK_THAT(blocks.size(), >, 0U);
    for (const Block &block : blocks)
        queue_verify(stream.native, block);
    fixture.free(blocks.back(), stream);
    queue_verify(stream.native, fixture.filled(SIZE, stream));

    // Making an executable may wait for the device.
    stall.release();
    graph.end_capture();
    graph.launch();
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.stats().peak_reserved, <=, LIMIT);
}

void the_limit_does_not_ruin_an_announced_capture()
{
    Fixture fixture;
    reach_the_limit_under_capture(fixture, fixture.attached_stream(), new_private_pool(fixture));
}

void the_limit_does_not_ruin_a_capture_on_a_raw_handle()
{
    Fixture fixture;
    reach_the_limit_under_capture(fixture, fixture.raw_stream(), nullptr);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(announced_capture_keeps_its_memory_until_released),
                          CASE(an_older_block_freed_under_capture_stays_the_graphs),
                          CASE(another_thread_allocates_during_an_announced_capture),
                          CASE(another_thread_allocates_during_a_capture_on_a_raw_handle),
                          CASE(capture_on_a_raw_handle_keeps_its_memory_until_the_graph_is_gone),
                          CASE(an_attached_streams_capture_is_safe_unannounced),
                          CASE(a_wait_for_the_device_ruins_no_capture),
                          CASE(freeing_pinned_memory_waits_for_the_device_too),
                          CASE(the_limit_does_not_ruin_an_announced_capture),
                          CASE(the_limit_does_not_ruin_a_capture_on_a_raw_handle),
                      });
}
