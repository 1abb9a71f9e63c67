/* The exporter's side, apart from any socket. A block's extra record keeps its secret, so a free
 * ends the ticket with no further bookkeeping. */
#ifndef MR_SHARE_EXPORT_H
#define MR_SHARE_EXPORT_H

#include "heap/allocator.h"
#include "share/wire.h"

/* Whether the block that holds `address` can be exported, as far as the driver will say. */
moor_status mr_export_check(mr_allocator *allocator, uintptr_t address);

/* Marks that block, unless it is marked, and fills in all of its ticket but the broker. */
moor_status mr_export_mark(mr_allocator *allocator, uintptr_t address, mr_ticket *ticket);

/* Marks it as one of which a dma-buf is made. */
moor_status mr_export_mark_dmabuf(mr_allocator *allocator, uintptr_t address);

/* Fills in an empty parcel, but for its head and status. If `locked`, the block is imported from
 * then on, for as long as the parcel's last descriptor lives anywhere. Trusts nothing in the
 * request. Any other call but moor_close may be running. */
moor_status mr_export_answer(mr_allocator *allocator, const mr_wire_request *request, bool locked,
                             mr_parcel *parcel);

#endif
