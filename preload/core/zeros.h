/* The driver promises nothing of new memory, but it gives zeros, and programs have come to count on
 * that. So no plain block shows what an earlier one left.
 *
 * While the heap serves only plain blocks, they are zeroed as they are freed. The device has just
 * been waited for then, new pages need nothing, and several blocks can share one wait. Once the
 * heap has other users, its free memory may hold anything, and each block is zeroed as it is made.
 */
#ifndef PRELOAD_CORE_ZEROS_H
#define PRELOAD_CORE_ZEROS_H

#include "preload/core/devices.h"

typedef struct pre_range {
    uintptr_t base;
    size_t size;
} pre_range;

/* These go around each call that allocates a plain block from the heap. */
void pre_zeros_begin(pre_device *device);
void pre_zeros_end(pre_device *device, bool made);

/* For the block that it gave. False if that could not be zeroed in time, and has been freed. */
bool pre_zeros_ensure(pre_device *device, pre_range block);

/* Takes a plain block that no work uses, and gives it to the heap now or with later ones. */
void pre_zeros_free(pre_device *device, pre_range block);

/* Before a plain block goes to the heap as it is, or is given to another process, which may read it
 * even after the free. */
void pre_zeros_waive(pre_device *device);

/* The bytes of the freed blocks that the heap has yet to get, and whether one begins at `base`. */
size_t pre_zeros_held(const pre_device *device);
bool pre_zeros_holds(const pre_device *device, uintptr_t base);

/* Gives those to the heap, and says whether there were any. */
bool pre_zeros_flush(pre_device *device);

/* Before the device's streams are destroyed. */
void pre_zeros_close(pre_device *device);

#endif
