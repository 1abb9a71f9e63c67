/* Hands out the hooks through cuGetProcAddress. The real call always answers first, and its answer
 * is replaced only if it is the very function that a hook stands for. */
#include "preload/cuda/driver.h"

#include <string.h>

typedef struct hook {
    const char *name;
    int since;
    unsigned flag;
    pre_function *function;
    size_t offset; /* of the driver's function in its table */
} hook;

#define ROW(name, suffix, since, flag, ...)                                                        \
    {#name, since, flag, (pre_function *)name##suffix, offsetof(pre_functions, name##suffix)},
static const hook hooks[] = {PRE_HOOKED(ROW) PRE_RETRIED(ROW){0}};

/* A later driver may give another function for the same name, so versions are not compared. The
 * driver is asked what it gives at the hook's own version. */
static bool stands_for(const hook *candidate, const void *function)
{
    void *own = NULL;
    return DRIVER(cuGetProcAddress)(candidate->name, &own, candidate->since, candidate->flag) ==
               MR_CU_SUCCESS &&
           own == function && pre_library_function(&pre_libcuda, candidate->offset) != NULL;
}

static mr_cu_result substitute(mr_cu_result result, const char *name, void **function)
{
    if (result != MR_CU_SUCCESS || *function == NULL)
        return result;
    for (const hook *each = hooks; each->name != NULL; each++) {
        if (strcmp(each->name, name) == 0 && stands_for(each, *function)) {
            *function = (void *)each->function;
            break;
        }
    }
    return result;
}

mr_cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return substitute(DRIVER(cuGetProcAddress)(name, function, version, flags), name, function);
}

mr_cu_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                 mr_cu_lookup_result *found)
{
    return substitute(DRIVER(cuGetProcAddress_v2)(name, function, version, flags, found), name,
                      function);
}
