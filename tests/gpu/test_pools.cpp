// Pools other than the default one, on real memory.
#include "support/fixtures.h"

#include <set>

namespace
{

std::vector<Block> mixed_blocks(const Fixture &fixture, Stream stream)
{
    std::vector<Block> blocks;
    for (size_t size = 4; size <= 64 * MiB; size = size * 3 + 4)
        blocks.push_back(fixture.filled(size, stream));
    return blocks;
}

// The checks are still queued on return, so whatever releases the memory must wait for them.
void free_behind_slow_checks(const Fixture &fixture, const std::vector<Block> &blocks,
                             Stream stream)
{
    queue_spin(stream.native, 20000);
    for (const Block &block : blocks)
        fixture.verify_and_free(block, stream);
}

bool lies_in(const Block &block, const void *base, size_t size)
{
    size_t offset = reinterpret_cast<uintptr_t>(block.pointer) - reinterpret_cast<uintptr_t>(base);
    return offset < size && block.size <= size - offset;
}

// Mapped pages cannot be shared this way, which is the reason for segmented pools on CUDA.
void a_segmented_pool_allows_classic_ipc()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.policy = MOOR_POLICY_SEGMENTED;
    fixture.use_new_pool(options);

    std::vector<Block> blocks = mixed_blocks(fixture, stream);
    cudaIpcMemHandle_t handle;
    CHECK_OK(cudaIpcGetMemHandle(&handle, blocks.back().pointer));
    free_behind_slow_checks(fixture, blocks, stream);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(moor_pool_destroy(fixture.pool, 0));
}

void exercise_fixed_pool(Fixture &fixture)
{
    Stream first = fixture.attached_stream();
    Stream second = fixture.attached_stream();
    void *base = nullptr;
    size_t size = 0;
    CHECK_OK(moor_pool_region(fixture.pool, &base, &size));

    std::vector<Block> blocks = mixed_blocks(fixture, first);
    for (const Block &block : blocks)
        CHECK(lies_in(block, base, size));
    void *pointer = nullptr;
    CHECK_THAT(moor_alloc(fixture.pool, size, second.moor, &pointer), ==, MOOR_ERR_OUT_OF_MEMORY);
    CHECK_THAT(moor_pool_destroy(fixture.pool, 0), ==, MOOR_ERR_BUSY);

    free_behind_slow_checks(fixture, blocks, first);
    Block whole = fixture.filled(size, second);
    CHECK(whole.pointer == base);
    free_behind_slow_checks(fixture, {whole}, second);
    CHECK_OK(moor_pool_destroy(fixture.pool, 0));
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void a_fixed_pool_hands_out_its_whole_region()
{
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.size = 256 * MiB;
    fixture.use_new_pool(options);
    exercise_fixed_pool(fixture);
}

void a_fixed_pool_lies_in_the_callers_range()
{
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.size = 256 * MiB;
    CHECK_OK(cudaMalloc(&options.base, options.size));
    fixture.use_new_pool(options);
    exercise_fixed_pool(fixture);
    CHECK_OK(cudaFree(options.base));
}

std::set<void *> segments_out;

int counted_malloc(void **pointer, size_t size)
{
    cudaError_t error = cudaMalloc(pointer, size);
    if (error == cudaSuccess)
        segments_out.insert(*pointer);
    return error;
}

int counted_free(void *pointer)
{
    segments_out.erase(pointer);
    return cudaFree(pointer);
}

void a_callers_source_of_cuda_malloc_gets_everything_back()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    moor_source source = MOOR_SOURCE_INIT;
    source.alloc_status = counted_malloc;
    source.free_status = counted_free;
    source.alignment = 256;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.source = &source;
    fixture.use_new_pool(options);

    free_behind_slow_checks(fixture, mixed_blocks(fixture, stream), stream);
    CHECK_THAT(segments_out.size(), >, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    CHECK_THAT(segments_out.size(), ==, 0U);

    for (const Block &block : mixed_blocks(fixture, stream))
        queue_verify(stream.native, block);
    CHECK_OK(moor_pool_destroy(fixture.pool, MOOR_DESTROY_FORCE));
    CHECK_THAT(segments_out.size(), ==, 0U);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(a_segmented_pool_allows_classic_ipc),
                          CASE(a_fixed_pool_hands_out_its_whole_region),
                          CASE(a_fixed_pool_lies_in_the_callers_range),
                          CASE(a_callers_source_of_cuda_malloc_gets_everything_back),
                      });
}
