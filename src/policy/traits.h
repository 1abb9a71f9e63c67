/* What memory supports beyond being used here: MOOR_TRAIT_*, and the pool flags that require them.
 * A region's traits are worked out when it gets memory, so that lookup only copies them. */
#ifndef MR_POLICY_TRAITS_H
#define MR_POLICY_TRAITS_H

#include "heap/heap.h"

/* Of a range that somebody else made. For device memory it asks the driver, and promises nothing
 * that the driver does not. */
uint8_t mr_foreign_traits(mr_backend *backend, moor_kind kind, uintptr_t address, size_t size);

uint8_t mr_backing_traits(const mr_heap *heap, mr_backing backing);

/* Of a paged heap that has made a page. */
uint8_t mr_paged_traits(const mr_heap *heap);

/* Whether the heap's device could page and still meet the options' flags. */
bool mr_paging_meets(mr_heap *heap, const moor_pool_options *options);

/* Refuses a new heap whose policy and source do not meet them. A driver can promise more than it
 * does, so this tries. */
moor_status mr_heap_require_traits(mr_heap *heap, const moor_pool_options *options);

#endif
