/* The pin table: every registration of pinned host memory that Moorage made or relies on, counted.
 *
 * A driver refuses to pin a byte twice, so there is one pin table for each driver in the process,
 * and its registrations never overlap. Whoever takes a range counts once in each registration that
 * overlaps it. Readers take no lock.
 *
 * A registration is never cut, since what is still held would be unpinned for a moment. So it can
 * outlast the last taker of all its pages, and is then marked (marker.h) to tell them from later
 * ones. */
#ifndef MR_PIN_PIN_TABLE_H
#define MR_PIN_PIN_TABLE_H

#include "backend/backend.h"

/* One context's way to the pin table of its backend's driver. */
typedef struct mr_pins {
    mr_backend *backend;
    struct mr_pin_table *pin_table;
} mr_pins;

moor_status mr_pins_open(mr_pins *pins, mr_backend *backend);
void mr_pins_close(mr_pins *pins);

/* In a child of fork, which has none of the parent's registrations: later opens get new pin tables.
 */
void mr_pins_reset_in_child(void);

/* A copy of one registration. */
typedef struct mr_pin {
    uintptr_t base;
    size_t size;
    uintptr_t alias; /* of `base`, on the device asked about; 0 if it was not taken for that one */
    bool read_only;
    bool partly_held; /* so its other bytes may have been unmapped, or be new memory */
} mr_pin;

/* Finds the registration that holds `address`, or else the first above it. `device` may be
 * MOOR_NO_DEVICE. */
bool mr_pins_from(const mr_pins *pins, uintptr_t address, int device, mr_pin *pin);

/* Finds the host's address of a byte that `device` has at `alias`, which is not that address. */
bool mr_pins_unalias(const mr_pins *pins, uintptr_t alias, uintptr_t *address, int *device);

/* Where a range is cut: at multiples of `stride` from its start, or with 0 nowhere. */
typedef struct mr_cuts {
    size_t stride;
    size_t unit;   /* of any stride */
    size_t block;  /* is tried as a stride before any lower one is */
    bool settled;  /* else the stride shrinks until the driver accepts the first registration */
    bool measured; /* it did shrink */
} mr_cuts;

/* Checks the caller's piece and object sizes, either of which may be 0. */
moor_status mr_cuts_init(mr_cuts *cuts, const mr_backend *backend, size_t size, size_t piece_size,
                         size_t object_size);

/* A range on its way into the pin table. All of [base, taken) counts. */
typedef struct mr_claim {
    uintptr_t base;
    size_t size;
    uintptr_t taken;
    uint64_t devices; /* all of them open */
    mr_cuts cuts;
    /* Our own mapping: nobody can rightly have pinned it, and registrations are whole. */
    bool fresh;
    bool reading;                 /* read-only registrations will do */
    const struct mr_holds *holds; /* which vouch for their bytes; may be NULL */
    /* For new registrations. */
    bool read_only;
    bool tell_driver; /* that they are */
} mr_claim;

/* Takes the range up to at least `end`, registering what nobody has. After a failure, drop what was
 * taken. */
moor_status mr_pins_take(mr_pins *pins, mr_claim *claim, uintptr_t end);

/* The same for a whole range that somebody else has mapped at `alias`, for the claim's one device.
 */
moor_status mr_pins_adopt(mr_pins *pins, mr_claim *claim, uintptr_t alias);

/* Learns the aliases of a taken range on a further device, which must be open. */
moor_status mr_pins_reach(mr_pins *pins, uintptr_t base, uintptr_t end, int device);

/* The devices of the registrations that dropping [base, end) would undo. */
uint64_t mr_pins_last_users(mr_pins *pins, uintptr_t base, uintptr_t end);

/* A wait for some devices. All zero is none. */
typedef struct mr_quiet {
    uint64_t devices;
    uint64_t departures; /* the pin table's count when it began */
} mr_quiet;

/* Undoes a take, moving `base` up as it goes. If the driver fails, the rest stays taken. Where a
 * registration would go whose work `quiet` does not cover, it does nothing but set that to the wait
 * that is needed, and returns MOOR_ERR_BUSY with no message. */
moor_status mr_pins_drop(mr_pins *pins, uintptr_t *base, uintptr_t end, mr_quiet *quiet);

/* The same, but needs no wait, goes on past a failure and forgets that registration. */
moor_status mr_pins_abandon(mr_pins *pins, uintptr_t base, uintptr_t end);

#endif
