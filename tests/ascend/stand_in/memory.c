/* Allocations, which take whole pages of the size that their policy names. */
#include "inside.h"

#include "base/util.h"

#define PROMISED_ALIGNMENT 64

/* Of allocations whose pointer is not the model's. */
static mr_span *shifted;

void reset_memory(void)
{
    drop_records(&shifted);
}

uintptr_t allocation_of(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    return find_record(&shifted, address) != NULL ? address - PROMISED_ALIGNMENT : address;
}

static mr_acl_result allocate(const char *call, moor_kind kind, size_t size, size_t page,
                              void **pointer)
{
    int device;
    uintptr_t address;
    size_t shift = controls.least_aligned ? PROMISED_ALIGNMENT : 0;
    REQUIRE(enter_context(call, &device));
    if (size == 0)
        return stand_in_breach(MR_ACL_BAD_PARAMETER, call, "of no bytes");
    REQUIRE(FORWARD(alloc, device, (mr_memory){.kind = kind}, mr_align_up(size + shift, page),
                    &address));
    if (shift != 0)
        (void)add_record(&shifted, address + shift, 1, sizeof(mr_span));
    *pointer = (void *)(address + shift);
    return MR_ACL_SUCCESS;
}

/* It waits for no work, and neither does the model. */
static mr_acl_result release(const char *call, moor_kind kind, void *pointer)
{
    int device;
    REQUIRE(enter_context(call, &device));
    if (pointer == NULL)
        return stand_in_breach(MR_ACL_BAD_PARAMETER, call, "of NULL");
    uintptr_t address = allocation_of(pointer);
    REQUIRE(FORWARD(free, device, kind, address, mr_sim_size_at(MODEL, address)));
    if (address != (uintptr_t)pointer)
        drop_record(&shifted, find_record(&shifted, (uintptr_t)pointer));
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtMallocAlign32(void **pointer, size_t size, unsigned policy)
{
    bool only = policy == MR_ACL_HUGE_ONLY || policy == MR_ACL_HUGE_ONLY_P2P;
    bool first = policy == MR_ACL_HUGE_FIRST || policy == MR_ACL_HUGE_FIRST_P2P;
    bool huge = only || (first && size > MR_MIB && !controls.no_huge_pages);
    if (policy > MR_ACL_GIGABYTE_ONLY_P2P)
        return BREACH(MR_ACL_BAD_PARAMETER, "with more than one policy");
    if (only && controls.no_huge_pages)
        return MR_ACL_OUT_OF_MEMORY;
    controls.last_policy = policy;
    size_t page = huge ? 2 * MR_MIB : 32;
    return allocate(__func__, MOOR_DEVICE, size, policy >= MR_ACL_GIGABYTE_ONLY ? MR_GIB : page,
                    pointer);
}

mr_acl_result aclrtFree(void *pointer)
{
    return release(__func__, MOOR_DEVICE, pointer);
}

mr_acl_result aclrtMallocHost(void **pointer, size_t size)
{
    return allocate(__func__, MOOR_PINNED, size, 1, pointer);
}

mr_acl_result aclrtFreeHost(void *pointer)
{
    return release(__func__, MOOR_PINNED, pointer);
}

mr_acl_result aclrtGetMemInfo(unsigned attribute, size_t *available, size_t *capacity)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    if (attribute != MR_ACL_HBM)
        return BREACH(MR_ACL_BAD_PARAMETER, "of memory not modelled");
    *capacity = mr_sim_device_props(MODEL).capacity;
    *available = *capacity - mr_sim_count(MODEL).physical[device];
    return MR_ACL_SUCCESS;
}

/* An older driver fails on what it does not know. */
mr_acl_result aclrtPointerGetAttributes(const void *pointer, mr_acl_pointer *attributes)
{
    REQUIRE(enter());
    mr_pointer_props props = mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).props;
    *attributes = (mr_acl_pointer){.location = {(uint32_t)props.device, MR_ACL_ON_DEVICE}};
    if (props.type == MR_MEMORY_PAGEABLE || pinned_beneath_acl((uintptr_t)pointer)) {
        attributes->location.type = MR_ACL_PAGEABLE;
        return is_recent() ? MR_ACL_SUCCESS : MR_ACL_DRIVER_FAILED;
    }
    if (props.type == MR_MEMORY_PINNED)
        attributes->location.type = MR_ACL_ON_HOST;
    return MR_ACL_SUCCESS;
}

mr_acl_result halMemGetAddressRange(uint64_t address, uint64_t *base, size_t *size)
{
    REQUIRE(enter());
    mr_pointer_props props = mr_sim_peek_pointer(MODEL, address).props;
    *base = props.base;
    *size = props.size;
    return props.type != MR_MEMORY_PAGEABLE ? MR_ACL_SUCCESS : MR_HAL_INVALID;
}
