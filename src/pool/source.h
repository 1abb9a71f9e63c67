/* Where segmented and fixed pools get memory: the backend, the OS, or the caller. */
#ifndef MR_POOL_SOURCE_H
#define MR_POOL_SOURCE_H

#include "pool/device.h"

#include <moorage/pool.h>

typedef enum mr_source_type {
    MR_SOURCE_BACKEND,
    MR_SOURCE_OS,
    MR_SOURCE_FUNCTIONS,
    MR_SOURCE_RANGE,
} mr_source_type;

typedef struct mr_source {
    mr_source_type type;
    moor_kind kind;
    mr_device *device;
    moor_source functions;
    uintptr_t range;
    size_t overhead; /* bytes to ask for beyond what is needed, so as to align inside them */
} mr_source;

/* Checks the caller's choice. `device` is NULL for MOOR_NO_DEVICE. */
moor_status mr_source_init(mr_source *source, const moor_pool_options *options, mr_device *device);

moor_status mr_source_get(const mr_source *source, size_t size, uintptr_t *address);
moor_status mr_source_put(const mr_source *source, uintptr_t address, size_t size);

#endif
