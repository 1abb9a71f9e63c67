/* Starting up, devices, primary contexts, and each thread's context stack and capture mode. */
#include "inside.h"

#include "base/util.h"

#include <string.h>

#define MAX_DEPTH 16

struct mr_cu_context_tag {
    atomic_ullong peers; /* devices whose memory it has been given */
    atomic_uint flags;
    atomic_uint resets;
    atomic_bool destroyed; /* by a reset, until the next retain */
};

static struct mr_cu_context_tag contexts[MR_MAX_DEVICES];
/* A device has one further context, which shares the primary one's streams. */
static struct mr_cu_context_tag created[MR_MAX_DEVICES];
static atomic_bool initialised;

typedef struct thread_state {
    unsigned machine;
    unsigned depth;
    mr_cu_context stack[MAX_DEPTH];
    mr_cu_capture_mode mode;
} thread_state;

static thread_state *this_thread(void)
{
    static _Thread_local thread_state state;
    if (state.machine != stand_in_machine)
        state = (thread_state){.machine = stand_in_machine};
    return &state;
}

static mr_cu_context current_context(void)
{
    const thread_state *state = this_thread();
    return state->depth > 0 ? state->stack[state->depth - 1] : NULL;
}

static void reset(void)
{
    initialised = false;
    moorage_stand_in.quirks = (stand_in_quirks){0};
    moorage_stand_in.modules = 0;
    moorage_stand_in.peer_copies = 0;
    for (int device = 0; device < MR_MAX_DEVICES; device++) {
        moorage_stand_in.retains[device] = 0;
        contexts[device] = (struct mr_cu_context_tag){0};
    }
}

static int held(void)
{
    int count = moorage_stand_in.modules;
    for (int device = 0; device < MR_MAX_DEVICES; device++)
        count += moorage_stand_in.retains[device];
    return count;
}

stand_in_controls moorage_stand_in;
const stand_in_vendor stand_in_self = {&moorage_stand_in, reset, held, "CUDA_ERROR_OUT_OF_MEMORY",
                                       NULL};

/* ---- The rules common to all calls ---- */

mr_cu_result stand_in_result(moor_status status)
{
    if (status == MOOR_OK)
        return MR_CU_SUCCESS;
    if (status == MOOR_ERR_OVERLAP)
        return MR_CU_ALREADY_REGISTERED;
    return status == MOOR_ERR_OUT_OF_MEMORY ? MR_CU_OUT_OF_MEMORY : MR_CU_UNKNOWN;
}

mr_cu_result stand_in_enter(void)
{
    if (!stand_in_count_call())
        return MR_CU_DEINITIALIZED;
    return initialised ? MR_CU_SUCCESS : MR_CU_NOT_INITIALIZED;
}

int stand_in_device_of(mr_cu_context context)
{
    for (int device = 0; device < MR_MAX_DEVICES; device++) {
        if (context == &contexts[device])
            return moorage_stand_in.retains[device] > 0 && !context->destroyed ? device : -1;
        if (context == &created[device])
            return device;
    }
    return -1;
}

mr_cu_context stand_in_context_of(int device)
{
    return moorage_stand_in.retains[device] > 0 ? &contexts[device] : NULL;
}

unsigned stand_in_resets(int device)
{
    return contexts[device].resets;
}

mr_cu_result stand_in_enter_context(const char *call, int *device)
{
    REQUIRE(stand_in_enter());
    *device = stand_in_device_of(current_context());
    if (*device < 0)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, call, "with no live context current");
    return MR_CU_SUCCESS;
}

mr_cu_result stand_in_enter_unsafe(const char *call, int *device)
{
    REQUIRE(stand_in_enter_context(call, device));
    if (this_thread()->mode != MR_CU_MODE_RELAXED && mr_sim_ruin_all(MODEL, call))
        return MR_CU_CAPTURE_UNSUPPORTED;
    return MR_CU_SUCCESS;
}

static mr_cu_result enter_device(const char *call, mr_cu_device device)
{
    REQUIRE(stand_in_enter());
    if (device < 0 || device >= mr_sim_backend(MODEL)->device_count)
        return stand_in_breach(MR_CU_INVALID_DEVICE, call, "on a device that does not exist");
    return MR_CU_SUCCESS;
}

/* ---- The driver and its devices ---- */

mr_cu_result cuInit(unsigned flags)
{
    if (flags != 0)
        return MR_CU_INVALID_VALUE;
    REQUIRE(moorage_stand_in.quirks.init_result);
    REQUIRE(stand_in_result(stand_in_start()));
    initialised = true;
    return MR_CU_SUCCESS;
}

mr_cu_result cuDriverGetVersion(int *version)
{
    REQUIRE(stand_in_enter());
    *version = 12080;
    return MR_CU_SUCCESS;
}

mr_cu_result cuGetErrorName(mr_cu_result result, const char **name)
{
#define ROW(ours, value, vendor) {value, #vendor},
    static const struct {
        mr_cu_result value;
        const char *name;
    } constants[] = {MR_CU_CONSTANTS(ROW)};
    for (size_t i = 0; i < MR_COUNT(constants); i++) {
        if (constants[i].value == result && strncmp(constants[i].name, "CUDA_", 5) == 0) {
            *name = constants[i].name;
            return MR_CU_SUCCESS;
        }
    }
    *name = NULL;
    return MR_CU_INVALID_VALUE;
}

mr_cu_result cuDeviceGetCount(int *count)
{
    REQUIRE(stand_in_enter());
    *count = mr_sim_backend(MODEL)->device_count;
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceGet(mr_cu_device *device, int ordinal)
{
    REQUIRE(enter_device(__func__, ordinal));
    *device = ordinal;
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceGetAttribute(int *value, mr_cu_attribute attribute, mr_cu_device device)
{
    REQUIRE(enter_device(__func__, device));
    if (attribute == MR_CU_HAS_MAPPING)
        *value = mr_sim_device_props(MODEL).granularity != 0;
    else if (attribute == MR_CU_MULTIPROCESSORS)
        *value = 132;
    else if (attribute == MR_CU_HAS_FABRIC_HANDLES && moorage_stand_in.quirks.before_fabric)
        return MR_CU_INVALID_VALUE;
    else if (attribute == MR_CU_HAS_FD_HANDLES || attribute == MR_CU_HAS_RDMA_PAGES ||
             attribute == MR_CU_HAS_FABRIC_HANDLES)
        *value = !moorage_stand_in.quirks.plain_pages;
    else if (attribute == MR_CU_HAS_DMABUF)
        *value = (mr_sim_backend(MODEL)->shares[device] & MR_SHARES_DMABUF) != 0;
    else if (attribute == MR_CU_HAS_IPC)
        *value = (mr_sim_backend(MODEL)->shares[device] & MR_SHARES_IPC) != 0;
    else
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "of an attribute not modelled");
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceTotalMem_v2(size_t *bytes, mr_cu_device device)
{
    REQUIRE(enter_device(__func__, device));
    *bytes = mr_sim_device_props(MODEL).capacity;
    return MR_CU_SUCCESS;
}

mr_cu_result cuDeviceCanAccessPeer(int *can, mr_cu_device from, mr_cu_device owner)
{
    bool reaches = false;
    REQUIRE(stand_in_enter());
    REQUIRE(FORWARD(can_reach, from, owner, &reaches));
    *can = reaches && from != owner;
    return MR_CU_SUCCESS;
}

/* ---- Contexts ---- */

mr_cu_result cuDevicePrimaryCtxRetain(mr_cu_context *context, mr_cu_device device)
{
    mr_device_props props;
    REQUIRE(enter_device(__func__, device));
    REQUIRE(FORWARD(device_open, device, &props));
    moorage_stand_in.retains[device]++;
    contexts[device].destroyed = false;
    *context = &contexts[device];
    return MR_CU_SUCCESS;
}

/* It releases nothing. Of all that it destroys, only the events are modelled. */
mr_cu_result cuDevicePrimaryCtxReset_v2(mr_cu_device device)
{
    REQUIRE(enter_device(__func__, device));
    contexts[device].destroyed = true;
    contexts[device].resets++;
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxCreate_v2(mr_cu_context *context, unsigned flags, mr_cu_device device)
{
    REQUIRE(enter_device(__func__, device));
    *context = &created[device];
    created[device].flags = flags;
    return cuCtxPushCurrent_v2(*context);
}

mr_cu_result cuCtxGetFlags(unsigned *flags)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    *flags = current_context()->flags;
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxSetFlags(unsigned flags)
{
    int device;
    REQUIRE(stand_in_enter_context(__func__, &device));
    current_context()->flags = flags;
    return MR_CU_SUCCESS;
}

mr_cu_result cuDevicePrimaryCtxRelease_v2(mr_cu_device device)
{
    REQUIRE(enter_device(__func__, device));
    if (moorage_stand_in.retains[device] == 0)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, __func__, "without a retain");
    if (--moorage_stand_in.retains[device] == 0 && mr_sim_registered_through(MODEL, device))
        return stand_in_breach(MR_CU_SUCCESS, __func__,
                               "ends registrations along with the context");
    return MR_CU_SUCCESS;
}

mr_cu_result cuDevicePrimaryCtxGetState(mr_cu_device device, unsigned *flags, int *active)
{
    REQUIRE(enter_device(__func__, device));
    mr_backend *backend = mr_sim_backend(MODEL);
    *flags = 0;
    *active = !contexts[device].destroyed && backend->ops->device_started(backend, device);
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxGetCurrent(mr_cu_context *context)
{
    REQUIRE(stand_in_enter());
    *context = current_context();
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxGetDevice(mr_cu_device *device)
{
    return stand_in_enter_context(__func__, device);
}

mr_cu_result cuCtxPushCurrent_v2(mr_cu_context context)
{
    REQUIRE(stand_in_enter());
    thread_state *state = this_thread();
    if (stand_in_device_of(context) < 0)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, __func__,
                               "of a context that is not retained");
    if (state->depth == MAX_DEPTH)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "again and again without a pop");
    state->stack[state->depth++] = context;
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxPopCurrent_v2(mr_cu_context *context)
{
    REQUIRE(stand_in_enter());
    if (current_context() == NULL)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, __func__, "with no context current");
    if (context != NULL)
        *context = current_context();
    this_thread()->depth--;
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxSynchronize(void)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    return FORWARD(device_sync, device);
}

mr_cu_result cuCtxEnablePeerAccess(mr_cu_context peer, unsigned flags)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    int owner = stand_in_device_of(peer);
    if (owner < 0 || owner == device || flags != 0)
        return stand_in_breach(MR_CU_INVALID_VALUE, __func__, "needs another device's context");
    if ((contexts[device].peers >> owner & 1) != 0)
        return MR_CU_PEER_ALREADY_ENABLED;
    REQUIRE(FORWARD(enable_peer, device, owner));
    contexts[device].peers |= 1ULL << owner;
    return MR_CU_SUCCESS;
}

mr_cu_result cuCtxDisablePeerAccess(mr_cu_context peer)
{
    int device;
    REQUIRE(stand_in_enter_unsafe(__func__, &device));
    int owner = stand_in_device_of(peer);
    if (owner < 0)
        return stand_in_breach(MR_CU_INVALID_CONTEXT, __func__, "of no live context");
    if ((contexts[device].peers >> owner & 1) == 0)
        return MR_CU_PEER_NOT_ENABLED;
    REQUIRE(FORWARD(disable_peer, device, owner));
    contexts[device].peers &= ~(1ULL << owner);
    return MR_CU_SUCCESS;
}

mr_cu_result cuThreadExchangeStreamCaptureMode(mr_cu_capture_mode *mode)
{
    REQUIRE(stand_in_enter());
    mr_cu_capture_mode former = this_thread()->mode;
    this_thread()->mode = *mode;
    *mode = former;
    return MR_CU_SUCCESS;
}
