/* Hands out the hooks through hipGetProcAddress and its kin. The runtime looks its symbols up with
 * dlsym, which is not the preload's if it was loaded with RTLD_DEEPBIND. */
#include "preload/hip/runtime.h"

static mr_hip_result substitute(mr_hip_result result, void **function)
{
    if (result != MR_HIP_SUCCESS || *function == NULL)
        return result;
    for (const pre_symbol *each = pre_libamdhip.symbols; each->name != NULL; each++) {
        if (each->hook != NULL &&
            *function == (void *)pre_library_function(&pre_libamdhip, each->offset))
            *function = (void *)each->hook;
    }
    return result;
}

mr_hip_result hipGetProcAddress(const char *name, void **function, int version, uint64_t flags,
                                mr_hip_lookup_result *found)
{
    return substitute(RUNTIME(hipGetProcAddress)(name, function, version, flags, found), function);
}

mr_hip_result hipGetProcAddress_spt(const char *name, void **function, int version, uint64_t flags,
                                    mr_hip_lookup_result *found)
{
    return substitute(RUNTIME(hipGetProcAddress_spt)(name, function, version, flags, found),
                      function);
}

mr_hip_result hipGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                     mr_hip_entry_result *found)
{
    return substitute(RUNTIME(hipGetDriverEntryPoint)(name, function, flags, found), function);
}

mr_hip_result hipGetDriverEntryPoint_spt(const char *name, void **function,
                                         unsigned long long flags, mr_hip_entry_result *found)
{
    return substitute(RUNTIME(hipGetDriverEntryPoint_spt)(name, function, flags, found), function);
}
