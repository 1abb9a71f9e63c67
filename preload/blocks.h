/* The blocks that stand for the driver's allocations. A label would close Moorage's fast paths, so
 * they have a table of their own, by base. */
#ifndef PRELOAD_BLOCKS_H
#define PRELOAD_BLOCKS_H

#include "preload/devices.h"
#include "preload/report.h"

#include <moorage/client.h>

/* The driver's allocations begin at multiples of the first. One of more than half the second has
 * pages of that size to itself. */
#define PRE_ALIGNMENT ((size_t)512)
#define PRE_PAGE ((size_t)2 << 20)

/* `flags` has cuMemHostAlloc's flags, and this for CU_POINTER_ATTRIBUTE_SYNC_MEMOPS. */
#define PRE_SYNC_MEMOPS 0x80U

typedef struct pre_block {
    mr_cu_address base;
    size_t size; /* as the program asked */
    uint64_t id; /* never 0, never used again, and none of the driver's */
    pre_service service;
    unsigned flags;
    size_t openings; /* of an import */
    pre_device *device;
    moor_client *client;
} pre_block;

typedef enum pre_owner {
    PRE_DRIVERS, /* the driver answers for the address */
    PRE_OURS,    /* in a block that the preload made or imported */
    PRE_MAPPED,  /* in a paged block of another user of Moorage, which counts as PRE_PLAIN */
    PRE_VACANT   /* in memory that Moorage has, but where the driver would have none */
} pre_owner;

/* Fills in `block` for PRE_OURS and PRE_MAPPED. */
pre_owner pre_block_find(mr_cu_address address, pre_block *block);

/* Whether `size` bytes begin in or after a block of ours, and do not end in it. */
bool pre_block_overrun(mr_cu_address address, size_t size);

/* Allocates a block from the size, service, flags and device in `block`, and sets the rest. */
moor_status pre_block_take(pre_block *block, moor_stream *stream, const void *caller);

/* Counts a block or import that is about to be handed out, gives it its id and enters it. */
bool pre_block_enter(pre_block *block);

/* For a block of ours whose flags have changed, and for an import that is closed. */
void pre_block_update(const pre_block *block);
void pre_block_forget(const pre_block *block);

moor_status pre_block_free(const pre_block *block, moor_stream *stream);

/* Whether a failure to allocate stands. Any other leaves the request to the driver. */
bool pre_over_limit(moor_status status, const pre_device *device);

#endif
