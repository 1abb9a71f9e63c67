/* The pointer index beyond moor_lookup. The rules at the top of moorage.h apply. */
#ifndef MOORAGE_TRACKER_H
#define MOORAGE_TRACKER_H

#include <moorage/moorage.h>

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A range made elsewhere. Moorage never reads, writes or frees it. */
typedef struct moor_foreign {
    size_t struct_size;
    void *base;
    size_t size;
    moor_kind kind;
    int device;
    moor_label label;
} moor_foreign;
#define MOOR_FOREIGN_INIT MOOR_STRUCT_INIT(moor_foreign)

/* Adds a foreign range. Any overlap with a tracked range or a pool's addresses is refused. For
 * device memory it asks the driver, once, for moor_info.traits. */
MOOR_API moor_status moor_track(moor_context *context, const moor_foreign *range);

/* Forgets the foreign range that holds `pointer`. */
MOOR_API moor_status moor_untrack(moor_context *context, const void *pointer);

#define MOOR_LABEL_ID 0x1u
#define MOOR_LABEL_FLAGS 0x2u
#define MOOR_LABEL_POINTER 0x4u
#define MOOR_LABEL_NAME 0x8u
#define MOOR_LABEL_ALL 0xfu

/* Sets the chosen `fields` (MOOR_LABEL_*) on the innermost block or range that holds `pointer`. */
MOOR_API moor_status moor_annotate(moor_context *context, const void *pointer,
                                   const moor_label *label, uint64_t fields);

/* The block or range that encloses `child`, the result of an earlier lookup. The offset is that of
 * the pointer first looked up. `parent` may be `child`. */
MOOR_API moor_status moor_lookup_parent(moor_context *context, const moor_info *child,
                                        moor_info *parent);

/* Bytes as asked. A nested block counts beside the one that encloses it. */
typedef struct moor_usage {
    size_t struct_size;
    size_t device;  /* live blocks of device memory */
    size_t host;    /* live blocks of pinned and pageable host memory */
    size_t foreign; /* ranges added with moor_track, and holds on your own memory (host.h) */
    size_t managed; /* live blocks of managed memory, which are in none of the above */
} moor_usage;
#define MOOR_USAGE_INIT MOOR_STRUCT_INIT(moor_usage)

MOOR_API moor_status moor_device_usage(moor_context *context, int device, moor_usage *usage);

/* Return nonzero to stop the walk. */
typedef int moor_walk_fn(void *user, const moor_info *info);

/* Visits every live block and foreign range by address, enclosing ones first. What is allocated or
 * freed meanwhile, by the callback too, may or may not be visited. */
MOOR_API moor_status moor_walk(moor_context *context, moor_walk_fn *visit, void *user);

/* Prints the whole table or, given an address, what holds it and the nearest entry on each side.
 * The layout is for people and may change. */
MOOR_API moor_status moor_print(moor_context *context, const void *address, FILE *out);

/* Waits for `device`, undoes the holds made for it alone, frees all its blocks, forgets its foreign
 * ranges and trims its pools, which stay usable. `count`, if not NULL, gets the number of holds,
 * blocks and ranges removed. No other call for that device may be running. Returns MOOR_ERR_BUSY if
 * a pool lies inside one of them, one is imported through classic IPC, a private pool is held or a
 * capture is announced. The driver's context is not reset. */
MOOR_API moor_status moor_device_reset(moor_context *context, int device, size_t *count);

#ifdef __cplusplus
}
#endif
#endif
