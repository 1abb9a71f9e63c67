/* What only heaps that pin their own memory do. None of it may be called with a lock held. */
#ifndef MR_ACCESS_PINNING_H
#define MR_ACCESS_PINNING_H

#include "heap/heap.h"

/* Registers the heap's memory, present and future, for a device. Its source is in the pin table. */
moor_status mr_heap_bind(mr_heap *heap, mr_device *device);

/* Undoes the registration of the block or fixed region at `base`; a size of 0 matches any. */
moor_status mr_pool_unpin(mr_allocator *allocator, uintptr_t base, size_t size);

/* Waits until no background thread has any of a held range still to pin. */
void mr_pool_await_pinned(mr_allocator *allocator, uintptr_t base, size_t size,
                          mr_hold_target target);

#endif
