/* Devices, and each thread's current device, capture mode and last error. */
#include "inside.h"

#include <stdio.h>

hip_quirks quirks;
static atomic_ullong started;
static atomic_ullong peers[MR_MAX_DEVICES];

typedef struct thread_state {
    unsigned machine;
    int device;
    mr_hip_capture_mode mode;
    mr_hip_result last_error;
} thread_state;

static thread_state *this_thread(void)
{
    static _Thread_local thread_state state;
    if (state.machine != stand_in_machine)
        state = (thread_state){.machine = stand_in_machine};
    return &state;
}

__attribute__((constructor)) static void reset(void)
{
    quirks = (hip_quirks){.version = MR_HIP_VERSION(STAND_IN_MAJOR, STAND_IN_MINOR) + 41134};
    started = 0;
    for (int device = 0; device < MR_MAX_DEVICES; device++)
        peers[device] = 0;
    reset_allocations();
    reset_pages();
    reset_registrations();
}

static void shape(mr_sim_options *options)
{
    options->destroy_waits = true;
}

const stand_in_vendor stand_in_self = {&quirks, reset, doubled_registrations, "hipErrorOutOfMemory",
                                       shape};

/* ---- The rules common to all calls ---- */

mr_hip_result refuse(mr_hip_result result)
{
    if (result != MR_HIP_SUCCESS && (result != MR_HIP_NOT_READY || !since(7, 0)))
        this_thread()->last_error = result;
    return result;
}

mr_hip_result stand_in_result(moor_status status)
{
    if (status == MOOR_OK)
        return MR_HIP_SUCCESS;
    return refuse(status == MOOR_ERR_OUT_OF_MEMORY ? MR_HIP_OUT_OF_MEMORY : MR_HIP_UNKNOWN);
}

mr_hip_result enter(void)
{
    if (!stand_in_count_call())
        return MR_HIP_DEINITIALIZED;
    if (!since(7, 0))
        this_thread()->last_error = MR_HIP_SUCCESS;
    return quirks.no_device ? refuse(MR_HIP_NO_DEVICE) : stand_in_result(stand_in_start());
}

static mr_hip_result start(int device)
{
    mr_device_props props;
    if ((started >> device & 1) == 0)
        REQUIRE(FORWARD(device_open, device, &props));
    started |= 1ULL << device;
    return MR_HIP_SUCCESS;
}

mr_hip_result enter_device(int *device)
{
    REQUIRE(enter());
    *device = this_thread()->device;
    return start(*device);
}

mr_hip_result enter_unsafe(const char *call, int *device)
{
    REQUIRE(enter_device(device));
    if (this_thread()->mode != MR_HIP_MODE_RELAXED && mr_sim_ruin_all(MODEL, call))
        return refuse(MR_HIP_CAPTURE_UNSUPPORTED);
    return MR_HIP_SUCCESS;
}

mr_hip_result enter_stream(const char *call, mr_hip_stream stream, int *device)
{
    uint64_t id;
    if (stream == NULL || (void *)stream == MR_NATIVE_PER_THREAD)
        return enter_device(device);
    REQUIRE(enter());
    /* ROCm 7 crashes. No version before 6.2 knows the legacy stream's own handle. */
    if (!mr_sim_peek_stream(MODEL, stream, device, &id))
        return refuse(stand_in_breach(MR_HIP_DESTROYED, call, "on a handle that is no stream"));
    return start(*device);
}

static mr_hip_result enter_about(int device)
{
    REQUIRE(enter());
    bool exists = device >= 0 && device < mr_sim_backend(MODEL)->device_count;
    return exists ? MR_HIP_SUCCESS : refuse(MR_HIP_INVALID_DEVICE);
}

/* ---- Threads ---- */

mr_hip_result hipGetLastError(void)
{
    mr_hip_result last = this_thread()->last_error;
    this_thread()->last_error = MR_HIP_SUCCESS;
    return last;
}

mr_hip_result hipPeekAtLastError(void)
{
    return this_thread()->last_error;
}

#define NAME(ours, value, vendor)                                                                  \
    if (result == (value))                                                                         \
        return #vendor;

const char *hipGetErrorName(mr_hip_result result)
{
    MR_HIP_CONSTANTS(NAME)
    return "hipErrorUnknown";
}

mr_hip_result hipGetDevice(int *device)
{
    REQUIRE(enter());
    if (device == NULL)
        return refuse(MR_HIP_INVALID_VALUE);
    *device = this_thread()->device;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipSetDevice(int device)
{
    REQUIRE(enter_about(device));
    this_thread()->device = device;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipThreadExchangeStreamCaptureMode(mr_hip_capture_mode *mode)
{
    REQUIRE(enter());
    mr_hip_capture_mode former = this_thread()->mode;
    this_thread()->mode = *mode;
    *mode = former;
    return MR_HIP_SUCCESS;
}

/* ---- Devices ---- */

mr_hip_result hipRuntimeGetVersion(int *version)
{
    REQUIRE(enter());
    *version = quirks.version;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipGetDeviceCount(int *count)
{
    REQUIRE(enter());
    *count = mr_sim_backend(MODEL)->device_count;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDeviceGetAttribute(int *value, mr_hip_attribute attribute, int device)
{
    REQUIRE(enter_about(device));
    if (attribute == MR_HIP_HAS_MAPPING)
        *value = since(6, 1) && mr_sim_device_props(MODEL).granularity != 0;
    else if (attribute == MR_HIP_WARP_SIZE)
        *value = quirks.narrow_warps ? 32 : 64;
    else if (attribute == MR_HIP_PITCH_ALIGNMENT)
        *value = 256;
    else
        return BREACH(MR_HIP_INVALID_VALUE, "of an attribute not modelled");
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDeviceGetPCIBusId(char *text, int room, int device)
{
    REQUIRE(enter_about(device));
    (void)snprintf(text, (size_t)room, STAND_IN_BUS_FORMAT, (unsigned)device);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    REQUIRE(enter_about(device));
    *flags = 0;
    *active = MODEL_OP(device_started, device);
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDeviceTotalMem(size_t *capacity, int device)
{
    REQUIRE(enter_about(device));
    *capacity = mr_sim_device_props(MODEL).capacity;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipMemGetInfo(size_t *available, size_t *capacity)
{
    int device;
    REQUIRE(enter_device(&device));
    *capacity = mr_sim_device_props(MODEL).capacity;
    *available = *capacity - mr_sim_count(MODEL).physical[device] - bytes_kept();
    return MR_HIP_SUCCESS;
}

/* ---- Peers ---- */

mr_hip_result hipDeviceCanAccessPeer(int *answer, int from, int owner)
{
    bool can = false;
    REQUIRE(enter_about(from));
    REQUIRE(enter_about(owner));
    REQUIRE(FORWARD(can_reach, from, owner, &can));
    *answer = can && from != owner;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDeviceEnablePeerAccess(int owner, unsigned flags)
{
    int device;
    REQUIRE(enter_about(owner));
    REQUIRE(enter_unsafe(__func__, &device));
    if (flags != 0 || owner == device)
        return BREACH(MR_HIP_INVALID_DEVICE, "with flags, or of the device itself");
    if ((peers[device] >> owner & 1) != 0)
        return refuse(MR_HIP_PEER_ALREADY_ENABLED);
    REQUIRE(start(owner));
    REQUIRE(FORWARD(enable_peer, device, owner));
    peers[device] |= 1ULL << owner;
    return MR_HIP_SUCCESS;
}

mr_hip_result hipDeviceDisablePeerAccess(int owner)
{
    int device;
    REQUIRE(enter_about(owner));
    REQUIRE(enter_unsafe(__func__, &device));
    if ((peers[device] >> owner & 1) == 0)
        return refuse(MR_HIP_PEER_NOT_ENABLED);
    REQUIRE(FORWARD(disable_peer, device, owner));
    peers[device] &= ~(1ULL << owner);
    return MR_HIP_SUCCESS;
}
