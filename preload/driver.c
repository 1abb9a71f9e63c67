#include "preload/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

static const pre_functions *_Atomic bound;

/* A sanitizer's runtime calls dlsym before it can run instrumented code. */
__attribute__((no_sanitize("address", "thread", "undefined"))) pre_dlsym_fn *pre_next_dlsym(void)
{
    static pre_dlsym_fn *next;
    pre_dlsym_fn *found = __atomic_load_n(&next, __ATOMIC_RELAXED);
    if (found == NULL) {
        /* Later versions of glibc keep the oldest as another name for the same function. */
        found = (pre_dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
        __atomic_store_n(&next, found, __ATOMIC_RELAXED);
    }
    return found;
}

static mr_cu_result lacking(void)
{
    return MR_CU_NOT_FOUND;
}

#define LACKING(name, ...) .name = (__typeof__(absent.name))(pre_function *)lacking,
#define LACKING_HOOK(name, suffix, ...) LACKING(name##suffix, )
static const pre_functions absent = {PRE_HOOKED(LACKING_HOOK) PRE_RETRIED(LACKING_HOOK)
                                         PRE_CALLED(LACKING)};

static void fill(pre_functions *table, void *library)
{
#define ROW(name, ...) {#name, offsetof(pre_functions, name)},
#define HOOK_ROW(name, suffix, ...) ROW(name##suffix, )
    static const struct {
        const char *symbol;
        size_t offset;
    } rows[] = {PRE_HOOKED(HOOK_ROW) PRE_RETRIED(HOOK_ROW) PRE_CALLED(ROW)};
    *table = absent;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        void *function = pre_next_dlsym()(library, rows[i].symbol);
        if (function != NULL)
            memcpy((char *)table + rows[i].offset, &function, sizeof function);
    }
}

/* It takes no lock of its own, since a constructor may call it under the loader's. The handle is
 * never closed, so that the table outlives the program's dlclose. */
static __attribute__((noinline)) const pre_functions *bind(int flags)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | flags);
    pre_functions *table = library != NULL ? malloc(sizeof *table) : NULL;
    if (table != NULL)
        fill(table, library);
    (void)dlerror();
    if (table == NULL)
        return &absent;
    const pre_functions *earlier = NULL;
    if (atomic_compare_exchange_strong(&bound, &earlier, table))
        return table;
    free(table);
    return earlier;
}

const pre_functions *pre_driver(void)
{
    const pre_functions *table = bound;
    return table != NULL ? table : bind(0);
}

pre_function *pre_driver_function(size_t offset)
{
    pre_function *function;
    const pre_functions *table = bound != NULL ? bound : bind(RTLD_NOLOAD);
    memcpy(&function, (const char *)table + offset, sizeof function);
    return function != (pre_function *)lacking ? function : NULL;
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
