/* Registrations, and questions about addresses.
 *
 * The runtime pins a byte twice without a word, which the model refuses. Such a registration is
 * kept here alone. An address then belongs to the registration that begins nearest below it, or to
 * none.
 */
#include "inside.h"

#include <pthread.h>
#include <string.h>

#define MOST_DOUBLED 64

typedef struct range {
    uintptr_t start;
    size_t size;
} range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards both */
static range doubled[MOST_DOUBLED];
static int doubled_count;

/* The one allocation that has SYNC_MEMOPS set. */
static atomic_uintptr_t synchronous;

void reset_registrations(void)
{
    doubled_count = 0;
    synchronous = 0;
}

int doubled_registrations(void)
{
    return doubled_count;
}

static bool add_doubled(range fresh)
{
    (void)pthread_mutex_lock(&lock);
    bool fits = doubled_count < MOST_DOUBLED;
    if (fits)
        doubled[doubled_count++] = fresh;
    (void)pthread_mutex_unlock(&lock);
    return fits;
}

static bool remove_doubled(uintptr_t start)
{
    bool found = false;
    (void)pthread_mutex_lock(&lock);
    for (int i = 0; i < doubled_count && !found; i++) {
        found = doubled[i].start == start;
        if (found)
            doubled[i] = doubled[--doubled_count];
    }
    (void)pthread_mutex_unlock(&lock);
    return found;
}

static bool model_begins_one_in(uintptr_t after, uintptr_t last)
{
    return mr_sim_pins_in(MODEL, after, last - after + 1).count >
           mr_sim_pins_in(MODEL, after, 1).count;
}

/* `props.base` and `props.size` are of a single mapping. */
static mr_sim_pointer find(uintptr_t address)
{
    mr_sim_pointer found = mr_sim_peek_pointer(MODEL, address);
    found.props.base = found.start;
    found.props.size = mr_sim_size_at(MODEL, address);
    (void)pthread_mutex_lock(&lock);
    for (const range *each = doubled; each < doubled + doubled_count; each++) {
        if (address - each->start < each->size && !model_begins_one_in(each->start, address))
            found = (mr_sim_pointer){{MR_MEMORY_PINNED, 0, each->start, .size = each->size},
                                     .registered = true};
    }
    (void)pthread_mutex_unlock(&lock);
    return found;
}

mr_hip_result hipHostRegister(void *pointer, size_t size, unsigned flags)
{
    int device;
    REQUIRE(enter_unsafe(__func__, &device));
    /* 0x8 means coarse-grained as well as read-only. */
    if (flags != (MR_HIP_REGISTER_PORTABLE | MR_HIP_REGISTER_MAPPED))
        return BREACH(MR_HIP_INVALID_VALUE, "that is not just portable and mapped");
    moor_status status = MODEL_OP(host_register, device, (uintptr_t)pointer, size, false);
    if (status == MOOR_ERR_OVERLAP && add_doubled((range){(uintptr_t)pointer, size}))
        return MR_HIP_SUCCESS;
    return as_invalid(stand_in_result(status));
}

mr_hip_result hipHostUnregister(void *pointer)
{
    int device;
    uintptr_t address = (uintptr_t)pointer;
    REQUIRE(enter_unsafe(__func__, &device));
    if (remove_doubled(address))
        return MR_HIP_SUCCESS;
    size_t size = mr_sim_size_at(MODEL, address);
    if (size == 0)
        return BREACH(MR_HIP_NOT_REGISTERED, "of pageable memory");
    REQUIRE(wait_for_device(__func__, mr_sim_peek_pointer(MODEL, address).device));
    return as_invalid(FORWARD(host_unregister, device, address, size));
}

mr_hip_result hipHostGetDevicePointer(void **alias, void *pointer, unsigned flags)
{
    int device;
    uintptr_t address;
    REQUIRE(enter_device(&device));
    if (flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with flags");
    REQUIRE(as_invalid(FORWARD(host_alias, device, (uintptr_t)pointer, &address)));
    *alias = (void *)address;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipPointerGetAttributes(mr_hip_pointer *attributes, const void *pointer)
{
    static const unsigned types[][2] = {
        [MR_MEMORY_PINNED] = {MR_HIP_MEMORY_HOST_5, MR_HIP_MEMORY_HOST},
        [MR_MEMORY_DEVICE] = {MR_HIP_MEMORY_DEVICE_5, MR_HIP_MEMORY_DEVICE},
        [MR_MEMORY_MANAGED] = {MR_HIP_MEMORY_HOST_5, MR_HIP_MEMORY_MANAGED},
    };
    REQUIRE(enter());
    mr_sim_pointer found = find((uintptr_t)pointer);
    bool known = found.props.type != MR_MEMORY_PAGEABLE;
    if (!known && !since(pointer != NULL ? 6 : 7, 0))
        return refuse(MR_HIP_INVALID_VALUE);
    *attributes = (mr_hip_pointer){.type = types[found.props.type][since(6, 0)],
                                   .device = known ? found.device : -2,
                                   .managed = found.props.type == MR_MEMORY_MANAGED};
    return MR_HIP_SUCCESS;
}

mr_hip_result hipPointerGetAttribute(void *value, mr_hip_pointer_attribute attribute, void *pointer)
{
    REQUIRE(enter());
    mr_pointer_props props = find((uintptr_t)pointer).props;
    uint64_t number = attribute == MR_HIP_POINTER_SIZE ? props.size : props.base >> 12 & INT32_MAX;
    if (props.type == MR_MEMORY_PAGEABLE)
        return refuse(MR_HIP_INVALID_VALUE);
    if (attribute == MR_HIP_POINTER_BASE)
        *(uintptr_t *)value = props.base;
    else if (attribute == MR_HIP_POINTER_SYNC_MEMOPS)
        *(bool *)value = props.base == synchronous;
    else if (attribute == MR_HIP_POINTER_SIZE || attribute == MR_HIP_POINTER_BUFFER_ID)
        memcpy(value, &number, quirks.wide_attributes ? sizeof number : sizeof(uint32_t));
    else
        return BREACH(MR_HIP_INVALID_VALUE, "of an attribute not modelled");
    return MR_HIP_SUCCESS;
}

mr_hip_result hipPointerSetAttribute(const void *value, mr_hip_pointer_attribute attribute,
                                     void *pointer)
{
    REQUIRE(enter());
    if (attribute != MR_HIP_POINTER_SYNC_MEMOPS)
        return BREACH(MR_HIP_INVALID_VALUE, "of an attribute not modelled");
    synchronous = *(const bool *)value ? find((uintptr_t)pointer).props.base : 0;
    return MR_HIP_SUCCESS;
}

/* It knows no base for a registration. */
mr_hip_result hipMemGetAddressRange(void **base, size_t *size, void *pointer)
{
    REQUIRE(enter());
    mr_sim_pointer found = find((uintptr_t)pointer);
    if (found.props.type == MR_MEMORY_PAGEABLE)
        return refuse(MR_HIP_NOT_FOUND);
    *base = found.registered ? NULL : (void *)found.props.base;
    *size = found.props.size;
    return MR_HIP_SUCCESS;
}
