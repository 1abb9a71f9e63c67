/* Questions about addresses. The driver knows Moorage's pages and registrations, and the answers
 * have to be about blocks. It is still asked first, so that it checks the arguments. */
#include "preload/core/blocks.h"
#include "preload/cuda/created.h"
#include "preload/cuda/devices.h"

/* Sets `block`, and where that has a size, the driver's answer about `*address` needs correcting.
 */
static void find(mr_cu_address *address, pre_block *block)
{
    pre_owner owner = pre_block_find(*address, block);
    if (owner == PRE_VACANT)
        *address = PRE_NOWHERE;
    if (owner == PRE_VACANT || owner == PRE_DRIVERS)
        block->size = 0;
}

mr_cu_result cuMemGetAddressRange_v2(mr_cu_address *base, size_t *size, mr_cu_address address)
{
    pre_block block;
    find(&address, &block);
    mr_cu_result result = DRIVER(cuMemGetAddressRange_v2)(base, size, address);
    if (result == MR_CU_SUCCESS && block.size != 0 && base != NULL)
        *base = block.base;
    if (result == MR_CU_SUCCESS && block.size != 0 && size != NULL)
        *size = block.size;
    return result;
}

/* NCCL and others tell mapped memory by this, and would then take a block for a page. */
mr_cu_result cuMemRetainAllocationHandle(mr_cu_page *page, void *pointer)
{
    pre_block block;
    if (pre_block_find((uintptr_t)pointer, &block) != PRE_DRIVERS)
        return MR_CU_INVALID_VALUE;
    mr_cu_result result = DRIVER(cuMemRetainAllocationHandle)(page, pointer);
    if (result == MR_CU_SUCCESS && page != NULL)
        pre_created_retained(*page, (uintptr_t)pointer);
    return result;
}

/* The driver has just written `value`. Its header gives no width for the small ones, all of which
 * fit the first byte. */
static void correct(const pre_block *block, mr_cu_pointer_attribute attribute, void *value)
{
    bool ordered = block->service == PRE_ORDERED;
    bool pinned = block->service == PRE_PINNED;
    mr_cu_address first_page = block->base & ~(PRE_PAGE - 1);
    switch (value != NULL ? attribute : 0) {
    case MR_CU_POINTER_CONTEXT:
        *(mr_cu_context *)value = ordered ? NULL : block->device->primary;
        break;
    case MR_CU_POINTER_SYNC_MEMOPS:
        *(unsigned char *)value = (block->flags & PRE_SYNC_MEMOPS) != 0;
        break;
    case MR_CU_POINTER_BUFFER_ID:
        *(unsigned long long *)value = block->id;
        break;
    case MR_CU_POINTER_IPC:
        *(unsigned char *)value = block->service == PRE_PLAIN;
        break;
    case MR_CU_POINTER_BASE:
        *(mr_cu_address *)value = block->base;
        break;
    case MR_CU_POINTER_SIZE:
        *(size_t *)value = block->size;
        break;
    case MR_CU_POINTER_HANDLE_TYPES:
        *(unsigned char *)value = 0;
        break;
    case MR_CU_POINTER_RDMA:
        if (ordered)
            *(unsigned char *)value = 0;
        break;
    case MR_CU_POINTER_POOL:
        *(mr_cu_pool *)value = ordered ? block->device->default_pool : NULL;
        break;
    case MR_CU_POINTER_MAPPING_BASE:
        if (!pinned)
            *(mr_cu_address *)value = first_page;
        break;
    case MR_CU_POINTER_MAPPING_SIZE:
        if (!pinned)
            *(size_t *)value = ((block->base + block->size - 1) | (PRE_PAGE - 1)) + 1 - first_page;
        break;
    default:
        break;
    }
}

mr_cu_result cuPointerGetAttribute(void *value, mr_cu_pointer_attribute attribute,
                                   mr_cu_address address)
{
    pre_block block;
    find(&address, &block);
    mr_cu_result result = DRIVER(cuPointerGetAttribute)(value, attribute, address);
    if (result == MR_CU_SUCCESS && block.size != 0)
        correct(&block, attribute, value);
    return result;
}

mr_cu_result cuPointerGetAttributes(unsigned count, mr_cu_pointer_attribute *attributes,
                                    void **values, mr_cu_address address)
{
    pre_block block;
    mr_cu_address asked = address;
    find(&asked, &block);
    mr_cu_result result = DRIVER(cuPointerGetAttributes)(count, attributes, values, asked);
    for (unsigned i = 0; result == MR_CU_SUCCESS && i < count; i++) {
        if (block.size != 0)
            correct(&block, attributes[i], values[i]);
        /* The driver takes an address that it does not know for the host's. */
        else if (asked != address && attributes[i] == MR_CU_POINTER_HOST && values[i] != NULL)
            *(mr_cu_address *)values[i] = address;
    }
    return result;
}

static mr_cu_result synchronise_all_memops(void)
{
    unsigned flags = 0;
    mr_cu_result result = DRIVER(cuCtxGetFlags)(&flags);
    return result == MR_CU_SUCCESS ? DRIVER(cuCtxSetFlags)(flags | MR_CU_CONTEXT_SYNC_MEMOPS)
                                   : result;
}

/* Mapped memory refuses the attribute, but the context's flag promises the same for all memory. */
mr_cu_result cuPointerSetAttribute(const void *value, mr_cu_pointer_attribute attribute,
                                   mr_cu_address address)
{
    pre_block block;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS || owner == PRE_VACANT || value == NULL ||
        attribute != MR_CU_POINTER_SYNC_MEMOPS)
        return DRIVER(cuPointerSetAttribute)(value, attribute,
                                             owner == PRE_VACANT ? PRE_NOWHERE : address);
    bool wanted = *(const unsigned char *)value != 0;
    if (wanted && pre_within(block.device->primary, synchronise_all_memops) != MR_CU_SUCCESS)
        return MR_CU_NOT_SUPPORTED;
    block.flags = wanted ? block.flags | PRE_SYNC_MEMOPS : block.flags & ~PRE_SYNC_MEMOPS;
    if (owner == PRE_OURS)
        pre_block_update(&block);
    return MR_CU_SUCCESS;
}
