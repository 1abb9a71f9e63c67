/* The inside of the ledger. */
#ifndef MR_PIN_PIECE_H
#define MR_PIN_PIECE_H

#include "base/lock.h"
#include "pin/ledger.h"
#include "track/range_map.h"

/* Recycled, but not freed before the ledger is. */
typedef struct mr_piece {
    uintptr_t base;
    size_t size;
    bool read_only;
    int device; /* through which Moorage registered it; MOOR_NO_DEVICE if somebody else did */
    size_t takers;
    struct mr_piece *next_spare;
    uintptr_t aliases[]; /* by device */
} mr_piece;

typedef struct mr_ledger {
    mr_range_map pieces;
    uint64_t removals; /* rises before a piece is recycled, which tells readers to look again */

    /* Guards all writing, and is held across the driver's calls. Innermost but for the driver. */
    _Alignas(MR_CACHE_LINE) mr_mutex lock;
    mr_piece *spare;
    size_t registered; /* bytes, by Moorage */

    /* Guarded by the lock of the list of ledgers. */
    const void *driver;
    size_t users;
    struct mr_ledger *next;
} mr_ledger;

static inline uintptr_t mr_piece_end(const mr_piece *piece)
{
    return MR_LOAD(piece->base) + MR_LOAD(piece->size);
}

/* The piece that holds `address`, or else the first above it. */
mr_piece *mr_piece_from(const mr_ledger *ledger, uintptr_t address);

/* The next two need the lock. */

/* Adds a piece with no taker and no alias, where there is none. */
moor_status mr_piece_add(const mr_pins *pins, mr_pin where, int device, mr_piece **added);
void mr_piece_remove(mr_ledger *ledger, mr_piece *piece);

#endif
