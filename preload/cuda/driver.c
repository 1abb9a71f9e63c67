#include "preload/cuda/driver.h"

#include <dlfcn.h>

#define LACKING(name, ...) .name = (__typeof__(absent.name))(pre_function *)pre_lacking,
#define LACKING_HOOK(name, suffix, ...) LACKING(name##suffix, )
static const pre_functions absent = {PRE_HOOKED(LACKING_HOOK) PRE_RETRIED(LACKING_HOOK)
                                         PRE_CALLED(LACKING)};

#define CALLED(name, ...) {#name, offsetof(pre_functions, name), NULL},
#define HOOKED(name, suffix, ...)                                                                  \
    {#name #suffix, offsetof(pre_functions, name##suffix), (pre_function *)name##suffix},
static const pre_symbol symbols[] = {PRE_HOOKED(HOOKED) PRE_RETRIED(HOOKED) PRE_CALLED(CALLED){0}};

static void *open_driver(bool load)
{
    return dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
}

pre_library pre_libcuda = {symbols, sizeof(pre_functions), open_driver, NULL};

const pre_functions *pre_driver(void)
{
    const pre_functions *table = pre_libcuda.table;
    if (table == NULL)
        table = pre_library_bind(&pre_libcuda, true);
    return table != NULL ? table : &absent;
}

mr_cu_result pre_within(mr_cu_context context, mr_cu_result (*call)(void))
{
    mr_cu_context current = NULL;
    mr_cu_result result = DRIVER(cuCtxGetCurrent)(&current);
    if (result == MR_CU_SUCCESS && current == context)
        return call();
    result = DRIVER(cuCtxPushCurrent_v2)(context);
    if (result != MR_CU_SUCCESS)
        return result;
    result = call();
    (void)DRIVER(cuCtxPopCurrent_v2)(&current);
    return result;
}
