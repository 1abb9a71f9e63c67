/* Starting up, devices and links, and each thread's context and capture mode. */
#include "inside.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ascend_controls controls;
pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool initialised;
static atomic_int links[MR_MAX_DEVICES][MR_MAX_DEVICES]; /* [from][owner], counted */
/* A device's default context is the address of its count. */
#define CONTEXT(device) ((void *)&controls.device_counts[device])

typedef struct thread_state {
    unsigned machine;
    void *context;
    unsigned mode;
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
    memset(&controls, 0, sizeof controls);
    memset(links, 0, sizeof links);
    controls.version = STAND_IN_RECENT ? "25.0.rc1" : "24.1.rc2";
    initialised = false;
    reset_memory();
    reset_pages();
    reset_registrations();
    reset_sharing();
    reset_streams();
}

static int held(void)
{
    return controls.registered_by_acl + controls.registered_by_hal;
}

static void shape(mr_sim_options *options)
{
    options->destroy_waits = true;
    options->one_default_stream = true;
    options->distinct_aliases = true;
}

const stand_in_vendor stand_in_self = {&controls, reset, held, "ACL_ERROR_RT_MEMORY_ALLOCATION",
                                       shape};

/* ---- Records ---- */

void *add_record(mr_span **tree, uintptr_t start, size_t length, size_t size)
{
    mr_span *record = calloc(1, size);
    if (record == NULL)
        abort();
    *record = (mr_span){.start = start, .end = start + length};
    (void)pthread_mutex_lock(&records_lock);
    mr_span_insert(tree, record);
    (void)pthread_mutex_unlock(&records_lock);
    return record;
}

void *find_record(mr_span *const *tree, uintptr_t address)
{
    (void)pthread_mutex_lock(&records_lock);
    mr_span *record = mr_span_at(*tree, address);
    (void)pthread_mutex_unlock(&records_lock);
    return record;
}

void drop_record(mr_span **tree, void *record)
{
    (void)pthread_mutex_lock(&records_lock);
    mr_span_remove(tree, record);
    (void)pthread_mutex_unlock(&records_lock);
    free(record);
}

void drop_records(mr_span **tree)
{
    while (*tree != NULL)
        drop_record(tree, *tree);
}

/* ---- The rules common to all calls ---- */

mr_acl_result stand_in_result(moor_status status)
{
    if (status == MOOR_OK)
        return MR_ACL_SUCCESS;
    if (status == MOOR_ERR_OVERLAP)
        return MR_ACL_REGISTERED_ALREADY;
    if (status == MOOR_ERR_UNSUPPORTED)
        return MR_ACL_UNSUPPORTED;
    return status == MOOR_ERR_OUT_OF_MEMORY ? MR_ACL_OUT_OF_MEMORY : MR_ACL_DRIVER_FAILED;
}

mr_acl_result hal_result(moor_status status)
{
    if (status == MOOR_OK)
        return MR_ACL_SUCCESS;
    if (status == MOOR_ERR_OVERLAP)
        return MR_HAL_BUSY;
    return status == MOOR_ERR_OUT_OF_MEMORY ? MR_HAL_OUT_OF_MEMORY : MR_HAL_INVALID;
}

/* Once it has shut down, the application has reset its devices. */
mr_acl_result enter(void)
{
    return stand_in_count_call() ? stand_in_result(stand_in_start()) : MR_ACL_NO_CONTEXT;
}

static bool exists(int device)
{
    return device >= 0 && device < mr_sim_backend(MODEL)->device_count;
}

static int device_of(const void *context)
{
    for (int device = 0; exists(device); device++) {
        if (context == CONTEXT(device) && controls.device_counts[device] > 0)
            return device;
    }
    return -1;
}

mr_acl_result enter_context(const char *call, int *device)
{
    REQUIRE(enter());
    *device = device_of(this_thread()->context);
    return *device >= 0 ? MR_ACL_SUCCESS
                        : stand_in_breach(MR_ACL_NO_CONTEXT, call, "with no current context");
}

mr_acl_result enter_stream(const char *call, void *stream, int *device)
{
    int owner;
    uint64_t id;
    REQUIRE(enter_context(call, device));
    if (stream != NULL && (!mr_sim_peek_stream(MODEL, stream, &owner, &id) || owner != *device))
        return stand_in_breach(MR_ACL_OTHER_CONTEXT, call, "on no stream of the current context");
    return MR_ACL_SUCCESS;
}

static uint32_t logic_id_of(int device)
{
    char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    unsigned long id = (unsigned long)device;
    for (int i = 0; list != NULL && i <= device; i++)
        id = strtoul(list + (i != 0), &list, 10);
    return (uint32_t)id;
}

mr_acl_result enter_hal(const char *call, uint32_t logic_id, int *device)
{
    REQUIRE(enter());
    for (*device = 0; exists(*device); ++*device) {
        if (logic_id_of(*device) == logic_id)
            return MR_ACL_SUCCESS;
    }
    return stand_in_breach(MR_HAL_BAD_DEVICE, call, "on a device that is not visible");
}

bool is_relaxed(void)
{
    return this_thread()->mode == MR_ACL_RELAXED;
}

bool is_linked(int from, int owner)
{
    return from == owner || links[from][owner] > 0;
}

bool is_recent(void)
{
    return strtol(controls.version, NULL, 10) >= 25;
}

/* ---- Starting, and versions ---- */

mr_acl_result aclInit(const char *configuration)
{
    (void)configuration;
    REQUIRE(enter());
    return atomic_exchange(&initialised, true) ? MR_ACL_INITIALISED_ALREADY : MR_ACL_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the parameters are ACL's. */
mr_acl_result aclsysGetVersionStr(char *package, char *text)
{
    REQUIRE(enter());
    if (strcmp(package, "driver") != 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "of a package not modelled");
    (void)snprintf(text, MR_ACL_VERSION_SIZE, "%s", controls.version);
    return MR_ACL_SUCCESS;
}

mr_acl_result dsmi_get_version(int logic_id, char *text, unsigned room, unsigned *length)
{
    int device;
    REQUIRE(enter_hal(__func__, (uint32_t)logic_id, &device));
    if (room < 64)
        return BREACH(MR_HAL_BAD_PARAMETER, "with room for less than 64 bytes");
    *length = (unsigned)snprintf(text, room, "%s", controls.version);
    return MR_ACL_SUCCESS;
}

const char *aclrtGetSocName(void)
{
    if (controls.chip_950)
        return "Ascend950PR_9599";
    return controls.small_chip ? "Ascend310P3" : "Ascend910B3";
}

/* ---- Devices and contexts ---- */

static mr_acl_result enter_about(int device)
{
    REQUIRE(enter());
    return exists(device) ? MR_ACL_SUCCESS : MR_ACL_BAD_DEVICE;
}

mr_acl_result aclrtGetDeviceCount(uint32_t *count)
{
    REQUIRE(enter());
    *count = (uint32_t)mr_sim_backend(MODEL)->device_count;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtGetLogicDevIdByUserDevId(int32_t device, int32_t *logic_id)
{
    REQUIRE(enter_about(device));
    *logic_id = (int32_t)logic_id_of(device);
    return MR_ACL_SUCCESS;
}

mr_acl_result drvDeviceGetPhyIdByIndex(uint32_t logic_id, uint32_t *physical_id)
{
    int device;
    REQUIRE(enter_hal(__func__, logic_id, &device));
    *physical_id = PHYSICAL_ID(device);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDeviceGetPCIBusId(int32_t device, char *text, int32_t room)
{
    REQUIRE(enter_about(device));
    (void)snprintf(text, (size_t)room, STAND_IN_BUS_FORMAT, (unsigned)device);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtSetDevice(int32_t device)
{
    mr_device_props props;
    REQUIRE(enter_about(device));
    if (!initialised)
        return BREACH(MR_ACL_UNINITIALISED, "before aclInit");
    if (controls.device_counts[device] == 0)
        REQUIRE(FORWARD(device_open, device, &props));
    controls.device_counts[device]++;
    this_thread()->context = CONTEXT(device);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtResetDevice(int32_t device)
{
    REQUIRE(enter_about(device));
    if (controls.device_counts[device] == 0)
        return BREACH(MR_ACL_NO_CONTEXT, "of a device that is not set");
    controls.device_counts[device]--;
    this_thread()->context = NULL;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtGetDevice(int32_t *device)
{
    REQUIRE(enter());
    *device = device_of(this_thread()->context);
    return *device >= 0 ? MR_ACL_SUCCESS : MR_ACL_NO_CONTEXT;
}

mr_acl_result aclrtGetCurrentContext(void **context)
{
    int32_t device;
    REQUIRE(aclrtGetDevice(&device));
    *context = CONTEXT(device);
    return MR_ACL_SUCCESS;
}

/* NULL is refused, so no call leaves a thread without a context. */
mr_acl_result aclrtSetCurrentContext(void *context)
{
    REQUIRE(enter());
    if (device_of(context) < 0)
        return MR_ACL_NO_CONTEXT;
    this_thread()->context = context;
    return MR_ACL_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the parameters are ACL's. */
mr_acl_result aclrtGetPrimaryCtxState(int32_t device, uint32_t *flags, int32_t *active)
{
    REQUIRE(enter_about(device));
    if (flags != NULL)
        return BREACH(MR_ACL_BAD_PARAMETER, "with flags, which are reserved");
    *active = MODEL_OP(device_started, device);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtSynchronizeDevice(void)
{
    int device;
    REQUIRE(enter_context(__func__, &device));
    /* It refuses before it waits, and ruins nothing. */
    if (mr_sim_captures_on(MODEL, device))
        return MR_ACL_CAPTURED;
    return FORWARD(device_sync, device);
}

mr_acl_result aclmdlRICaptureThreadExchangeMode(unsigned *mode)
{
    REQUIRE(enter());
    unsigned former = this_thread()->mode;
    this_thread()->mode = *mode;
    *mode = former;
    return MR_ACL_SUCCESS;
}

/* ---- Links ---- */

mr_acl_result aclrtDeviceCanAccessPeer(int32_t *answer, int32_t from, int32_t owner)
{
    bool can = false;
    REQUIRE(enter_about(from));
    REQUIRE(enter_about(owner));
    if (from == owner)
        return BREACH(MR_ACL_BAD_PARAMETER, "of a device and itself");
    REQUIRE(FORWARD(can_reach, from, owner, &can));
    *answer = can;
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDevicePeerAccessStatus(int32_t from, int32_t owner, int32_t *enabled)
{
    REQUIRE(enter_about(from));
    REQUIRE(enter_about(owner));
    *enabled = is_linked(from, owner);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDeviceEnablePeerAccess(int32_t owner, uint32_t flags)
{
    int device;
    REQUIRE(enter_about(owner));
    REQUIRE(enter_context(__func__, &device));
    if (flags != 0 || owner == device)
        return BREACH(MR_ACL_BAD_PARAMETER, "with flags, or of the device itself");
    REQUIRE(FORWARD(enable_peer, device, owner));
    links[device][owner]++;
    follow_link(device, owner);
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtDeviceDisablePeerAccess(int32_t owner)
{
    int device;
    REQUIRE(enter_about(owner));
    REQUIRE(enter_context(__func__, &device));
    if (links[device][owner] == 0)
        return BREACH(MR_ACL_BAD_PARAMETER, "of a link that is not there");
    if (links[device][owner] == 1)
        REQUIRE(FORWARD(disable_peer, device, owner));
    links[device][owner]--;
    follow_link(device, owner);
    return MR_ACL_SUCCESS;
}
