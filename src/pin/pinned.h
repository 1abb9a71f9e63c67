/* RAM that Moorage maps and pins itself: registered for some devices or, with none, locked. */
#ifndef MR_PIN_PINNED_H
#define MR_PIN_PINNED_H

#include "pin/plan.h"

typedef struct mr_pinned mr_pinned;

/* Where the boundaries are. They never change, and are known before the memory is registered. */
typedef struct mr_boundaries {
    size_t stride;      /* from the base; 0 if there are none */
    size_t cross_above; /* only a block larger than this may cross one, */
    bool objects;       /* and must then start at one */
} mr_boundaries;

/* The memory that is wanted. Only the size is needed. */
typedef struct mr_shape {
    size_t size;
    size_t alignment;
    size_t block; /* what it is for: this much gets no boundary that the driver does not force */
    bool insist;  /* pageable memory will not do, whatever the plan prefers */
} mr_shape;

/* All or nothing, but for what the plan leaves to the background. `devices` must be open, and the
 * plan outlive the memory. */
moor_status mr_pinned_create(mr_plan *plan, mr_shape shape, uint64_t devices, mr_pinned **made);

/* A buffer for the library's own use, near `device`, which must be open. It is in the pin table,
 * and in several registrations only if the driver refuses it whole. */
moor_status mr_pinned_buffer(mr_pins *pins, int device, size_t size, mr_pinned **made);

/* No queued work may use it. It is gone whatever the result. */
moor_status mr_pinned_destroy(mr_pinned *ram);

uintptr_t mr_pinned_base(const mr_pinned *ram);
/* The descriptor of the file that it is the start of, or -1. */
int mr_pinned_file(const mr_pinned *ram);
mr_boundaries mr_pinned_boundaries(const mr_pinned *ram);
bool mr_pinned_pageable(const mr_pinned *ram);

/* Adds a device, which must be open. The first one registers the memory, all or nothing. */
moor_status mr_pinned_bind(mr_pinned *ram, int device);

/* Undoes the first bind, when no work has used it. */
void mr_pinned_unbind(mr_pinned *ram);

/* Leaves it pageable. No queued work may use it, and no background pinning be under way. */
moor_status mr_pinned_unpin(mr_pinned *ram);

/* Waits until the first `size` bytes are ready, or with SIZE_MAX until the pinning has ended.
 * Returns MOOR_ERR_BUSY if the time runs out, or else what stopped the background pinning. */
moor_status mr_pinned_await(mr_pinned *ram, size_t size, uint64_t timeout_ms);

/* How many bytes will be ready in the end, as far as is known. */
size_t mr_pinned_prospect(const mr_pinned *ram);

/* Stops the background pinning, and waits until it has. */
void mr_pinned_cancel(mr_pinned *ram);

#endif
