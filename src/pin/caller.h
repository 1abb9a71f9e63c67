/* Pinning memory that the caller mapped, which can be of any sort. */
#ifndef MR_PIN_CALLER_H
#define MR_PIN_CALLER_H

#include "pin/pin_table.h"

/* Takes all of a claim. After a failure, drop what was taken. */
moor_status mr_pins_take_callers(mr_pins *pins, mr_claim *claim);

/* Whether [start, end) is all private anonymous memory, and the bounds of its mappings. */
bool mr_private_memory_around(uintptr_t start, uintptr_t end, uintptr_t *from, uintptr_t *to);

#endif
