// Giving a pool the addresses and the memory that one of an earlier process had.
#ifndef MOORAGE_TORCH_CORE_RESTORE_H
#define MOORAGE_TORCH_CORE_RESTORE_H

#include "heap.h"

namespace moorage_torch
{

struct SavedSegment {
    uintptr_t address;
    size_t size;
    bool small;
    std::vector<std::pair<size_t, size_t>> mapped; // offsets and sizes
};

// What was mapped becomes free memory of that pool, or with {0, 0} of the device's own.
void restore_segment(Heap &heap, const Stream &stream, PoolId id, const SavedSegment &saved);

} // namespace moorage_torch

#endif
