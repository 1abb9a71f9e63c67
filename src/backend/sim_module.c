/* Loads the device model: from beside this code's own file, or else by the loader's search. */
#include "backend/sim_module.h"

#include "backend/vendor.h"
#include "base/maps.h"
#include "base/status.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/auxv.h>

static const char module_name[] = MR_SIM_MODULE_NAME;

/* The kernel's path is absolute and has no links, unlike dladdr's. A privileged program does not
 * trust its folder, since anybody may have linked it there. */
static bool path_beside_this_code(char *path, size_t room)
{
    const uintptr_t here = (uintptr_t)module_name;
    mr_maps_line mapping;
    bool found = false;
    FILE *maps = getauxval(AT_SECURE) == 0 ? mr_maps_open() : NULL;
    if (maps == NULL)
        return false;
    while (!found && mr_maps_next(maps, &mapping))
        found = mapping.start <= here && here < mapping.end;
    (void)fclose(maps);
    const char *last = found ? strrchr(mapping.path, '/') : NULL;
    return last != NULL && snprintf(path, room, "%.*s/%s", (int)(last - mapping.path), mapping.path,
                                    module_name) < (int)room;
}

static moor_status load(void **module)
{
    char path[sizeof(mr_maps_line) + sizeof module_name];
    const char *const names[] = {path, module_name, NULL};
    bool has_path = path_beside_this_code(path, sizeof path);
    moor_status status =
        mr_library_open("the sim backend's module", has_path ? names : names + 1, module);
#ifdef LM_ID_BASE
    /* A sanitizer wraps dlopen, which then misses the program's rpath. It leaves this alone. */
    if (status == MOOR_ERR_NO_DRIVER) {
        *module = dlmopen(LM_ID_BASE, module_name, RTLD_NOW | RTLD_NODELETE);
        return *module != NULL ? MOOR_OK : status;
    }
#endif
    return status;
}

moor_status mr_sim_backend_open(mr_backend **backend)
{
    const mr_symbol entry = {"mr_sim_module_open", 0, true};
    __typeof__(&mr_sim_module_open) open_model;
    void *module;
    moor_status status = load(&module);
    if (status == MOOR_ERR_NO_DRIVER)
        return mr_fail(status,
                       "the sim backend's module was not found: put %s beside the library or the "
                       "static program, or its folder in LD_LIBRARY_PATH",
                       module_name);
    MR_TRY(status);
    if (mr_library_bind(module, &entry, 1, &open_model) != NULL)
        return mr_fail(MOOR_ERR_DRIVER, "%s is not the sim backend's module", module_name);
    return open_model(mr_set_message, backend);
}
