/* Device memory as a dma-buf, for a transport of the caller's. */
#ifndef MR_SHARE_DMABUF_H
#define MR_SHARE_DMABUF_H

#include "heap/allocator.h"

/* moor_export_dmabuf. The file's offset is that of `address`. */
moor_status mr_dmabuf_export(mr_allocator *allocator, uintptr_t address, size_t length,
                             mr_page_file *file);

#endif
