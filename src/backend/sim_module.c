/* Loads the device model: from beside this code's own file, or else by the loader's search. */
#include "backend/sim_module.h"

#include "backend/vendor.h"
#include "base/maps.h"
#include "base/status.h"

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

moor_status mr_sim_backend_open(mr_backend **backend)
{
    char path[sizeof(mr_maps_line) + sizeof module_name];
    const char *const names[] = {path, module_name, NULL};
    void *module;
    __typeof__(&mr_sim_module_open) open_model;
    const mr_symbol entry = {"mr_sim_module_open", 0, true};
    MR_TRY(mr_library_open("the sim backend's module",
                           path_beside_this_code(path, sizeof path) ? names : names + 1, &module));
    if (mr_library_bind(module, &entry, 1, &open_model) != NULL)
        return mr_fail(MOOR_ERR_DRIVER, "%s is not the sim backend's module", module_name);
    return open_model(mr_set_message, backend);
}
