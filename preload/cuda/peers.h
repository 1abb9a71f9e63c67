/* Memory of one device that is used from another.
 *
 * The driver copies its plain allocations between devices whether or not peer access is on, but
 * mapped pages only for a device that has been given access. So plain blocks are served only where
 * each other device could be given that, and each that is in use has asked for it. A device that
 * comes into use is given access to the blocks that there are by then. */
#ifndef PRELOAD_CUDA_PEERS_H
#define PRELOAD_CUDA_PEERS_H

#include "preload/cuda/devices.h"

/* Whether an open device may serve a plain block now. */
bool pre_peers_allow_plain(pre_device *device);

/* After the program has got a context on that device. */
void pre_peers_note_use(int index);

/* At the program's wish, lets `peer` reach all blocks and imports of `device`, present and future.
 */
bool pre_peers_grant(pre_device *device, int peer);

/* Makes an open device's grants so far, and those on one new import. */
bool pre_peers_open(pre_device *device);
void pre_peers_grant_import(const pre_device *device, const void *pointer);

#endif
