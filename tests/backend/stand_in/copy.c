/* Copies, fills, and the kernels that the backend launches. */
#include "inside.h"

#include <string.h>

/* Each device has two of these in a row. The first is the module and the kernel for tables, and the
 * second is the kernel for blocks. */
struct mr_cu_module_tag {
    int device;
};

static struct mr_cu_module_tag modules[MR_MAX_DEVICES][2];

static mr_cu_result enter_stream(const char *call, mr_cu_stream stream, int *device,
                                 bool *capturing)
{
    mr_sim_capture_state state;
    uint64_t id;
    REQUIRE(stand_in_enter_context(call, device));
    REQUIRE(stand_in_result(mr_sim_peek_capture(MODEL, *device, stream, &state, &id)));
    if (state == MR_SIM_CAPTURE_IMPLICIT && mr_sim_ruin_stream(MODEL, *device, stream, call))
        return MR_CU_CAPTURE_IMPLICIT;
    if (capturing != NULL)
        *capturing = state != MR_SIM_NOT_CAPTURING;
    else if (mr_sim_ruin_stream(MODEL, *device, stream, call))
        return MR_CU_CAPTURE_UNSUPPORTED;
    return MR_CU_SUCCESS;
}

static moor_transfer transfer_of(mr_cu_address to, mr_cu_address from, size_t size)
{
    return (moor_transfer){(void *)(uintptr_t)to, (void *)(uintptr_t)from, size};
}

static mr_cu_result copy(const char *call, mr_cu_stream stream, mr_route route,
                         moor_transfer transfer)
{
    int device;
    bool capturing;
    REQUIRE(enter_stream(call, stream, &device, &capturing));
    return stand_in_invalid(FORWARD(copy, device, stream, route, transfer));
}

mr_cu_result cuMemcpyHtoDAsync_v2(mr_cu_address to, const void *from, size_t size,
                                  mr_cu_stream stream)
{
    return copy(__func__, stream, (mr_route){.direction = MR_TO_DEVICE},
                transfer_of(to, (uintptr_t)from, size));
}

mr_cu_result cuMemcpyDtoHAsync_v2(void *to, mr_cu_address from, size_t size, mr_cu_stream stream)
{
    return copy(__func__, stream, (mr_route){.direction = MR_TO_HOST},
                transfer_of((uintptr_t)to, from, size));
}

mr_cu_result cuMemcpyDtoDAsync_v2(mr_cu_address to, mr_cu_address from, size_t size,
                                  mr_cu_stream stream)
{
    mr_route route = stand_in_route(to, from);
    route.direction = MR_DEVICE_TO_DEVICE;
    return copy(__func__, stream, route, transfer_of(to, from, size));
}

mr_cu_result cuMemcpyPeerAsync(mr_cu_address to, mr_cu_context to_context, mr_cu_address from,
                               mr_cu_context from_context, size_t size, mr_cu_stream stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device, NULL));
    mr_route route = {MR_DEVICE_TO_DEVICE, stand_in_device_of(to_context),
                      stand_in_device_of(from_context)};
    moorage_stand_in.peer_copies++;
    return stand_in_invalid(FORWARD(copy, device, stream, route, transfer_of(to, from, size)));
}

mr_cu_result cuMemsetD8Async(mr_cu_address to, unsigned char byte, size_t size, mr_cu_stream stream)
{
    int device;
    bool capturing;
    REQUIRE(enter_stream(__func__, stream, &device, &capturing));
    return stand_in_invalid(FORWARD(fill, device, stream, to, byte, size));
}

/* ---- Batches. The parameters are the driver's, which are not const. ---- */
/* NOLINTBEGIN(readability-non-const-parameter) */

mr_cu_result cuMemcpyBatchAsync_v2(mr_cu_address *to, mr_cu_address *from, size_t *sizes,
                                   size_t count, mr_cu_copy_attributes *attributes, size_t *firsts,
                                   size_t attribute_count, mr_cu_stream stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device, NULL));
    REQUIRE(moorage_stand_in.quirks.batch_result);
    if (stream == NULL || stream == MR_NATIVE_LEGACY)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "on the legacy stream");
    if (count == 0 || attribute_count != 1 || firsts[0] != 0 ||
        attributes->source_order != MR_CU_IN_STREAM_ORDER)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with options not modelled");
    return stand_in_invalid(
        stand_in_batch(device, stream, (void **)to, (void **)from, sizes, count));
}

mr_cu_result cuMemcpyBatchAsync(mr_cu_address *to, mr_cu_address *from, size_t *sizes, size_t count,
                                mr_cu_copy_attributes *attributes, size_t *firsts,
                                size_t attribute_count, size_t *failed, mr_cu_stream stream)
{
    *failed = SIZE_MAX;
    return cuMemcpyBatchAsync_v2(to, from, sizes, count, attributes, firsts, attribute_count,
                                 stream);
}

/* NOLINTEND(readability-non-const-parameter) */

/* ---- The gather kernel ---- */

mr_cu_result cuModuleLoadData(mr_cu_module *module, const void *image)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    if (strstr(image, ".entry moor_gather") == NULL)
        return stand_in_breach(MR_CU_INVALID_PTX, __func__, "of a module without the kernel");
    mr_backend *backend = mr_sim_backend(MODEL);
    moor_status status = backend->ops->gather_load(backend, device);
    REQUIRE(status == MOOR_ERR_UNSUPPORTED ? MR_CU_UNSUPPORTED_PTX : stand_in_result(status));
    for (size_t i = 0; i < 2; i++)
        __atomic_store_n(&modules[device][i].device, device, __ATOMIC_RELAXED);
    moorage_stand_in.modules++;
    *module = modules[device];
    return MR_CU_SUCCESS;
}

static mr_cu_result in_own_context(const char *call, mr_cu_module module, int device)
{
    if (module == NULL || __atomic_load_n(&module->device, __ATOMIC_RELAXED) != device)
        return stand_in_breach(MR_CU_INVALID_VALUE, call, "of no module of the current context");
    return MR_CU_SUCCESS;
}

mr_cu_result cuModuleGetFunction(mr_cu_function *function, mr_cu_module module, const char *name)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    REQUIRE(in_own_context(__func__, module, device));
    bool for_blocks = strcmp(name, "moor_gather_blocks") == 0;
    if (!for_blocks && strcmp(name, "moor_gather") != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of an unknown kernel");
    *function = (mr_cu_function)(module + for_blocks);
    return MR_CU_SUCCESS;
}

mr_cu_result cuModuleUnload(mr_cu_module module)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    REQUIRE(in_own_context(__func__, module, device));
    moorage_stand_in.modules--;
    return MR_CU_SUCCESS;
}

mr_cu_result cuLaunchKernel(mr_cu_function function, unsigned grid_x, unsigned grid_y,
                            unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared, mr_cu_stream stream, void **parameters, void **extra)
{
    int device;
    bool capturing;
    uint64_t table;
    uint64_t count;
    unsigned blocks = grid_x * grid_y * grid_z;
    unsigned threads = block_x * block_y * block_z;
    REQUIRE(enter_stream(__func__, stream, &device, &capturing));
    REQUIRE(in_own_context(__func__, (mr_cu_module)function, device));
    if (blocks == 0 || threads == 0 || threads > 1024 || shared > 48 << 10 || extra != NULL)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "with a shape that no device takes");
    if ((mr_cu_module)function == &modules[device][1])
        return FORWARD(gather_blocks, device, stream, parameters[0], blocks);
    memcpy(&table, parameters[0], sizeof table);
    memcpy(&count, parameters[1], sizeof count);
    return FORWARD(gather, device, stream, table, count, blocks);
}
