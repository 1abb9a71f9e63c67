#ifndef PRELOAD_HIP_WAIT_H
#define PRELOAD_HIP_WAIT_H

#include "preload/hip/devices.h"

/* Waits for all work that may use memory of `owner`, and ruins no capture. */
mr_hip_result pre_hip_wait_for_users(const pre_device *owner);

#endif
