/* Finds libcuda and its functions, and puts its errors into words. */
#include "backend/cuda/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define LIBRARY "libcuda.so.1"

/* dlerror's text is the only way to tell an absent library from a broken one. It begins with the
 * bare name only if no file was found, and ends with the reason in the present locale. */
static bool says_absent(const char *error)
{
    char text[128];
    return strncmp(error, LIBRARY ":", strlen(LIBRARY ":")) == 0 &&
           strstr(error, strerror_r(ENOENT, text, sizeof text)) != NULL;
}

static moor_status load_failure(void)
{
    const char *error = dlerror();
    /* Copied first: translating the reason may itself call the loader, which frees its text. */
    mr_set_message("%s", error != NULL ? error : "no reason given");
    if (says_absent(moor_error_message()))
        return mr_fail(MOOR_ERR_NO_DRIVER, "the NVIDIA driver is not installed (%s)",
                       moor_error_message());
    return mr_fail(MOOR_ERR_DRIVER, "the NVIDIA driver cannot be loaded (%s)",
                   moor_error_message());
}

moor_status mr_cuda_load(mr_cu_api *api)
{
#define REQUIRED(name, parameters) {#name, offsetof(mr_cu_api, name), true},
#define OPTIONAL(name, parameters) {#name, offsetof(mr_cu_api, name), false},
    static const struct {
        const char *name;
        size_t offset;
        bool required;
    } symbols[] = {MR_CU_REQUIRED(REQUIRED) MR_CU_OPTIONAL(OPTIONAL)};

    /* Never closed: the driver starts threads and registers exit handlers. */
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == NULL)
        return load_failure();
    for (size_t i = 0; i < MR_COUNT(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (function == NULL && symbols[i].required)
            return mr_fail(MOOR_ERR_DRIVER,
                           LIBRARY " lacks %s; a driver for CUDA 12.0 or later is needed",
                           symbols[i].name);
        memcpy((char *)api + symbols[i].offset, &function, sizeof function);
    }
    return MOOR_OK;
}

moor_status mr_cuda_failure(const mr_cuda *cuda, const char *call, mr_cu_result result)
{
    const char *name = NULL;
    if (cuda->api.cuGetErrorName(result, &name) != MR_CU_SUCCESS || name == NULL)
        name = "an unnamed error";
    return mr_fail(result == MR_CU_OUT_OF_MEMORY ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                   "%s failed with %s (%u)", call, name, result);
}
