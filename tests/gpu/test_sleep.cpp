// Sleep, wake and sparse buffers on real memory.
#include "support/fixtures.h"

#include <moorage/sleep.h>

namespace
{

moor_pool *tagged(const Fixture &fixture, const char *tag)
{
    moor_pool *pool = nullptr;
    CHECK_OK(moor_private_pool_create(fixture.device_pool(), &pool));
    CHECK_OK(moor_pool_tag(pool, tag));
    return pool;
}

void the_card_gets_its_memory_back_and_a_graph_replays_after_the_wake()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    fixture.pool = tagged(fixture, "model");
    Block weights = fixture.filled(GiB + 12, stream);

    CHECK_OK(moor_capture_begin(stream.moor, fixture.pool));
    CHECK_OK(cudaStreamBeginCapture(stream.native, cudaStreamCaptureModeGlobal));
    fixture.verify_and_free(fixture.filled(50 * MiB, stream), stream);
    queue_verify(stream.native, weights);
    CHECK_OK(cudaStreamEndCapture(stream.native, &graph));
    CHECK_OK(moor_capture_end(stream.moor));
    CHECK_OK(cudaGraphInstantiate(&executable, graph, 0));

    for (int round = 0; round < 3; round++) {
        CHECK_OK(cudaGraphLaunch(executable, stream.native));
        size_t awake = free_device_bytes();
        CHECK_OK(moor_sleep(fixture.context, "model", 0));
        CHECK_THAT(free_device_bytes(), >=, awake + GiB);
        // Whatever physical memory the wake gets then holds other bytes.
        void *other = nullptr;
        CHECK_OK(cudaMalloc(&other, 2 * GiB));
        CHECK_OK(cudaMemset(other, round, 2 * GiB));
        CHECK_OK(cudaFree(other));
        CHECK_OK(moor_wake(fixture.context, "model"));
    }
    CHECK_OK(cudaGraphLaunch(executable, stream.native));
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(cudaGraphExecDestroy(executable));
    CHECK_OK(cudaGraphDestroy(graph));
}

void a_wake_that_runs_out_of_memory_holds_nothing_and_can_be_tried_again()
{
    Fixture fixture;
    std::vector<Block> regions;
    for (int i = 0; i < 4; i++) {
        fixture.pool = tagged(fixture, "model");
        regions.push_back(fixture.filled(512 * MiB, LEGACY));
    }
    CHECK_OK(moor_sleep(fixture.context, "model", 0));
    void *crowd = nullptr;
    CHECK_OK(cudaMalloc(&crowd, free_device_bytes() - 1280 * MiB));
    size_t left = free_device_bytes();
    CHECK_THAT(moor_wake(fixture.context, "model"), ==, MOOR_ERR_OUT_OF_MEMORY);
    CHECK_THAT(free_device_bytes() + 8 * MiB, >=, left);
    CHECK_OK(cudaFree(crowd));
    CHECK_OK(moor_wake(fixture.context, "model"));
    for (const Block &region : regions)
        queue_verify(nullptr, region);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void a_sparse_buffer_changes_around_a_running_kernel()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    moor_sparse *sparse = nullptr;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    CHECK_OK(moor_sparse_create(fixture.pool, 512 * GiB, 0, &sparse));
    CHECK_OK(moor_sparse_query(sparse, &info));
    CHECK_OK(moor_sparse_commit(sparse, 0, 31 * MiB));
    Block first = Fixture::stamp(info.base, 31 * MiB, stream);
    queue_spin(stream.native, 20000);
    CHECK_OK(moor_sparse_commit(sparse, 0, 200 * MiB));
    Block second = Fixture::stamp(static_cast<char *>(info.base) + 31 * MiB, 169 * MiB, stream);
    queue_verify(stream.native, second);
    CHECK_OK(moor_sparse_release(sparse, 31 * MiB, 169 * MiB, stream.moor));
    CHECK_THAT(fixture.stats().reserved, ==, 32 * MiB);
    queue_verify(stream.native, first);
    CHECK_OK(moor_sparse_destroy(sparse));
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(the_card_gets_its_memory_back_and_a_graph_replays_after_the_wake),
                          CASE(a_wake_that_runs_out_of_memory_holds_nothing_and_can_be_tried_again),
                          CASE(a_sparse_buffer_changes_around_a_running_kernel),
                      });
}
