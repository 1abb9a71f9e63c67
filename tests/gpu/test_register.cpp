// Registering the caller's memory with the real driver.
#include "support/host.h"

#include <moorage/copy.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <memory>
#include <sys/mman.h>
#include <unistd.h>

namespace
{

class Mapping
{
  public:
    explicit Mapping(size_t size, int protection = PROT_READ | PROT_WRITE,
                     int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1)
        : base(static_cast<char *>(mmap(nullptr, size, protection, flags, fd, 0))), size_(size)
    {
        CHECK(base != MAP_FAILED);
    }
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
    ~Mapping()
    {
        munmap(base, size_);
    }

    char *const base;

  private:
    size_t size_;
};

struct Range {
    size_t offset;
    size_t size;
};

void bytes_stay_pinned_until_their_last_holder_leaves()
{
    const Range ranges[] = {{0, 8 * MiB},
                            {0, 8 * MiB},
                            {4 * MiB, 8 * MiB},
                            {13 * MiB + 4, 100},
                            {13 * MiB + 1000, 100}};
    Mapping memory(16 * MiB);
    Fixture fixture;
    size_t order[] = {0, 1, 2, 3, 4};
    do {
        for (const Range &range : ranges)
            CHECK_OK(moor_host_register(fixture.context, memory.base + range.offset, range.size, 0,
                                        nullptr));
        for (size_t gone = 0; gone < 5; gone++) {
            for (size_t i = gone; i < 5; i++) {
                const Range &held = ranges[order[i]];
                CHECK(driver_has_pinned(memory.base + held.offset));
                CHECK(driver_has_pinned(memory.base + held.offset + held.size - 1));
            }
            const Range &range = ranges[order[gone]];
            CHECK_OK(moor_host_unregister(fixture.context, memory.base + range.offset, range.size));
        }
        for (const Range &range : ranges)
            CHECK(!driver_has_pinned(memory.base + range.offset + range.size - 1));
    } while (std::next_permutation(order, order + 5));
    CHECK_OK(cudaGetLastError());
}

// Had the whole page been pinned, the driver would refuse the neighbour's copy.
void a_neighbour_on_the_same_page_still_copies()
{
    Mapping memory(MiB);
    Fixture fixture;
    Block small = {memory.base + 4, 100, 1};
    Block neighbour = {memory.base + 104, 64 * KiB, 2};
    write_pattern(small);
    write_pattern(neighbour);
    CHECK_OK(moor_host_register(fixture.context, small.pointer, small.size, 0, nullptr));
    check_through_alias(fixture, small);
    check_plain_upload(fixture, neighbour);
}

void what_somebody_else_pinned_is_used_and_left_alone()
{
    for (Range theirs : {Range{0, 8 * MiB}, Range{3 * MiB, MiB}, Range{5 * MiB + 100, 20}}) {
        Mapping memory(8 * MiB);
        Fixture fixture;
        Block block = {memory.base, 8 * MiB, 3};
        write_pattern(block);
        CHECK_OK(
            cudaHostRegister(memory.base + theirs.offset, theirs.size, cudaHostRegisterMapped));
        CHECK_OK(moor_host_register(fixture.context, block.pointer, block.size, 0, nullptr));
        check_through_alias(fixture, block);
        CHECK_OK(moor_host_unregister(fixture.context, block.pointer, block.size));
        CHECK_OK(cudaGetLastError());
        CHECK_OK(cudaHostUnregister(memory.base + theirs.offset));
        CHECK(!driver_has_pinned(memory.base));
    }
    Fixture fixture;
    Block block = {nullptr, MiB, 4};
    CHECK_OK(cudaHostAlloc(&block.pointer, block.size, cudaHostAllocDefault));
    write_pattern(block);
    CHECK_OK(moor_host_register(fixture.context, block.pointer, block.size, 0, nullptr));
    check_through_alias(fixture, block);
    CHECK_OK(moor_host_unregister_all(fixture.context, nullptr));
    CHECK_OK(cudaFreeHost(block.pointer));
}

void files_and_read_only_mappings_are_registered()
{
    constexpr size_t SIZE = 40 * MiB;
    std::vector<char> contents(SIZE);
    write_pattern({contents.data(), SIZE, 7});
    std::unique_ptr<FILE, int (*)(FILE *)> file(std::tmpfile(), std::fclose);
    CHECK_THAT(write(fileno(file.get()), contents.data(), SIZE), ==, static_cast<ssize_t>(SIZE));
    moor_register_options reading = MOOR_REGISTER_OPTIONS_INIT;
    reading.flags = MOOR_REGISTER_READ_ONLY;
    for (int sharing : {MAP_SHARED, MAP_PRIVATE}) {
        for (int protection : {PROT_READ, PROT_READ | PROT_WRITE}) {
            Mapping memory(SIZE, protection, sharing, fileno(file.get()));
            Fixture fixture;
            for (size_t size : {MiB, SIZE}) {
                if (protection == PROT_READ)
                    CHECK_THAT(moor_host_register(fixture.context, memory.base, size, 0, nullptr),
                               ==, MOOR_ERR_INVALID);
                CHECK_OK(moor_host_register(fixture.context, memory.base, size, 0, &reading));
                check_plain_upload(fixture, {memory.base, size, 7});
                check_through_alias(fixture, {memory.base, size, 7});
                CHECK_OK(moor_host_unregister(fixture.context, memory.base, size));
            }
        }
    }
    CHECK_OK(cudaGetLastError());
}

void device_memory_and_unmapped_addresses_are_refused()
{
    Fixture fixture;
    void *device = nullptr;
    Mapping nothing(MiB, PROT_NONE);
    CHECK_OK(cudaMalloc(&device, MiB));
    for (void *pointer : {device, static_cast<void *>(nothing.base)})
        CHECK_THAT(moor_host_register(fixture.context, pointer, MiB, 0, nullptr), ==,
                   MOOR_ERR_INVALID);
    CHECK_OK(cudaGetLastError());
    CHECK_OK(cudaFree(device));
}

void a_thread_with_no_context_is_told_what_pointers_are()
{
    Fixture fixture;
    Block host = {nullptr, MiB, 9};
    Block device = host;
    CHECK_OK(cudaHostAlloc(&host.pointer, host.size, cudaHostAllocDefault));
    CHECK_OK(cudaMalloc(&device.pointer, device.size));
    write_pattern(host);
    std::async(std::launch::async, [&] {
        CHECK_OK(moor_copy(fixture.context, device.pointer, host.pointer, host.size));
        CHECK_OK(moor_host_register(fixture.context, host.pointer, host.size, 0, nullptr));
        CHECK_OK(moor_host_unregister(fixture.context, host.pointer, host.size));
    }).get();
    queue_verify(nullptr, device);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(cudaFree(device.pointer));
    CHECK_OK(cudaFreeHost(host.pointer));
}

void unregistering_waits_for_the_kernel_that_reads_it()
{
    Mapping memory(8 * MiB);
    Fixture fixture;
    Stream stream = fixture.raw_stream();
    Block block = {memory.base, 8 * MiB, 8};
    write_pattern(block);
    CHECK_OK(moor_host_register(fixture.context, block.pointer, block.size, 0, nullptr));
    queue_spin(stream.native, 50000);
    queue_verify(stream.native, block);
    CHECK_OK(moor_host_unregister(fixture.context, block.pointer, block.size));
    std::memset(block.pointer, 0, block.size);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(bytes_stay_pinned_until_their_last_holder_leaves),
                          CASE(a_neighbour_on_the_same_page_still_copies),
                          CASE(what_somebody_else_pinned_is_used_and_left_alone),
                          CASE(files_and_read_only_mappings_are_registered),
                          CASE(device_memory_and_unmapped_addresses_are_refused),
                          CASE(a_thread_with_no_context_is_told_what_pointers_are),
                          CASE(unregistering_waits_for_the_kernel_that_reads_it),
                      });
}
