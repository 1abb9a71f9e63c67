/* Symmetric pools. Which memory an arena has, and when a pending block comes back, depends on the
 * pace of the device. So such a pool keeps a second picture of its region, the layout, in which a
 * free takes effect at once. That picks each address, and the allocation then insists on it. */
#ifndef MR_POLICY_SYMMETRIC_H
#define MR_POLICY_SYMMETRIC_H

#include "policy/fixed.h"

/* Before the heap has its region and after, so that nothing fails once it has. */
moor_status mr_layout_create(mr_heap *heap);
void mr_layout_cover(mr_heap *heap);

void mr_layout_destroy(mr_heap *heap);

/* The policy's `claim`, by best fit, and its `unclaim`. */
moor_status mr_layout_claim(const mr_request *request, uintptr_t wanted, bool required,
                            uintptr_t *address);
void mr_layout_release(mr_heap *heap, uintptr_t address);

#endif
