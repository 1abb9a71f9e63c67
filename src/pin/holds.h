/* One context's holds on host memory, by address. They may overlap in any way.
 * Writers must be serialised by the caller. Readers take no lock. */
#ifndef MR_PIN_HOLDS_H
#define MR_PIN_HOLDS_H

#include "track/tracker.h"

/* What a reader gets. */
typedef struct mr_held {
    uintptr_t base;
    size_t size;
    int device;
    uint64_t sequence;
} mr_held;

/* Recycled, but not freed before the index is destroyed. */
typedef struct mr_hold {
    mr_held held;
    struct mr_hold *next;    /* an earlier one with the same base, or a spare one */
    struct mr_hold *longest; /* of this and those earlier ones; the earliest of equals */
    /* The rest is the caller's. */
    uint64_t devices;
    uintptr_t kept_from; /* the pin table still counts it from here on */
    mr_hold_target target;
} mr_hold;

/* All zero is an empty index. */
typedef struct mr_holds {
    mr_range_map starts;
    uint64_t removals; /* rises before anything is recycled, which tells readers to look again */
    mr_hold *spare_holds;
    struct mr_hold_start *spare_starts;
} mr_holds;

/* Needs it empty. */
void mr_holds_destroy(mr_holds *holds);

moor_status mr_holds_add(mr_holds *holds, mr_held held, mr_hold **added);
void mr_holds_remove(mr_holds *holds, mr_hold *hold);

/* The latest hold with that base and, unless it is 0, that size; or NULL. */
mr_hold *mr_holds_match(const mr_holds *holds, uintptr_t base, size_t size);

/* Iterates by address, from NULL to NULL. */
mr_hold *mr_holds_next(const mr_holds *holds, const mr_hold *hold);

/* For readers: of the holds around `address`, the one that reaches furthest. */
bool mr_holds_find(const mr_holds *holds, uintptr_t address, mr_held *held);

#endif
