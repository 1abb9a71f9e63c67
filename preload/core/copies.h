/* Which linear copies the preload refuses, and which Moorage stages. */
#ifndef PRELOAD_CORE_COPIES_H
#define PRELOAD_CORE_COPIES_H

#include "preload/core/blocks.h"

/* Below this, moor_copy itself leaves the staging to the driver. */
#define PRE_STAGED_FROM ((size_t)4 << 20)

/* Starting the threads and pinning the stages take as long as staging saves on this much. So the
 * driver does a process's first copies, and one that makes few loses nothing. */
#define PRE_STAGED_AFTER ((size_t)64 << 20)

typedef enum pre_direction {
    PRE_TO_DEVICE = 1,
    PRE_TO_HOST = 2,
    PRE_EITHER = PRE_TO_DEVICE | PRE_TO_HOST,
    PRE_NEITHER = 0
} pre_direction;

/* A fill comes from address 0. */
typedef struct pre_copy {
    uintptr_t to;
    uintptr_t from;
    size_t size;
    pre_direction allowed;
} pre_copy;

typedef enum pre_memory {
    PRE_PAGEABLE,
    PRE_THIS_DEVICE,
    PRE_OTHER_MEMORY
} pre_memory;

/* The driver would check the ends only against Moorage's pages or segments. */
static inline bool pre_copy_overruns(pre_copy copy)
{
    return pre_block_overrun(copy.to, copy.size) || pre_block_overrun(copy.from, copy.size);
}

/* What can be told without asking the driver. */
static inline bool pre_copy_may_be_staged(pre_copy copy)
{
    return copy.size >= PRE_STAGED_FROM && copy.allowed != PRE_NEITHER;
}

static inline bool pre_copy_is_staged(pre_copy copy, const pre_device *device,
                                      pre_memory (*memory_at)(uintptr_t, const pre_device *))
{
    pre_memory to = memory_at(copy.to, device);
    pre_memory from = to != PRE_OTHER_MEMORY ? memory_at(copy.from, device) : PRE_OTHER_MEMORY;
    static atomic_size_t so_far;
    bool pageable =
        ((copy.allowed & PRE_TO_DEVICE) != 0 && to == PRE_THIS_DEVICE && from == PRE_PAGEABLE) ||
        ((copy.allowed & PRE_TO_HOST) != 0 && to == PRE_PAGEABLE && from == PRE_THIS_DEVICE);
    return pageable && atomic_fetch_add(&so_far, copy.size) + copy.size >= PRE_STAGED_AFTER;
}

#endif
