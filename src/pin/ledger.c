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
    for (int device = 0; device < MR_MAX_DEVICES; device++)
        mr_range_map_destroy(&ledger->by_alias[device]);
    mr_meta_free(ledger);
}

void mr_pins_forsake_all(void)
{
    ledgers_lock = (mr_mutex)PTHREAD_MUTEX_INITIALIZER;
    ledgers = NULL;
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
                        .read_only = MR_LOAD(piece->read_only),
                        .partly_held = MR_LOAD(piece->partly_held)};
        if (MR_LOAD(ledger->removals) == removals)
            return true;
    }
}

static bool unalias_on(const mr_ledger *ledger, unsigned device, uintptr_t alias,
                       uintptr_t *address)
{
    for (;;) {
        uint64_t removals = MR_LOAD(ledger->removals);
        const mr_piece *piece = mr_range_map_floor(&ledger->by_alias[device], alias);
        if (piece == NULL)
            return false;
        size_t offset = alias - MR_LOAD(piece->aliases[device]);
        bool holds = offset < MR_LOAD(piece->size);
        *address = MR_LOAD(piece->base) + offset;
        if (MR_LOAD(ledger->removals) == removals)
            return holds;
    }
}

bool mr_pins_unalias(const mr_pins *pins, uintptr_t alias, uintptr_t *address, int *device)
{
    for (uint64_t left = MR_LOAD(pins->ledger->aliasing); left != 0; left &= left - 1) {
        if (unalias_on(pins->ledger, mr_lowest_bit(left), alias, address)) {
            *device = (int)mr_lowest_bit(left);
            return true;
        }
    }
    return false;
}

/* Callers may adopt two ranges at one alias, and then only the first is listed. */
static mr_piece *listed_at(const mr_ledger *ledger, unsigned device, uintptr_t alias)
{
    mr_piece *piece = mr_range_map_floor(&ledger->by_alias[device], alias);
    return piece != NULL && piece->aliases[device] == alias ? piece : NULL;
}

moor_status mr_piece_set_alias(mr_ledger *ledger, mr_piece *piece, int device, uintptr_t alias)
{
    if (piece->aliases[device] != 0)
        return MOOR_OK;
    bool lists = alias != piece->base && listed_at(ledger, (unsigned)device, alias) == NULL;
    MR_STORE(piece->aliases[device], alias);
    if (!lists)
        return MOOR_OK;
    MR_STORE(ledger->aliasing, ledger->aliasing | (uint64_t)1 << device);
    moor_status status = mr_range_map_insert(&ledger->by_alias[device], alias, piece);
    if (status != MOOR_OK)
        MR_STORE(piece->aliases[device], 0);
    return status;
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
    piece->takers = piece->whole_takers = 0;
    MR_STORE(piece->partly_held, false);
    piece->left_at = 0;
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
    for (uint64_t left = ledger->aliasing; left != 0; left &= left - 1) {
        unsigned device = mr_lowest_bit(left);
        if (listed_at(ledger, device, piece->aliases[device]) == piece)
            mr_range_map_remove(&ledger->by_alias[device], piece->aliases[device]);
    }
    MR_STORE(ledger->removals, ledger->removals + 1);
    if (piece->device != MOOR_NO_DEVICE)
        ledger->registered -= piece->size;
    piece->next_spare = ledger->spare;
    ledger->spare = piece;
}
