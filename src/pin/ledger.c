/* The ledgers of the process, and their index of pieces. */
#include "pin/piece.h"

#include "base/meta.h"
#include "base/status.h"

/* Guards the list, and each ledger's count of users. */
static mr_mutex ledgers_lock;
static mr_ledger *ledgers;

moor_status mr_pins_open(mr_pins *pins, mr_backend *backend)
{
    mr_mutex_lock(&ledgers_lock);
    mr_ledger *ledger = ledgers;
    while (ledger != NULL && ledger->driver != backend->driver)
        ledger = ledger->next;
    if (ledger == NULL && (ledger = mr_meta_alloc(sizeof *ledger)) != NULL) {
        ledger->driver = backend->driver;
        ledger->next = ledgers;
        ledgers = ledger;
    }
    if (ledger != NULL)
        ledger->users++;
    mr_mutex_unlock(&ledgers_lock);
    *pins = (mr_pins){backend, ledger};
    return ledger != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

void mr_pins_close(mr_pins *pins)
{
    mr_ledger *ledger = pins->ledger;
    mr_mutex_lock(&ledgers_lock);
    bool last = --ledger->users == 0;
    mr_ledger **link = &ledgers;
    while (*link != ledger)
        link = &(*link)->next;
    if (last)
        *link = ledger->next;
    mr_mutex_unlock(&ledgers_lock);
    if (!last)
        return;
    while (ledger->spare != NULL) {
        mr_piece *piece = ledger->spare;
        ledger->spare = piece->next_spare;
        mr_meta_free(piece);
    }
    mr_range_map_destroy(&ledger->pieces);
    mr_meta_free(ledger);
}

mr_piece *mr_piece_from(const mr_ledger *ledger, uintptr_t address)
{
    mr_piece *piece = mr_range_map_floor(&ledger->pieces, address);
    if (piece != NULL && address < mr_piece_end(piece))
        return piece;
    return mr_range_map_ceiling(&ledger->pieces, address);
}

bool mr_pins_from(const mr_pins *pins, uintptr_t address, int device, mr_pin *pin)
{
    const mr_ledger *ledger = pins->ledger;
    for (;;) {
        uint64_t removals = MR_LOAD(ledger->removals);
        const mr_piece *piece = mr_piece_from(ledger, address);
        if (piece == NULL)
            return false;
        *pin = (mr_pin){.base = MR_LOAD(piece->base),
                        .size = MR_LOAD(piece->size),
                        .alias = device != MOOR_NO_DEVICE ? MR_LOAD(piece->aliases[device]) : 0,
                        .read_only = MR_LOAD(piece->read_only)};
        if (MR_LOAD(ledger->removals) == removals)
            return true;
    }
}

moor_status mr_piece_add(const mr_pins *pins, mr_pin where, int device, mr_piece **added)
{
    mr_ledger *ledger = pins->ledger;
    size_t devices = (size_t)pins->backend->device_count;
    if (ledger->spare == NULL)
        ledger->spare = mr_meta_alloc(sizeof(mr_piece) + devices * sizeof(uintptr_t));
    mr_piece *piece = ledger->spare;
    if (piece == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    MR_STORE(piece->base, where.base);
    MR_STORE(piece->size, where.size);
    MR_STORE(piece->read_only, where.read_only);
    for (size_t i = 0; i < devices; i++)
        MR_STORE(piece->aliases[i], 0);
    piece->device = device;
    piece->takers = 0;
    MR_TRY(mr_range_map_insert(&ledger->pieces, where.base, piece));
    ledger->spare = piece->next_spare;
    if (device != MOOR_NO_DEVICE)
        ledger->registered += where.size;
    *added = piece;
    return MOOR_OK;
}

void mr_piece_remove(mr_ledger *ledger, mr_piece *piece)
{
    mr_range_map_remove(&ledger->pieces, piece->base);
    MR_STORE(ledger->removals, ledger->removals + 1);
    if (piece->device != MOOR_NO_DEVICE)
        ledger->registered -= piece->size;
    piece->next_spare = ledger->spare;
    ledger->spare = piece;
}
