// Kernels on blocks that lie partly in RAM.
#include "support/fixtures.h"

namespace
{

void a_graph_finds_its_bytes_in_ram_and_again_on_the_device()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK_OK(moor_pool_set_limit(fixture.pool, 512 * MiB));
    CHECK_OK(moor_pool_set_spill(fixture.pool, 256 * MiB));
    Block filler = fixture.filled(400 * MiB, stream);
    size_t before = free_device_bytes();
    Block weights = fixture.filled(300 * MiB, stream);
    CHECK_THAT(fixture.stats().spilled_live, ==, 188 * MiB);
    CHECK_THAT(free_device_bytes() + 128 * MiB, >=, before);

    CHECK_OK(cudaStreamBeginCapture(stream.native, cudaStreamCaptureModeGlobal));
    queue_verify(stream.native, weights);
    CHECK_OK(cudaStreamEndCapture(stream.native, &graph));
    CHECK_OK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK_OK(cudaGraphLaunch(executable, stream.native));

    fixture.verify_and_free(filler, stream);
    CHECK_OK(moor_pool_unspill(fixture.pool));
    CHECK_THAT(fixture.stats().spilled, ==, 0U);
    CHECK_OK(cudaGraphLaunch(executable, stream.native));
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(cudaGraphExecDestroy(executable));
    CHECK_OK(cudaGraphDestroy(graph));
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv, {CASE(a_graph_finds_its_bytes_in_ram_and_again_on_the_device)});
}
