/* A block over a caller's socket: the replies that a broker would give, each in a frame, and
 * nothing in the other direction. */
#ifndef MR_SHARE_POST_H
#define MR_SHARE_POST_H

#include "share/imports.h"

moor_status mr_post_send(mr_allocator *allocator, uintptr_t address, int socket,
                         unsigned timeout_ms);

/* `device` is NULL for MOOR_NO_DEVICE. */
moor_status mr_post_receive(mr_imports *imports, int socket, mr_device *device, mr_imported *block);

#endif
