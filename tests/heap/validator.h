/* The heap's invariants, each recounted from the blocks, ranges and pages themselves. */
#ifndef TESTS_HEAP_VALIDATOR_H
#define TESTS_HEAP_VALIDATOR_H

#include <moorage/moorage.h>

#include <stdbool.h>

/* No other thread may be inside a call on the pool. */
void assert_heap_valid(moor_pool *pool);

/* Treats every arena as if it had very many free ranges. No other thread may be inside a call. */
void crowd_arenas(moor_pool *pool);

/* Whether the newest arena has an index of its runs. */
bool is_indexed(const moor_pool *pool);
bool last_scan_was_sample(const moor_pool *pool);

/* How many have come to a trough in which their free pages were sent back. */
size_t arenas_that_returned_pages(moor_pool *pool);

#endif
