/* How large a new segment should be. */
#ifndef MR_POOL_SEGMENT_SIZE_H
#define MR_POOL_SEGMENT_SIZE_H

#include "pool/heap.h"

#define MR_SEGMENT_UNIT (2 * MR_MIB)

/* Needs the supply lock, and a survey for the request. */
size_t mr_new_segment_size(const mr_request *request);

#endif
