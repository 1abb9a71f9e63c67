/* Addresses that the caller chooses for a paged pool. */
#ifndef MR_RESIDENCY_ADDRESSES_H
#define MR_RESIDENCY_ADDRESSES_H

#include "heap/heap.h"

/* See moor_pool_add_addresses. */
moor_status mr_pool_add_addresses(moor_pool *pool, uintptr_t base, size_t size, bool small,
                                  moor_stream *argument);

#endif
