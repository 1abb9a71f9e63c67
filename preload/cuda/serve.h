/* What the three kinds of allocation have in common. */
#ifndef PRELOAD_CUDA_SERVE_H
#define PRELOAD_CUDA_SERVE_H

#include "preload/core/blocks.h"
#include "preload/cuda/cache.h"

/* The result of an allocation, for which the driver's function `name` is called if need be. */
#define PRE_OR_DRIVER(outcome, name, ...)                                                          \
    ((outcome).reason == NULL                                                                      \
         ? (outcome).result                                                                        \
         : pre_fell_back(PRE_RETRYING(DRIVER(name)(__VA_ARGS__)), (outcome).reason))

/* Allocates as pre_block_take does, on the device of `native`. Only a block that is PRE_ORDERED is
 * taken in that stream's order. If `pool` is not NULL, it has to be that device's default pool. */
pre_outcome pre_serve(pre_block *block, mr_cu_stream native, const mr_cu_pool *pool,
                      const void *caller);

/* Whether `address` may be freed as device memory. The driver must not be asked about any other of
 * Moorage's, since it could take it for a mapping to undo. */
static inline bool pre_frees_device_block(pre_owner owner, const pre_block *block,
                                          mr_cu_address address)
{
    return owner == PRE_OURS && block->base == address && block->service <= PRE_ORDERED;
}

/* Frees a block after waiting for all that may use it, as the driver does. */
mr_cu_result pre_free_waiting(const pre_block *block);

/* That wait: for the current context and every primary one, since any may be copying the block. */
mr_cu_result pre_wait_for_users(const pre_device *owner);

#endif
