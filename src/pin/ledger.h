/* The ledger: every piece of pinned host memory that Moorage made or relies on, counted.
 *
 * A driver refuses to pin a byte twice, so there is one ledger for each driver in the process, and
 * its pieces never overlap. Whoever takes a range counts once in each piece that overlaps it.
 * Readers take no lock.
 */
#ifndef MR_PIN_LEDGER_H
#define MR_PIN_LEDGER_H

#include "backend/backend.h"

/* One context's way to the ledger of its backend's driver. */
typedef struct mr_pins {
    mr_backend *backend;
    struct mr_ledger *ledger;
} mr_pins;

moor_status mr_pins_open(mr_pins *pins, mr_backend *backend);
void mr_pins_close(mr_pins *pins);

/* A copy of one piece. */
typedef struct mr_pin {
    uintptr_t base;
    size_t size;
    uintptr_t alias; /* of `base`, on the device asked about; 0 if it was not taken for that one */
    bool read_only;
} mr_pin;

/* Finds the piece that holds `address`, or else the first above it. `device` may be MOOR_NO_DEVICE.
 */
bool mr_pins_from(const mr_pins *pins, uintptr_t address, int device, mr_pin *pin);

#endif
