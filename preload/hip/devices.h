/* HIP's devices. Each is served from its first use until it is reset. */
#ifndef PRELOAD_HIP_DEVICES_H
#define PRELOAD_HIP_DEVICES_H

#include "preload/core/blocks.h"
#include "preload/hip/errors.h"

/* The calling thread's device, or -1. */
int pre_hip_current(void);

/* Opens it on first use. Gives NULL, or else a literal that says why it is not served. `*device` is
 * set whenever it has a record. */
const char *pre_hip_open(int index, pre_device **device);

/* NULL unless the preload has opened it, even if it has been reset since. */
pre_device *pre_hip_opened(int index);

/* pre_block_find, which calls no runtime. Never PRE_MAPPED. */
pre_owner pre_hip_find(const void *pointer, pre_block *block);

#endif
