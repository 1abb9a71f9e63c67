/* The inside of the pin table. */
#ifndef MR_PIN_REGISTRATION_H
#define MR_PIN_REGISTRATION_H

#include "base/lock.h"
#include "pin/pin_table.h"
#include "track/range_map.h"

/* Recycled, but not freed before the pin table is. */
typedef struct mr_registration {
    uintptr_t base;
    size_t size;
    bool read_only;
    int device; /* through which Moorage registered it; MOOR_NO_DEVICE if somebody else did */
    size_t takers;
    size_t whole_takers; /* those of them whose range touches all its pages */
    bool partly_held;
    uint64_t left_at; /* the last departure from it of a taker whose work may be running */
    struct mr_registration *next_spare;
    uintptr_t aliases[]; /* by device */
} mr_registration;

typedef struct mr_pin_table {
    mr_range_map registrations;
    /* For each device, by its address for them, the registrations where that is not the host's. */
    mr_range_map by_alias[MR_MAX_DEVICES];
    uint64_t aliasing; /* the devices that have ever had one */
    uint64_t removals; /* rises before one is recycled, which tells readers to look again */

    /* Guards all writing, and is held across the driver's calls. Innermost but for the driver. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    mr_registration *spare;
    size_t registered; /* bytes, by Moorage */
    uint64_t departures;

    /* Guarded by the lock of the list of pin tables. */
    const void *driver;
    size_t users;
    struct mr_pin_table *next;
} mr_pin_table;

static inline uintptr_t mr_registration_end(const mr_registration *reg)
{
    return MR_LOAD(reg->base) + MR_LOAD(reg->size);
}

/* The registration that holds `address`, or else the first above it. */
mr_registration *mr_registration_from(const mr_pin_table *pin_table, uintptr_t address);

/* The rest needs the lock. */

/* Adds a registration with no taker and no alias, where there is none. */
moor_status mr_registration_add(const mr_pins *pins, mr_pin where, int device,
                                mr_registration **added);
void mr_registration_remove(mr_pin_table *pin_table, mr_registration *reg);

/* Notes where a device finds it, unless that is known. */
moor_status mr_registration_set_alias(mr_pin_table *pin_table, mr_registration *reg, int device,
                                      uintptr_t alias);

#endif
