/* Making and destroying heaps. Only this names the policies, and every feature that a heap ends. */
#ifndef MR_POOL_LIFECYCLE_H
#define MR_POOL_LIFECYCLE_H

#include "heap/heap.h"

moor_status mr_heap_create(mr_allocator *allocator, const moor_pool_options *options,
                           moor_pool **made);
moor_status mr_heap_destroy(mr_heap *heap, bool force);

/* mr_heap_deregister for all of a heap, before its memory goes. Also MOOR_ERR_BUSY if an importer
 * would lose that. Takes the heap lock. */
moor_status mr_heap_deregister_all(mr_heap *heap);

/* Destroys a heap that no work uses, whatever is live in it. Goes on past a failure. */
moor_status mr_heap_dismantle(mr_heap *heap);

/* After mr_allocator_quiesce, destroys every heap and stream. Goes on past a failure. */
moor_status mr_allocator_destroy(mr_allocator *allocator);

#endif
