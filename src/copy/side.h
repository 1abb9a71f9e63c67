/* The sources or the destinations of one call: what each address is.
 * Answers are kept, and hold for the call: the caller may not free or unpin what it is copying. */
#ifndef MR_COPY_SIDE_H
#define MR_COPY_SIDE_H

#include "heap/allocator.h"
#include "pin/holds.h"

/* Addresses that one driver call can cover. */
typedef struct mr_stretch {
    uintptr_t base;
    size_t size;
    uintptr_t alias; /* of `base` for a kernel, or 0; see mr_side_alias */
    mr_memory_type type;
    int device; /* of device memory */
    bool read_only;
    bool alias_sought;
    bool released; /* pageable, though the driver may still have other pages pinned for it */
} mr_stretch;

/* Enough for a cache with a tensor for each layer. */
#define MR_STRETCHES_KEPT 128

typedef struct mr_side {
    mr_allocator *allocator;
    const mr_holds *holds;
    /* Around the present transfer. With no block or tracked range, its size is 0. */
    moor_info block;
    mr_region *region;                /* the block's; with no block a fixed pool's, or NULL */
    const struct moor_sparse *sparse; /* around that, or NULL */
    bool undeclared;     /* it is a pool's block, and its use is still to be declared */
    mr_stretch *stretch; /* holds the address last sought */
    mr_stretch passing;  /* one that is not worth keeping */
    size_t kept_count;
    mr_stretch
        kept[MR_STRETCHES_KEPT]; /* what the pin table and the driver have said, by address */
} mr_side;

/* `outer` lies inside nothing else, or is NULL. */
moor_status mr_region_check_awake(const mr_region *outer);

void mr_side_init(mr_side *side, mr_allocator *allocator, const mr_holds *holds);

MR_INLINE bool mr_covers(uintptr_t base, size_t size, uintptr_t address, size_t length)
{
    return address - base < size && length <= size - (address - base);
}

/* Checks the bounds of a transfer of at least one byte and that its memory is there, and seeks its
 * start. */
moor_status mr_side_begin(mr_side *side, uintptr_t address, size_t size);

/* Seeks another address of the present transfer. */
moor_status mr_side_seek(mr_side *side, uintptr_t address);

/* How far the stretch reaches from the address last sought. */
MR_INLINE size_t mr_side_reach(const mr_side *side, uintptr_t address)
{
    return side->stretch->size - (address - side->stretch->base);
}

MR_INLINE bool mr_side_on_device(const mr_side *side)
{
    return side->stretch->type == MR_MEMORY_DEVICE || side->stretch->type == MR_MEMORY_MANAGED;
}

/* The device of a side that is on one. Managed memory is wherever it is `wanted`. */
MR_INLINE int mr_side_device(const mr_side *side, int wanted)
{
    return side->stretch->type == MR_MEMORY_MANAGED ? wanted : side->stretch->device;
}

/* Where a kernel finds the address last sought, or 0 if it cannot. `device` is open, and the same
 * throughout the call. */
uintptr_t mr_side_alias(mr_side *side, uintptr_t address, int device);

#endif
