// What the tests of pinned memory ask the driver, behind Moorage's back.
#ifndef TESTS_GPU_SUPPORT_HOST_H
#define TESTS_GPU_SUPPORT_HOST_H

#include "support/fixtures.h"

#include <moorage/host.h>

#include <cstring>

inline bool driver_has_pinned(const void *pointer)
{
    cudaPointerAttributes attributes = {};
    CHECK_OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type == cudaMemoryTypeHost;
}

inline void write_pattern(const Block &block)
{
    for (size_t i = 0; i < block.size / 4; i++) {
        uint32_t word = pattern_word(block.seed, i);
        std::memcpy(static_cast<char *>(block.pointer) + 4 * i, &word, 4);
    }
}

// Uploads a patterned range with one plain driver call, and checks it on the device.
inline void check_plain_upload(const Fixture &fixture, const Block &block)
{
    void *device = nullptr;
    CHECK_OK(moor_alloc(fixture.device_pool(), block.size, nullptr, &device));
    CHECK_OK(cudaMemcpyAsync(device, block.pointer, block.size, cudaMemcpyHostToDevice, nullptr));
    fixture.verify_and_free({device, block.size, block.seed}, LEGACY);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

// A kernel reads the patterned range through the address that Moorage gives for it.
inline void check_through_alias(const Fixture &fixture, const Block &block)
{
    void *alias = nullptr;
    CHECK_OK(moor_host_device_pointer(fixture.context, block.pointer, block.size, 0, &alias));
    queue_verify(nullptr, {alias, block.size, block.seed});
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

inline size_t count_pieces(const Fixture &fixture, const void *pointer, size_t length)
{
    size_t count = 0;
    CHECK_OK(moor_host_pieces(fixture.context, pointer, length, nullptr, 0, &count));
    return count;
}

#endif
