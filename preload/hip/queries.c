/* Questions about addresses. The runtime knows Moorage's segments, and the answers have to be about
 * blocks. It is still asked first, so that it checks the arguments and sets the last error. */
#include "preload/hip/devices.h"

#include <string.h>

/* The runtime counts its ids, which have 32 bits, up from the bottom. */
#define OUR_NARROW_IDS ((uint64_t)1 << 31)

/* The address to ask about. If `block` then has a size, the answer needs correcting. */
static void *find(const void *pointer, pre_block *block)
{
    pre_owner owner = pre_hip_find(pointer, block);
    if (owner != PRE_OURS)
        block->size = 0;
    return (void *)(owner == PRE_VACANT ? PRE_NOWHERE : (uintptr_t)pointer);
}

static unsigned flags_of(const pre_block *block)
{
    return block->flags & ~PRE_SYNC_MEMOPS;
}

mr_hip_result hipMemGetAddressRange(void **base, size_t *size, void *pointer)
{
    pre_block block;
    mr_hip_result result = RUNTIME(hipMemGetAddressRange)(base, size, find(pointer, &block));
    if (result == MR_HIP_SUCCESS && block.size != 0 && base != NULL)
        *base = (void *)block.base;
    if (result == MR_HIP_SUCCESS && block.size != 0 && size != NULL)
        *size = block.size;
    return result;
}

mr_hip_result hipMemPtrGetInfo(void *pointer, size_t *size)
{
    pre_block block;
    mr_hip_result result = RUNTIME(hipMemPtrGetInfo)(find(pointer, &block), size);
    if (result == MR_HIP_SUCCESS && block.size != 0)
        *size = block.size;
    return result;
}

mr_hip_result hipPointerGetAttributes(mr_hip_pointer *attributes, const void *pointer)
{
    pre_block block;
    mr_hip_result result = RUNTIME(hipPointerGetAttributes)(attributes, find(pointer, &block));
    if (result == MR_HIP_SUCCESS && block.size != 0)
        attributes->flags = flags_of(&block);
    return result;
}

mr_hip_result hipHostGetFlags(unsigned *flags, void *pointer)
{
    pre_block block;
    mr_hip_result result = RUNTIME(hipHostGetFlags)(flags, find(pointer, &block));
    if (result == MR_HIP_SUCCESS && block.size != 0)
        *flags = flags_of(&block);
    return result;
}

/* The header gives no widths, and the runtime's are narrower than CUDA's. So it is shown a word of
 * ones, and as many bytes are corrected as it has changed. */
static void write_as_runtime(uint64_t correct, void *value, mr_hip_pointer_attribute attribute,
                             const pre_block *block)
{
    uint64_t word = UINT64_MAX;
    (void)RUNTIME(hipPointerGetAttribute)(&word, attribute, (void *)block->base);
    memcpy(value, &correct, word >> 32 == UINT32_MAX ? sizeof(uint32_t) : sizeof word);
}

/* The runtime has just written `value`. */
static void correct(const pre_block *block, mr_hip_pointer_attribute attribute, void *value)
{
    switch (value != NULL ? attribute : 0) {
    case MR_HIP_POINTER_SYNC_MEMOPS:
        *(unsigned char *)value = (block->flags & PRE_SYNC_MEMOPS) != 0;
        break;
    case MR_HIP_POINTER_BUFFER_ID:
        write_as_runtime(block->id | OUR_NARROW_IDS, value, attribute, block);
        break;
    case MR_HIP_POINTER_BASE:
        *(void **)value = (void *)block->base;
        break;
    case MR_HIP_POINTER_SIZE:
        write_as_runtime(block->size, value, attribute, block);
        break;
    case MR_HIP_POINTER_FLAGS:
        *(unsigned *)value = flags_of(block);
        break;
    default:
        break;
    }
}

mr_hip_result hipPointerGetAttribute(void *value, mr_hip_pointer_attribute attribute, void *pointer)
{
    pre_block block;
    mr_hip_result result = RUNTIME(hipPointerGetAttribute)(value, attribute, find(pointer, &block));
    if (result == MR_HIP_SUCCESS && block.size != 0)
        correct(&block, attribute, value);
    return result;
}

mr_hip_result hipDrvPointerGetAttributes(unsigned count, mr_hip_pointer_attribute *attributes,
                                         void **values, void *pointer)
{
    pre_block block;
    mr_hip_result result =
        RUNTIME(hipDrvPointerGetAttributes)(count, attributes, values, find(pointer, &block));
    for (unsigned i = 0; result == MR_HIP_SUCCESS && block.size != 0 && i < count; i++)
        correct(&block, attributes[i], values[i]);
    return result;
}

/* The segment's switch is only ever turned on, since another block may count on it. */
mr_hip_result hipPointerSetAttribute(const void *value, mr_hip_pointer_attribute attribute,
                                     void *pointer)
{
    pre_block block;
    void *asked = find(pointer, &block);
    if (block.size == 0 || value == NULL || attribute != MR_HIP_POINTER_SYNC_MEMOPS)
        return RUNTIME(hipPointerSetAttribute)(value, attribute, asked);
    bool wanted = *(const unsigned char *)value != 0;
    pre_hip_begin();
    mr_hip_result result = wanted ? RUNTIME(hipPointerSetAttribute)(value, attribute, asked)
                                  : pre_hip_finish(MR_HIP_SUCCESS);
    block.flags = wanted ? block.flags | PRE_SYNC_MEMOPS : flags_of(&block);
    if (result == MR_HIP_SUCCESS)
        pre_block_update(&block);
    return result;
}

/* Some releases would register a block again, or take the segment for the registration to undo. */
mr_hip_result hipHostRegister(void *pointer, size_t size, unsigned flags)
{
    pre_block block;
    if (pre_hip_find(pointer, &block) != PRE_DRIVERS)
        return pre_hip_refuse();
    return PRE_HIP_WITH_ROOM(RUNTIME(hipHostRegister)(pointer, size, flags));
}

mr_hip_result hipHostUnregister(void *pointer)
{
    pre_block block;
    return pre_hip_find(pointer, &block) != PRE_DRIVERS ? pre_hip_refuse()
                                                        : RUNTIME(hipHostUnregister)(pointer);
}
