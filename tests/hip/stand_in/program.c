/* The calls that programs make and the backend does not, for the tests of the preload. */
#include "inside.h"

#include <dlfcn.h>

/* ---- Finding functions ---- */

void *exported(const char *name, void *own)
{
    void *first = !since(6, 0) || quirks.calls_itself ? dlsym(RTLD_DEFAULT, name) : NULL;
    return first != NULL ? first : own;
}

/* The runtime opens itself and asks the loader. */
/* NOLINTBEGIN(readability-non-const-parameter): the parameters are the runtime's. */
mr_hip_result hipGetProcAddress(const char *name, void **function, int version, uint64_t flags,
                                mr_hip_lookup_result *found)
{
    (void)version;
    Dl_info self;
    REQUIRE(enter());
    if (flags != 0 || found != NULL || dladdr((void *)exported, &self) == 0)
        return BREACH(MR_HIP_INVALID_VALUE, "with options not modelled");
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    *function = quirks.binds_deeply ? dlvsym(library, name, "hip_4.2") : dlsym(library, name);
    (void)dlclose(library);
    return *function != NULL ? MR_HIP_SUCCESS : refuse(MR_HIP_INVALID_VALUE);
}
/* NOLINTEND(readability-non-const-parameter) */

/* ---- Devices ---- */

/* From 6.2 on it ruins every capture, whatever the modes. */
mr_hip_result hipDeviceSynchronize(void)
{
    int device;
    REQUIRE(enter_device(&device));
    if (since(6, 2) && mr_sim_ruin_all(MODEL, __func__))
        return refuse(MR_HIP_CAPTURE_UNSUPPORTED);
    return FORWARD(device_sync_beside_captures, device);
}

mr_hip_result hipDeviceReset(void)
{
    int device;
    REQUIRE(enter_device(&device));
    return purge_allocations(device);
}

/* ---- Memory ---- */

mr_hip_result hipMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height)
{
    int device;
    int alignment;
    REQUIRE(enter_unsafe(__func__, &device));
    REQUIRE(hipDeviceGetAttribute(&alignment, MR_HIP_PITCH_ALIGNMENT, device));
    if (pitch == NULL || width > SIZE_MAX - (size_t)alignment)
        return refuse(MR_HIP_INVALID_VALUE);
    *pitch = (width + (size_t)alignment - 1) & ~((size_t)alignment - 1);
    return hipMalloc(pointer, *pitch * height);
}

mr_hip_result hipMemAllocPitch(void **pointer, size_t *pitch, size_t width, size_t height,
                               unsigned element)
{
    REQUIRE(enter());
    if (width == 0 || height == 0 || (element != 4 && element != 8 && element != 16))
        return refuse(MR_HIP_INVALID_VALUE);
    return refuse(EXPORTED(hipMallocPitch)(pointer, pitch, width, height));
}

mr_hip_result hipHostAlloc(void **pointer, size_t size, unsigned flags)
{
    REQUIRE(enter());
    if (flags > 7)
        return refuse(MR_HIP_INVALID_VALUE);
    return hipHostMalloc(pointer, size, flags | MR_HIP_HOST_PORTABLE);
}

mr_hip_result hipMallocHost(void **pointer, size_t size)
{
    return hipHostAlloc(pointer, size, 0);
}

mr_hip_result hipMemAllocHost(void **pointer, size_t size)
{
    return hipHostAlloc(pointer, size, 0);
}

mr_hip_result hipFreeHost(void *pointer)
{
    return hipHostFree(pointer);
}

/* A pool that keeps nothing, and waits in every free. */
mr_hip_result hipMallocAsync(void **pointer, size_t size, mr_hip_stream stream)
{
    (void)stream;
    return hipMalloc(pointer, size);
}

mr_hip_result hipFreeAsync(void *pointer, mr_hip_stream stream)
{
    (void)stream;
    return hipFree(pointer);
}

/* ---- Questions about addresses ---- */

mr_hip_result hipMemPtrGetInfo(void *pointer, size_t *size)
{
    void *base;
    return hipMemGetAddressRange(&base, size, pointer) == MR_HIP_SUCCESS
               ? MR_HIP_SUCCESS
               : refuse(MR_HIP_INVALID_VALUE);
}

/* The model keeps only the kind, so the flags are those with which the backend asks for that. */
mr_hip_result hipHostGetFlags(unsigned *flags, void *pointer)
{
    REQUIRE(enter());
    moor_kind kind = mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).kind;
    if (!mr_kind_pinned(kind))
        return refuse(MR_HIP_INVALID_VALUE);
    *flags = MR_HIP_HOST_PORTABLE | MR_HIP_HOST_MAPPED |
             (kind == MOOR_PINNED_COHERENT ? MR_HIP_HOST_COHERENT : 0);
    return MR_HIP_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the parameters are the runtime's. */
mr_hip_result hipDrvPointerGetAttributes(unsigned count, mr_hip_pointer_attribute *attributes,
                                         void **values, void *pointer)
{
    for (unsigned i = 0; i < count; i++)
        REQUIRE(hipPointerGetAttribute(values[i], attributes[i], pointer));
    return MR_HIP_SUCCESS;
}

/* The dma-buf is the whole allocation, and the offset is lost. */
mr_hip_result hipMemGetHandleForAddressRange(void *handle, void *pointer, size_t size,
                                             mr_hip_range_handle type, unsigned long long flags)
{
    uint64_t offset;
    REQUIRE(enter());
    if (type != 1 || flags != 0)
        return BREACH(MR_HIP_INVALID_VALUE, "of a type not modelled, or with flags");
    return hsa_amd_portable_export_dmabuf(pointer, size, handle, &offset) == 0
               ? MR_HIP_SUCCESS
               : refuse(MR_HIP_INVALID_VALUE);
}

/* ---- Copies ---- */

mr_hip_result hipMemcpyWithStream(void *to, const void *from, size_t size, mr_hip_copy_kind kind,
                                  mr_hip_stream stream)
{
    REQUIRE(hipMemcpyAsync(to, from, size, kind, stream));
    return hipStreamSynchronize(stream);
}

/* It ruins every capture, whatever the modes. */
static mr_hip_result copy_by_default(void *to, const void *from, size_t size, mr_hip_copy_kind kind,
                                     mr_hip_stream stream)
{
    REQUIRE(enter());
    if (mr_sim_ruin_all(MODEL, "hipMemcpy"))
        return refuse(MR_HIP_CAPTURE_IMPLICIT);
    return hipMemcpyWithStream(to, from, size, kind, stream);
}

mr_hip_result hipMemcpy(void *to, const void *from, size_t size, mr_hip_copy_kind kind)
{
    return copy_by_default(to, from, size, kind, NULL);
}

mr_hip_result hipMemcpy_spt(void *to, const void *from, size_t size, mr_hip_copy_kind kind)
{
    return copy_by_default(to, from, size, kind, PRE_HIP_PER_THREAD);
}

mr_hip_result hipMemcpyDtoHAsync(void *to, void *from, size_t size, mr_hip_stream stream)
{
    return hipMemcpyAsync(to, from, size, MR_HIP_TO_HOST, stream);
}

/* ---- Captures, in global mode ---- */

mr_hip_result hipStreamBeginCapture(mr_hip_stream stream, mr_hip_capture_mode mode)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (stream == NULL)
        return refuse(MR_HIP_CAPTURE_UNSUPPORTED);
    if (mode != MR_HIP_MODE_GLOBAL)
        return BREACH(MR_HIP_INVALID_VALUE, "in a mode not modelled");
    return stand_in_result(mr_sim_capture_begin(MODEL, device, stream));
}

mr_hip_result hipStreamBeginCapture_spt(mr_hip_stream stream, mr_hip_capture_mode mode)
{
    return hipStreamBeginCapture(stream != NULL ? stream : PRE_HIP_PER_THREAD, mode);
}

/* The graph is a mr_sim_graph. */
mr_hip_result hipStreamEndCapture(mr_hip_stream stream, mr_hip_graph *graph)
{
    int device;
    mr_sim_graph *made = NULL;
    REQUIRE(enter_stream(__func__, stream, &device));
    REQUIRE(stand_in_result(mr_sim_capture_end(MODEL, device, stream, &made)));
    *graph = (mr_hip_graph)made;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipStreamIsCapturing(mr_hip_stream stream, mr_hip_capture_status *status)
{
    unsigned long long id;
    return hipStreamGetCaptureInfo_v2(stream, status, &id, NULL, NULL, NULL);
}
