/* RAM that Moorage maps and pins itself. */
#ifndef MR_PIN_PINNED_H
#define MR_PIN_PINNED_H

#include "pin/ledger.h"

typedef struct mr_pinned mr_pinned;

/* A buffer for the library's own use, near `device`, which must be open. It is in the ledger, and
 * in several pieces only if the driver refuses it whole. */
moor_status mr_pinned_buffer(mr_pins *pins, int device, size_t size, mr_pinned **made);

uintptr_t mr_pinned_base(const mr_pinned *ram);

/* No queued work may use it. It is gone whatever the result. */
moor_status mr_pinned_destroy(mr_pinned *ram);

#endif
