/* The blocks that stand for the driver's allocations. A label would close Moorage's fast paths, so
 * they have a table of their own, by base. */
#ifndef PRELOAD_CORE_BLOCKS_H
#define PRELOAD_CORE_BLOCKS_H

#include "preload/core/devices.h"
#include "preload/core/report.h"

#include <moorage/client.h>

/* `flags` has those of a pinned allocation, and this for the pointer attribute SYNC_MEMOPS. */
#define PRE_SYNC_MEMOPS 0x80U

/* No memory is ever here, so the driver says of it what it would of a freed allocation. */
#define PRE_NOWHERE ((uintptr_t)4096)

typedef struct pre_block {
    uintptr_t base;
    size_t size;    /* as the program asked */
    size_t rounded; /* up to a multiple of `unit`; both are 0 for a block that was not made here */
    size_t unit;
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
pre_owner pre_block_find(uintptr_t address, pre_block *block);

/* Whether `size` bytes begin in or after a block of ours, and do not end in it. */
bool pre_block_overrun(uintptr_t address, size_t size);

/* With a reason, the allocation is left to the driver. An empty one means that there is nothing to
 * allocate, or that the arguments are the driver's to refuse. */
typedef struct pre_outcome {
    pre_result result;
    const char *reason;
} pre_outcome;

#define PRE_LEFT(why) ((pre_outcome){.reason = (why)})

static inline bool pre_served(pre_outcome outcome)
{
    return outcome.reason == NULL && outcome.result == PRE_SUCCESS;
}

/* Allocates a block from the size, service, flags and device in `block`, and sets the rest. Only a
 * failure under MOORAGE_LIMIT stands. Any other leaves the request to the driver. */
pre_outcome pre_block_take(pre_block *block, moor_stream *stream, const void *caller);

/* Counts a block or import that is about to be handed out, gives it its id and enters it. */
bool pre_block_enter(pre_block *block);

/* For a block of ours whose flags have changed, and for an import that is closed. */
void pre_block_update(const pre_block *block);
void pre_block_forget(const pre_block *block);

moor_status pre_block_free(const pre_block *block, moor_stream *stream);

/* For a block whose work has been waited for. It also keeps the cache within its bound. */
bool pre_block_free_unused(const pre_block *block);

#endif
