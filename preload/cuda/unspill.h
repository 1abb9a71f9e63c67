/* Brings blocks back from RAM. Their pages change while they are live, so nobody may use them. */
#ifndef PRELOAD_CUDA_UNSPILL_H
#define PRELOAD_CUDA_UNSPILL_H

#include "preload/core/devices.h"

/* For a hook that has just waited for all devices. */
void pre_unspill(pre_device *device);

#endif
