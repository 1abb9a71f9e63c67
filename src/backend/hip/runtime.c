/* Finds libamdhip64 and its functions, and puts its errors into words. */
#include "backend/hip/runtime.h"

#include "base/system.h"

#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libamdhip64"
#define NEWEST_MAJOR 7

bool mr_hip_gone;

/* Wheels bundle the runtime under names of their own, such as libamdhip64-1f2e3d4c.so.6. A second
 * copy beside theirs would know nothing of their streams. */
static int note_if_runtime(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (strncmp(slash != NULL ? slash + 1 : object->dlpi_name, LIBRARY, strlen(LIBRARY)) != 0)
        return 0;
    (void)snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    return 1;
}

static void *loaded_runtime(void)
{
    char path[PATH_MAX];
    const char *const names[] = {path, NULL};
    return dl_iterate_phdr(note_if_runtime, path) != 0 ? mr_library_loaded(names) : NULL;
}

static bool exists(const char *name)
{
    char path[MR_PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s%s", mr_system_prefix(), name);
    return access(path, F_OK) == 0;
}

/* The kernel's driver makes this file only for a card that it has found. */
static bool has_card(void)
{
    return exists("/dev/kfd");
}

/* Under WSL a card of any make is reached through /dev/dxg. */
bool mr_hip_likely(void)
{
    return has_card() || exists("/dev/dxg") || loaded_runtime() != NULL;
}

#define REQUIRED(name, parameters) {#name, offsetof(mr_hip_api, name), true},
#define OPTIONAL(name, parameters) {#name, offsetof(mr_hip_api, name), false},
static const mr_symbol symbols[] = {MR_HIP_REQUIRED(REQUIRED) REQUIRED(
    hipGetErrorName, ) MR_HIP_OPTIONAL_7_1(OPTIONAL) OPTIONAL(hsa_amd_portable_export_dmabuf, )};
static const mr_symbol symbols_6[] = {MR_HIP_REQUIRED_6(REQUIRED)};

static moor_status lacks(const char *function)
{
    return mr_fail(has_card() ? MOOR_ERR_DRIVER : MOOR_ERR_NO_DRIVER,
                   LIBRARY " lacks %s; ROCm 5.2 or later is needed", function);
}

/* The runtime says "no device" too where it cannot open the one that there is. */
static moor_status count_devices(mr_hip *hip)
{
    mr_hip_scope scope = mr_hip_begin(&hip->backend);
    int count = 0;
    if (MR_HIP_CALL(&scope, hipGetDeviceCount, &count) && count < 1)
        scope.result = MR_HIP_NO_DEVICE;
    hip->backend.device_count = count < MR_MAX_DEVICES ? count : MR_MAX_DEVICES;
    if (!mr_hip_ignore(&scope, MR_HIP_NO_DEVICE))
        return mr_hip_leave(&scope);
    if (!has_card())
        return mr_fail(MOOR_ERR_NO_DRIVER, "the HIP runtime finds no device (hipErrorNoDevice)");
    return mr_fail(MOOR_ERR_DRIVER,
                   "the HIP runtime finds no device (hipErrorNoDevice), though /dev/kfd exists; "
                   "check the rights to that and HIP_VISIBLE_DEVICES, or set MOORAGE_BACKEND=host");
}

static void note_exit(void)
{
    MR_STORE(mr_hip_gone, true);
}

/* Handlers run in reverse order, so this one comes before those of the started runtime. */
static void watch_exit(void)
{
    (void)atexit(note_exit);
}

moor_status mr_hip_load(mr_hip *hip)
{
    static const char *const names[] = {LIBRARY ".so.7", LIBRARY ".so.6",
                                        LIBRARY ".so.5", "/opt/rocm/lib/" LIBRARY ".so",
                                        LIBRARY ".so",   NULL};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *library = loaded_runtime();
    if (library == NULL)
        MR_TRY(mr_library_open("AMD's HIP runtime", names, &library));
    const char *missing = mr_library_bind(library, symbols, MR_COUNT(symbols), &hip->api);
    if (missing != NULL)
        return lacks(missing);
    MR_TRY(count_devices(hip));
    mr_hip_scope scope = mr_hip_begin(&hip->backend);
    MR_HIP_DO(&scope, hipRuntimeGetVersion, &hip->version);
    MR_TRY(mr_hip_leave(&scope));
    /* Each major version so far has changed the meaning of something that we use. */
    if (mr_hip_since(hip, NEWEST_MAJOR + 1, 0))
        return mr_fail(MOOR_ERR_DRIVER,
                       "HIP %d is newer than this Moorage, which knows 5 to %d; upgrade it, or set "
                       "MOORAGE_BACKEND=host",
                       hip->version / MR_HIP_VERSION(1, 0), NEWEST_MAJOR);
    missing = mr_library_bind(library, symbols_6, MR_COUNT(symbols_6), &hip->api);
    if (missing != NULL && mr_hip_since(hip, 6, 0))
        return lacks(missing);
    (void)pthread_once(&once, watch_exit);
    return MOOR_OK;
}

moor_status mr_hip_failure(const mr_hip *hip, const char *call, mr_hip_result result)
{
    const char *name =
        MR_LOAD(mr_hip_gone) ? "hipErrorDeinitialized" : hip->api.hipGetErrorName(result);
    return mr_fail(result == MR_HIP_OUT_OF_MEMORY ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                   "%s failed with %s (%u)", call, name, result);
}

void mr_hip_hide(const mr_hip *hip, mr_hip_result result)
{
    /* From ROCm 7 on an error stays until it is read, and "not ready" is none: reading would take
     * one of the application's. */
    if (result != MR_HIP_NOT_READY || !mr_hip_since(hip, 7, 0))
        (void)hip->api.hipGetLastError();
}
