/* Registrations. Each is for one device, and must be undone by the call that matches its making.
 * The model pins a range for all devices at the first, and lets go after the last. */
#include "inside.h"

#include "base/system.h"

#include <sys/mman.h>

/* How a device has a range: not at all, through ACL, or through HAL with the flag that follows. */
enum {
    UNMAPPED,
    BY_ACL,
    BY_HAL
};

typedef struct registration {
    mr_span span;
    bool locked_already; /* it is aclrtMallocHost's, which has no alias until it is registered */
    int mappings;
    atomic_uint ways[MR_MAX_DEVICES];
    atomic_bool known_to_acl;
} registration;

static mr_span *registrations;

void reset_registrations(void)
{
    drop_records(&registrations);
}

bool pinned_beneath_acl(uintptr_t address)
{
    (void)pthread_mutex_lock(&records_lock);
    const registration *found = (registration *)mr_span_at(registrations, address);
    bool beneath = found != NULL && !found->locked_already && !found->known_to_acl;
    (void)pthread_mutex_unlock(&records_lock);
    return beneath;
}

static moor_status pin(int device, uintptr_t address, size_t size, registration **made)
{
    mr_sim_pointer known = mr_sim_peek_pointer(MODEL, address);
    bool locked = known.props.type == MR_MEMORY_PINNED && !known.registered;
    /* msync refuses to invalidate what mlock has locked. */
    if (controls.old_kernel && !locked && msync((void *)address, size, MS_INVALIDATE) == 0)
        return stand_in_breach(MOOR_ERR_DRIVER, "a registration", "of memory that may be swapped");
    moor_status status = locked ? MOOR_OK : MODEL_OP(host_register, device, address, size, false);
    if (status == MOOR_OK) {
        *made = add_record(&registrations, address, size, sizeof **made);
        (void)pthread_mutex_lock(&records_lock);
        (*made)->locked_already = locked;
        (void)pthread_mutex_unlock(&records_lock);
    }
    return status;
}

static moor_status map_for(const char *call, int device, void *pointer, size_t size, unsigned way,
                           void **alias)
{
    uintptr_t address = (uintptr_t)pointer;
    registration *range = find_record(&registrations, address);
    if (address % mr_system_page() != 0 || size == 0)
        return stand_in_breach(MOOR_ERR_DRIVER, call, "that is empty, or begins inside a page");
    if (range != NULL && (range->span.start != address || range->span.end != address + size ||
                          range->ways[device] != UNMAPPED))
        return MOOR_ERR_OVERLAP;
    if (range != NULL && way == BY_ACL && range->known_to_acl)
        return stand_in_breach(MOOR_ERR_DRIVER, call,
                               "for a second device, which cannot be undone");
    moor_status status = range != NULL ? MOOR_OK : pin(device, address, size, &range);
    if (status != MOOR_OK)
        return status;
    range->ways[device] = way;
    range->mappings++;
    range->known_to_acl |= way == BY_ACL;
    ++*(way == BY_ACL ? &controls.registered_by_acl : &controls.registered_by_hal);
    *alias = (void *)mr_sim_peek_alias(MODEL, device, address);
    return MOOR_OK;
}

static moor_status unmap_for(const char *call, int device, void *pointer, unsigned way)
{
    uintptr_t address = (uintptr_t)pointer;
    registration *range = find_record(&registrations, address);
    if (range == NULL || range->span.start != address || range->ways[device] != way)
        return stand_in_breach(MOOR_ERR_DRIVER, call, "of what was not registered that way");
    if (range->mappings == 1 && !range->locked_already) {
        moor_status status = MODEL_OP(host_unregister, device, address, range->span.end - address);
        if (status != MOOR_OK)
            return status;
    }
    range->ways[device] = UNMAPPED;
    --*(way == BY_ACL ? &controls.registered_by_acl : &controls.registered_by_hal);
    if (--range->mappings == 0)
        drop_record(&registrations, range);
    return MOOR_OK;
}

mr_acl_result aclrtHostRegister(void *pointer, uint64_t size, unsigned type, void **alias)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    if (!is_recent() || type != MR_ACL_REGISTER_MAPPED)
        return BREACH(MR_ACL_UNSUPPORTED, "before driver 25, or of another type");
    if (controls.small_chip)
        return MR_ACL_UNSUPPORTED;
    return stand_in_result(map_for(__func__, device, pointer, size, BY_ACL, alias));
}

/* It finds the device from the address. */
mr_acl_result aclrtHostUnregister(void *pointer)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    const registration *range = find_record(&registrations, (uintptr_t)pointer);
    for (int each = 0; range != NULL && each < MR_MAX_DEVICES; each++)
        device = range->ways[each] == BY_ACL ? each : device;
    return stand_in_result(unmap_for(__func__, device, pointer, BY_ACL));
}

mr_acl_result halHostRegister(void *pointer, uint64_t size, uint32_t flag, uint32_t logic_id,
                              void **alias)
{
    int device;
    REQUIRE(enter_hal(__func__, logic_id, &device));
    if (flag != MR_HAL_MAP && flag != MR_HAL_MAP_THROUGH_PCIE)
        return BREACH(MR_HAL_BAD_PARAMETER, "of a type not modelled");
    if (flag == MR_HAL_MAP_THROUGH_PCIE && controls.small_chip)
        return MR_HAL_UNSUPPORTED;
    controls.last_logic_id = logic_id;
    return hal_result(map_for(__func__, device, pointer, size, BY_HAL + flag, alias));
}

mr_acl_result halHostUnregisterEx(void *pointer, uint32_t logic_id, uint32_t flag)
{
    int device;
    REQUIRE(enter_hal(__func__, logic_id, &device));
    return hal_result(unmap_for(__func__, device, pointer, BY_HAL + flag));
}

mr_acl_result aclrtHostGetDevicePointer(void *pointer, void **alias, uint32_t flags)
{
    int device;
    uintptr_t address;
    REQUIRE(enter_context(__func__, &device));
    if (flags != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "with flags");
    if (!mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).registered)
        return MR_ACL_NOT_REGISTERED;
    REQUIRE(FORWARD(host_alias, device, (uintptr_t)pointer, &address));
    *alias = (void *)address;
    return MR_ACL_SUCCESS;
}
