/* The pin tables of the process, and their index of registrations. */
#include "pin/registration.h"

#include "base/meta.h"
#include "base/status.h"

/* Guards the list, and each pin table's count of users. */
static mr_mutex pin_tables_lock;
static mr_pin_table *pin_tables;

moor_status mr_pins_open(mr_pins *pins, mr_backend *backend)
{
    mr_mutex_lock(&pin_tables_lock);
    mr_pin_table *pin_table = pin_tables;
    while (pin_table != NULL && pin_table->driver != backend->driver)
        pin_table = pin_table->next;
    if (pin_table == NULL && (pin_table = mr_meta_alloc(sizeof *pin_table)) != NULL) {
        pin_table->driver = backend->driver;
        pin_table->next = pin_tables;
        pin_tables = pin_table;
    }
    if (pin_table != NULL)
        pin_table->users++;
    mr_mutex_unlock(&pin_tables_lock);
    *pins = (mr_pins){backend, pin_table};
    return pin_table != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

void mr_pins_close(mr_pins *pins)
{
    mr_pin_table *pin_table = pins->pin_table;
    mr_mutex_lock(&pin_tables_lock);
    bool last = --pin_table->users == 0;
    mr_pin_table **link = &pin_tables;
    while (*link != pin_table)
        link = &(*link)->next;
    if (last)
        *link = pin_table->next;
    mr_mutex_unlock(&pin_tables_lock);
    if (!last)
        return;
    while (pin_table->spare != NULL) {
        mr_registration *reg = pin_table->spare;
        pin_table->spare = reg->next_spare;
        mr_meta_free(reg);
    }
    mr_range_map_destroy(&pin_table->registrations);
    for (int device = 0; device < MR_MAX_DEVICES; device++)
        mr_range_map_destroy(&pin_table->by_alias[device]);
    mr_meta_free(pin_table);
}

void mr_pins_reset_in_child(void)
{
    pin_tables_lock = (mr_mutex)PTHREAD_MUTEX_INITIALIZER;
    pin_tables = NULL;
}

mr_registration *mr_registration_from(const mr_pin_table *pin_table, uintptr_t address)
{
    mr_registration *reg = mr_range_map_floor(&pin_table->registrations, address);
    if (reg != NULL && address < mr_registration_end(reg))
        return reg;
    return mr_range_map_ceiling(&pin_table->registrations, address);
}

bool mr_pins_from(const mr_pins *pins, uintptr_t address, int device, mr_pin *pin)
{
    const mr_pin_table *pin_table = pins->pin_table;
    for (;;) {
        uint64_t removals = MR_LOAD(pin_table->removals);
        const mr_registration *reg = mr_registration_from(pin_table, address);
        if (reg == NULL)
            return false;
        *pin = (mr_pin){.base = MR_LOAD(reg->base),
                        .size = MR_LOAD(reg->size),
                        .alias = device != MOOR_NO_DEVICE ? MR_LOAD(reg->aliases[device]) : 0,
                        .read_only = MR_LOAD(reg->read_only),
                        .partly_held = MR_LOAD(reg->partly_held)};
        if (MR_LOAD(pin_table->removals) == removals)
            return true;
    }
}

static bool unalias_on(const mr_pin_table *pin_table, unsigned device, uintptr_t alias,
                       uintptr_t *address)
{
    for (;;) {
        uint64_t removals = MR_LOAD(pin_table->removals);
        const mr_registration *reg = mr_range_map_floor(&pin_table->by_alias[device], alias);
        if (reg == NULL)
            return false;
        size_t offset = alias - MR_LOAD(reg->aliases[device]);
        bool holds = offset < MR_LOAD(reg->size);
        *address = MR_LOAD(reg->base) + offset;
        if (MR_LOAD(pin_table->removals) == removals)
            return holds;
    }
}

bool mr_pins_unalias(const mr_pins *pins, uintptr_t alias, uintptr_t *address, int *device)
{
    for (uint64_t left = MR_LOAD(pins->pin_table->aliasing); left != 0; left &= left - 1) {
        if (unalias_on(pins->pin_table, mr_lowest_bit(left), alias, address)) {
            *device = (int)mr_lowest_bit(left);
            return true;
        }
    }
    return false;
}

/* Callers may adopt two ranges at one alias, and then only the first is listed. */
static mr_registration *listed_at(const mr_pin_table *pin_table, unsigned device, uintptr_t alias)
{
    mr_registration *reg = mr_range_map_floor(&pin_table->by_alias[device], alias);
    return reg != NULL && reg->aliases[device] == alias ? reg : NULL;
}

moor_status mr_registration_set_alias(mr_pin_table *pin_table, mr_registration *reg, int device,
                                      uintptr_t alias)
{
    if (reg->aliases[device] != 0)
        return MOOR_OK;
    bool lists = alias != reg->base && listed_at(pin_table, (unsigned)device, alias) == NULL;
    MR_STORE(reg->aliases[device], alias);
    if (!lists)
        return MOOR_OK;
    MR_STORE(pin_table->aliasing, pin_table->aliasing | (uint64_t)1 << device);
    moor_status status = mr_range_map_insert(&pin_table->by_alias[device], alias, reg);
    if (status != MOOR_OK)
        MR_STORE(reg->aliases[device], 0);
    return status;
}

moor_status mr_registration_add(const mr_pins *pins, mr_pin where, int device,
                                mr_registration **added)
{
    mr_pin_table *pin_table = pins->pin_table;
    size_t devices = (size_t)pins->backend->device_count;
    if (pin_table->spare == NULL)
        pin_table->spare = mr_meta_alloc(sizeof(mr_registration) + devices * sizeof(uintptr_t));
    mr_registration *reg = pin_table->spare;
    if (reg == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    MR_STORE(reg->base, where.base);
    MR_STORE(reg->size, where.size);
    MR_STORE(reg->read_only, where.read_only);
    for (size_t i = 0; i < devices; i++)
        MR_STORE(reg->aliases[i], 0);
    reg->device = device;
    reg->takers = reg->whole_takers = 0;
    MR_STORE(reg->partly_held, false);
    reg->left_at = 0;
    MR_TRY(mr_range_map_insert(&pin_table->registrations, where.base, reg));
    pin_table->spare = reg->next_spare;
    if (device != MOOR_NO_DEVICE)
        pin_table->registered += where.size;
    *added = reg;
    return MOOR_OK;
}

void mr_registration_remove(mr_pin_table *pin_table, mr_registration *reg)
{
    mr_range_map_remove(&pin_table->registrations, reg->base);
    for (uint64_t left = pin_table->aliasing; left != 0; left &= left - 1) {
        unsigned device = mr_lowest_bit(left);
        if (listed_at(pin_table, device, reg->aliases[device]) == reg)
            mr_range_map_remove(&pin_table->by_alias[device], reg->aliases[device]);
    }
    MR_STORE(pin_table->removals, pin_table->removals + 1);
    if (reg->device != MOOR_NO_DEVICE)
        pin_table->registered -= reg->size;
    reg->next_spare = pin_table->spare;
    pin_table->spare = reg;
}
