/* Another process's block, mapped here with the pages or the allocation around it. */
#ifndef MR_SHARE_VIEW_H
#define MR_SHARE_VIEW_H

#include "base/vector.h"
#include "pool/device.h"
#include "share/wire.h"

typedef struct mr_view {
    mr_ticket ticket;
    mr_device *device;
    unsigned patience_ms; /* for each question to the exporter */
    mr_wire_layout layout;
    mr_ipc_handle handle;
    uintptr_t start; /* 0 until there is something to undo */
    size_t mapped;
    mr_vector page_sizes;
} mr_view;

static inline uintptr_t mr_view_block(const mr_view *view)
{
    return view->start + view->layout.offset;
}

/* Given the first three fields, asks the exporter for the next two. Calls no driver. */
moor_status mr_view_describe(mr_view *view);

/* Whatever the result, follow with mr_view_unmap. */
moor_status mr_view_map(mr_view *view);

/* For when no work uses it. Goes on past a failure. */
moor_status mr_view_unmap(mr_view *view);

#endif
