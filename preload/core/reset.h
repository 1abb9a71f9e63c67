#ifndef PRELOAD_CORE_RESET_H
#define PRELOAD_CORE_RESET_H

#include "preload/core/blocks.h"

/* Closes an idle device's imports and frees its blocks, except those of the service `spared`. Says
 * whether Moorage has memory there that the preload did not make. */
bool pre_reset_blocks(pre_device *device, pre_service spared);

#endif
