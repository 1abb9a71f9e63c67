/* An ordered set of disjoint ranges, as an intrusive treap. It takes no lock and never allocates.
 * A tree is a pointer to its root, and NULL is the empty one. */
#ifndef MR_BACKEND_SPAN_H
#define MR_BACKEND_SPAN_H

#include <stdint.h>

typedef struct mr_span {
    /* Both may be changed in place, so long as ranges stay in order, disjoint and not empty. */
    uint64_t start;
    uint64_t end;
    struct mr_span *left;
    struct mr_span *right;
} mr_span;

/* `span` has its start and end set, and overlaps nothing in the tree. */
void mr_span_insert(mr_span **tree, mr_span *span);

/* `span` is in the tree. */
void mr_span_remove(mr_span **tree, const mr_span *span);

/* Each of these may give NULL: the lowest span that overlaps [start, end), the one that holds
 * `at`, and the one that is exactly [start, start + size). */
mr_span *mr_span_first(mr_span *tree, uint64_t start, uint64_t end);
mr_span *mr_span_at(mr_span *tree, uint64_t at);
mr_span *mr_span_exact(mr_span *tree, uint64_t start, uint64_t size);

#endif
