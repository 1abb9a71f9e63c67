/* Where segmented and fixed pools get memory: the backend, the OS, pinned RAM or the caller. */
#ifndef MR_MEMORY_SOURCE_H
#define MR_MEMORY_SOURCE_H

#include "base/kind.h"
#include "base/settings.h"
#include "pin/pinned.h"
#include "stream/device.h"

typedef enum mr_source_type {
    MR_SOURCE_BACKEND,
    MR_SOURCE_OS,
    MR_SOURCE_PINNED,
    MR_SOURCE_FUNCTIONS,
    MR_SOURCE_RANGE,
} mr_source_type;

typedef struct mr_source {
    mr_source_type type;
    mr_memory memory;
    mr_device *device;
    mr_pins *pins;
    moor_source functions;
    mr_mutex calling; /* held across those, which need not be thread-safe */
    uintptr_t range;
    size_t overhead; /* bytes to ask for beyond what is needed, so as to align inside them */
    size_t unit;     /* it takes whole multiples of this, so less is never asked for */
    bool in_files; /* host memory of which each backing allocation is the start of a sealed file */
    mr_plan plan;
    uint64_t devices; /* to register pinned memory for; the heap lock guards it */
} mr_source;

/* One allocation from a source. */
typedef struct mr_backing {
    uintptr_t address;
    size_t size;
    mr_pinned *pinned; /* if the source is that */
    int file;          /* if the source is `in_files`; it goes with the backing allocation */
} mr_backing;

/* Whether its memory is pinned, by Moorage or the driver, with the devices' addresses known. */
static inline bool mr_source_in_pin_table(const mr_source *source)
{
    return source->type == MR_SOURCE_PINNED ||
           (source->type == MR_SOURCE_BACKEND && mr_kind_pinned(source->memory.kind));
}

/* Whether its memory is of a sort that can be exported, if the driver agrees. */
static inline bool mr_source_exports(const mr_source *source)
{
    return source->in_files ||
           (source->type == MR_SOURCE_BACKEND && mr_kind_on_device(source->memory.kind));
}

/* Checks the caller's choice. `device` is NULL for MOOR_NO_DEVICE. */
moor_status mr_source_init(mr_source *source, mr_pins *pins, const mr_settings *settings,
                           const moor_pool_options *options, mr_device *device);

/* Either may wait for the device, so no heap lock may be held. Only pinned memory heeds more of
 * the shape than its size. `devices` is what the source's were. */
moor_status mr_source_get(mr_source *source, mr_shape shape, uint64_t devices, mr_backing *backing);
moor_status mr_source_put(mr_source *source, mr_backing backing);

#endif
